"""Fits any layer to cached features, with its settings chosen on held-out training videos."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mvp.heads.linear.layers import Layer
from mvp.processor import cpu_has_bfloat16
from mvp.tasks.prediction.losses import rows_of
from mvp.tasks.prediction.scaling import standardise
from mvp.tasks.settings import ProbeSettings

Targets = dict[str, Tensor]
Narrowing = Callable[[Tensor], Tensor]  # projects standardised features onto fewer orthonormal directions
MIN_STEPS = 12  # per epoch, so that a small dataset is not left half fitted
MOST_TRIAL_STEPS = 400  # of a fit that only tries a penalty, unless one epoch takes more
LARGE_WEIGHTS = 2**20  # from here on a fit on a CPU is all matrix products, which bfloat16 makes three times as quick


class Rows:
    """Standardised features with their principal axes, which the fits under all penalties share."""

    def __init__(self, layer: Layer, features: Tensor, narrow: Narrowing | None = None) -> None:
        self.inputs, self.subspace = standardise(layer, "feature", features), None
        if narrow:
            self.inputs, self.subspace = narrow(self.inputs), narrow(torch.eye(features.shape[1]).to(features))
        self.variances, self.axes = torch.linalg.eigh((self.inputs.T @ self.inputs).double().cpu() / len(self.inputs))

    def whitened(self, decay: float) -> tuple[Tensor, Tensor, Tensor]:
        """The inputs in coordinates in which the penalised loss curves about equally all round.

        Also returns the basis, and the penalty of each new coordinate that equals the plain one. Without this, a few
        epochs underfit strongly correlated features, such as an untrained encoder's, which would flatter the others.
        """
        curvature = self.variances.clamp(min=0) + decay + 1e-6
        basis = (self.axes * curvature.rsqrt()).to(self.inputs)
        whole = basis if self.subspace is None else self.subspace @ basis
        return self.inputs @ basis, whole, (decay / curvature).to(self.inputs)


def train[L: Layer](
    layer: L, features: Rows, targets: Targets, probe: ProbeSettings, rate: float, decay: float, seed: int
) -> L:
    """Fit a new layer by Adam on a cosine. The L2 penalty is part of the loss, so there is one optimum to approach."""
    inputs, basis, penalties = features.whitened(decay)
    on_features = {name for name, _ in layer.named_parameters() if name.endswith("_weight")} - {"text_weight"}
    width = inputs.shape[1]
    start = {"head.feature_mean": torch.zeros(width), "head.feature_scale": torch.ones(width)}
    start |= {f"head.{name}": layer[name].data[:, :width].contiguous() for name in on_features}
    working = type(layer)(layer.state() | start).to(inputs.device)
    weights = {name: value for name, value in working.named_parameters() if name.endswith("_weight")}
    plain_penalty = inputs.new_tensor(decay)
    optimiser = torch.optim.Adam(working.parameters(), fused=True)
    batches = min(len(inputs) // 2 or 1, max(MIN_STEPS, math.ceil(len(inputs) / probe.batch_size)))
    generator = torch.Generator().manual_seed(seed)
    rounds = inputs.is_cpu and sum(map(torch.numel, weights.values())) >= LARGE_WEIGHTS and cpu_has_bfloat16()
    for epoch in range(probe.epochs):
        order = torch.randperm(len(inputs), generator=generator).to(inputs.device)
        for batch, rows in enumerate(order.tensor_split(batches)):
            progress = (epoch + batch / batches) / probe.epochs
            optimiser.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * progress)) / 2
            with torch.autocast("cpu", torch.bfloat16, enabled=rounds):
                loss = working.loss(inputs[rows], rows_of(targets, rows))
            loss.backward()
            for name, weight in weights.items():
                assert weight.grad is not None
                weight.grad.addcmul_(weight.detach(), penalties if name in on_features else plain_penalty)
            optimiser.step()
            optimiser.zero_grad()
    for name, value in working.named_parameters():
        layer[name].data = value.data @ basis.T if name in on_features else value.data
    return layer


@torch.no_grad()
def mean_loss(layer: Layer, features: Tensor, targets: Targets) -> float:
    order = torch.randperm(len(features), generator=torch.Generator().manual_seed(0)).to(features.device)
    total = sum(len(rows) * layer.loss(features[rows], rows_of(targets, rows)) for rows in order.split(1024))
    return float(total) / len(features)


def fit_layer[L: Layer](
    initial: Callable[[Tensor, Targets], L],
    features: np.ndarray,
    targets: dict[str, np.ndarray],
    held: np.ndarray,
    probe: ProbeSettings,
    seed: int,
    device: str,
    narrow: Narrowing | None = None,
    effort: float = 1.0,
) -> tuple[L, L, dict[str, Tensor]]:
    """The best layer without the held rows, the layer with its settings on all rows, and those settings.

    The trials get the share `effort` of the epochs.
    """
    inputs, mask = torch.as_tensor(features).to(device), torch.as_tensor(held).to(device)
    answers = {name: torch.as_tensor(target).to(device) for name, target in targets.items()}
    rest, check = rows_of(answers, ~mask), (inputs[mask], rows_of(answers, mask))
    start = initial(inputs[~mask], rest)
    rows = Rows(start, inputs[~mask], narrow)
    most_epochs = MOST_TRIAL_STEPS * probe.batch_size / len(rows.inputs)
    brief = probe.model_copy(update={"epochs": math.ceil(min(probe.epochs * effort, most_epochs))})
    best = None
    for rate in probe.learning_rates:
        previous = math.inf
        for decay in sorted(probe.weight_decays, reverse=True):
            layer = train(copy.deepcopy(start), rows, rest, brief, rate, decay, seed)
            loss = mean_loss(layer, *check)
            if best is None or loss <= best[0]:
                best = (loss, layer, rate, decay)
            if loss > previous * 1.001:  # overfitting has set in, and weaker penalties would add to it
                break
            previous = loss
    assert best is not None
    _, trial, rate, decay = best
    del check, rows  # copies of all features: 5 GB for Kinetics
    final = initial(inputs, answers)
    final = train(final, Rows(final, inputs, narrow), answers, probe, rate, decay, seed)
    return trial.cpu(), final.cpu(), {"learning_rate": torch.tensor(rate), "weight_decay": torch.tensor(decay)}
