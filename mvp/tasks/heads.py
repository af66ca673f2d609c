"""Linear heads on standardised features.

A target of class ids (examples, steps) gets a softmax per step; one of booleans (examples, classes) gets sigmoids.
"""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Head(nn.Module):
    """A module that is nothing but its named tensors, so that a stored state rebuilds it with no settings."""

    def __init__(self, state: dict[str, Tensor]) -> None:
        super().__init__()
        for key, tensor in state.items():
            if key.startswith("head.") and key.endswith(("_weight", "_bias")):
                self.register_parameter(key.removeprefix("head."), nn.Parameter(tensor.clone()))
            elif key.startswith("head."):
                self.register_buffer(key.removeprefix("head."), tensor.clone())

    @classmethod
    def of(cls, **tensors: Tensor) -> Self:
        return cls({f"head.{name}": tensor for name, tensor in tensors.items()})

    def state(self) -> dict[str, Tensor]:
        return {key: tensor.cpu().clone() for key, tensor in self.state_dict(prefix="head.").items()}

    def __getitem__(self, name: str) -> Tensor:
        return getattr(self, name)

    def loss(self, features: Tensor, targets: dict[str, Tensor]) -> Tensor:
        """The mean over examples, for features (examples, width)."""
        raise NotImplementedError


def finite(name: str, values: Tensor) -> Tensor:
    """No comparison with NaN holds, so a rank-based score would count it as a hit."""
    if not values.sum().isfinite():
        raise FloatingPointError(f"The {name} vectors hold NaN or infinity, so the model that made them is broken.")
    return values


def moments(name: str, values: Tensor) -> dict[str, Tensor]:
    """What standardises the columns. The floor keeps a channel that is all but dead from being blown up."""
    deviation = finite(name, values).std(dim=0, correction=0)
    return {f"{name}_mean": values.mean(dim=0), f"{name}_scale": deviation.clamp(min=1e-3 * deviation.mean() + 1e-12)}


def standardise(state: Head | dict[str, Tensor], name: str, values: Tensor) -> Tensor:
    return (values - state[f"{name}_mean"]).div_(state[f"{name}_scale"])


def class_counts(target: Tensor, classes: int) -> Tensor:
    """How often each class occurs per example, on average."""
    if target.dtype == torch.bool:
        return target.sum(dim=0) / len(target)
    return torch.bincount(target.flatten(), minlength=classes) / target.numel()


def prior_logits(target: Tensor, classes: int, towards: Tensor | None = None, examples: float = 0.5) -> Tensor:
    """The class frequencies as logits, pulled towards other logits (or even odds) by that many imagined examples."""
    binary = target.dtype == torch.bool
    towards = torch.zeros(classes, device=target.device) if towards is None else towards
    imagined = towards.sigmoid() if binary else towards.softmax(dim=0)
    shares = (class_counts(target, classes) * len(target) + imagined * examples) / (len(target) + examples)
    return shares.logit(eps=1e-7) if binary else shares.log()


def label_loss(logits: dict[str, Tensor], targets: dict[str, Tensor]) -> Tensor:
    """Cross-entropy, summed over steps and classes so that each is its own regression under the same penalty."""
    losses = [
        F.binary_cross_entropy_with_logits(values, targets[name].float(), reduction="sum")
        if targets[name].dtype == torch.bool
        else F.cross_entropy(values.flatten(0, 1), targets[name].flatten(), reduction="sum")
        for name, values in logits.items()
    ]
    return torch.stack(losses).sum() / len(next(iter(logits.values())))


class LinearHead(Head):
    @classmethod
    def initial(cls, features: Tensor, targets: dict[str, Tensor], classes: dict[str, int]) -> Self:
        """Starts as the blind predictor, which it also keeps for examples where nothing may be seen."""
        tensors = moments("feature", features)
        for name, count in classes.items():
            shape = (count,) if targets[name].dtype == torch.bool else (targets[name].shape[1], count)
            prior = prior_logits(targets[name], count).expand(shape).contiguous()
            weight = prior.new_zeros(prior.numel(), features.shape[1])
            tensors |= {f"{name}_weight": weight, f"{name}_bias": prior.flatten(), f"{name}_prior": prior}
        return cls.of(**tensors)

    def priors(self) -> dict[str, Tensor]:
        return {name.removesuffix("_prior"): value for name, value in self.named_buffers() if name.endswith("_prior")}

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        inputs = standardise(self, "feature", features)
        return {
            name: F.linear(inputs, self[f"{name}_weight"], self[f"{name}_bias"]).unflatten(-1, prior.shape)
            for name, prior in self.priors().items()
        }

    def loss(self, features: Tensor, targets: dict[str, Tensor]) -> Tensor:
        return label_loss(self(features), targets)
