"""The contract of every pretraining method."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from mvp.backbone import Backbone
from mvp.components import Component
from mvp.config import SettingsError
from mvp.distributed import world_size
from mvp.requests import Corpus, Sample
from mvp.sampling import Footage

CHANCE = "loss_at_chance"


class Step(NamedTuple):
    loss: Tensor
    metrics: dict[str, Tensor]  # detached scalars, left on the device; "accuracy" is the main pretext accuracy

    def beside_chance(self, loss: float | Tensor) -> "Step":
        """Adds the loss of a model that knows nothing. A run says so if training ends no lower."""
        return Step(self.loss, self.metrics | {CHANCE: self.loss.new_zeros(()) + loss})


class Objective(Component, nn.Module):
    """Says which footage it wants, and turns that footage into a loss. Every trainable weight takes part in a step."""

    aggregator: ClassVar[str] = "mean"  # the name that its Backbone is built with
    uses_labels: ClassVar[bool] = False
    needs_pixels: ClassVar[str | None] = None  # why stored embeddings will not do, as in "it plays clips backwards"
    footage: Footage  # set by methods that draw from it

    def __init__(self, backbone: Backbone, options: Any, corpus: Corpus) -> None:
        """Raises SettingsError if the corpus cannot serve the method."""
        super().__init__()
        self.backbone = backbone
        self.options = options
        self.corpus = corpus
        self.frames = backbone.encoder.frames

    @classmethod
    def why_not_on_embeddings(cls) -> str | None:
        """None if the method can train on top of a frozen encoder or of published features."""
        if cls.needs_pixels is None and cls.aggregator == "mean":
            return "it trains the encoder alone, and has no aggregator that would keep what it learns"
        return cls.needs_pixels

    def sample(self, rng: np.random.Generator, count: int) -> list[Sample]:
        """The joint batch of all ranks, as a pure function of `rng`. Ranks take equal, contiguous slices."""
        raise NotImplementedError

    def usable_videos(self) -> np.ndarray:
        """The rows of the corpus that `sample` can draw from."""
        return self.footage.videos if hasattr(self, "footage") else np.unique(self.corpus.stretches[:, 0])

    def forward(self, clips: Tensor, targets: dict[str, Tensor]) -> Step:
        """Normalised (samples, views, 3, T, H, W) clips and the samples' stacked targets, for this rank's slice."""
        raise NotImplementedError

    def after_step(self, progress: float) -> None:
        """Called after each optimiser step, with the share of training done."""

    def warning(self, metrics: dict[str, float]) -> str | None:
        """What the metrics, averaged over recent steps late in training, show to be going wrong."""
        return None


def check_batch(count: int, *, least: int, multiple: int = 1, reason: str) -> None:
    if count < least or count % multiple:
        wanted = f"at least {least}" + (f" and a multiple of {multiple}" if multiple > 1 else "")
        raise SettingsError(f"A batch of {count} cannot work: {reason}. Make pretrain.batch_size {wanted}.")


def joint_count(clips: Tensor) -> int:
    """The samples of all ranks."""
    return len(clips) * world_size()
