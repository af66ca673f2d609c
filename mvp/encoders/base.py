"""The contract of every encoder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint


class Encoder(nn.Module):
    """Turns clips into maps of region features."""

    width: int
    frames: int
    size: int
    mean: tuple[float, float, float] = (0.45, 0.45, 0.45)
    std: tuple[float, float, float] = (0.225, 0.225, 0.225)
    centre_share: float = 224 / 256  # of the short side that an evaluation crop covers
    checkpoint_activations: bool = False  # recompute them in the backward pass, to save memory
    frozen: bool = False

    def forward(self, clips: Tensor) -> Tensor:
        """Normalised (clips, 3, frames, size, size) to (clips, time, height, width, channels)."""
        if self.frozen:
            with torch.no_grad():
                return self.encode(clips).mean((2, 3), keepdim=True)
        return self.encode(clips)

    def encode(self, clips: Tensor) -> Tensor:
        """The full map. This is what an encoder implements."""
        raise NotImplementedError

    def freeze(self) -> Self:
        """From now on: no gradients, evaluation mode, and maps averaged over space."""
        self.frozen = True
        return self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def adapt(self, published: dict[str, Tensor]) -> dict[str, Tensor]:
        """Renames and resizes a checkpoint's tensors to those of this encoder's `state_dict`."""
        return published

    def run_stage(self, stage: Callable[..., Any], *inputs: Any) -> Any:
        """Calls one piece of the network; with `checkpoint_activations`, only its inputs are kept.

        A piece with BatchNorm in it must be a Module, so that its statistics can be found.
        """
        if not (self.checkpoint_activations and torch.is_grad_enabled()):
            return stage(*inputs)
        modules = stage.modules() if isinstance(stage, nn.Module) else ()
        norms = [module for module in modules if isinstance(module, _BatchNorm)]
        if not norms:  # torch.compile cannot trace the context below
            return checkpoint(stage, *inputs, use_reentrant=False)
        return checkpoint(
            stage, *inputs, use_reentrant=False, context_fn=lambda: (nullcontext(), _statistics_held(norms))
        )


@contextmanager
def _statistics_held(norms: list[_BatchNorm]) -> Iterator[None]:
    """A recomputed batch must not count a second time in the running statistics."""
    kept = [(norm, norm.momentum, norm.num_batches_tracked) for norm in norms]
    for norm, _, batches in kept:
        norm.momentum, norm.num_batches_tracked = 0.0, None if batches is None else batches.clone()
    try:
        yield
    finally:
        for norm, momentum, batches in kept:
            norm.momentum, norm.num_batches_tracked = momentum, batches
