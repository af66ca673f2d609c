"""Time-equivariant contrastive learning (Jenni and Jin, arXiv 2112.03624), as we read its abstract and supplement.

Two videos undergo the same relative temporal transformation, and their pairs of clips must be matched by it.
A US patent appears to cover the method: see docs/time-equivariant.md.
"""

import math
from enum import IntEnum
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from mvp.backbone import Backbone
from mvp.colour import Share
from mvp.config import SettingsError
from mvp.contrastive import contrast
from mvp.distributed import gather, joint_rows
from mvp.objectives.base import Objective, Step, check_batch
from mvp.objectives.heads import batch_norm_mlp
from mvp.objectives.views import AreaRange, ViewOptions
from mvp.requests import Corpus, Sample, View
from mvp.sampling import Footage, Spot


class TimeEquivariantOptions(ViewOptions):
    speeds: tuple[PositiveInt, ...] = Field((1, 2, 4, 8), min_length=1)
    max_gap: NonNegativeInt = 128  # frames between clips that do not overlap
    temperature: PositiveFloat = 0.1
    crop_area: AreaRange | None = (0.2, 1.0)
    grey: Share = 0.2


class Order(IntEnum):
    """Of the clips' intervals in the source, whichever way they are played."""

    P_FIRST = 0
    OVERLAP = 1
    Q_FIRST = 2


class Transformation(NamedTuple):
    """How clip q relates to clip p."""

    speeds: tuple[int, int]
    backwards: tuple[int, int]
    offset: int  # from p's earliest frame to q's
    order: Order


def offsets(order: Order, spans: tuple[int, int], room: int, max_gap: int) -> range:
    """The offsets that put two clips of these spans in this order, within `room` frames."""
    p, q = spans
    low, high = {
        Order.P_FIRST: (p, p + max_gap),
        Order.OVERLAP: (1 - q, p - 1),
        Order.Q_FIRST: (-q - max_gap, -q),
    }[order]
    return range(max(low, p - room), min(high, room - q) + 1) if max(spans) <= room else range(0)


class TimeEquivariant(Objective):
    """A sample is clips p and q of one video. Samples 2i and 2i + 1 are a couple: they share a transformation."""

    Options = TimeEquivariantOptions
    aggregator = "mean"
    needs_pixels = "it trains the encoder on clips that are sped up and reversed"
    options: TimeEquivariantOptions

    def __init__(self, backbone: Backbone, options: TimeEquivariantOptions, corpus: Corpus) -> None:
        super().__init__(backbone, options, corpus)
        self.speeds = sorted(set(options.speeds))
        self.footage = Footage(corpus, self.span(self.speeds[0]), "lower encoder.frames")
        if self.footage.video_count < 2:
            raise SettingsError(
                f"time-equivariant pairs different videos, but only one has {self.span(self.speeds[0])} unbroken "
                "frames. Add videos or use another pretrain.method."
            )
        self.jitter = options.jitter()
        width = backbone.width

        def head(clips: int, outputs: int) -> nn.Module:
            return batch_norm_mlp([clips * width, width, width, outputs])

        self.relation_head, self.instance_head = head(2, 128), head(1, 128)  # the paper's psi and phi
        self.classifiers = nn.ModuleDict(
            {"speed": head(1, len(self.speeds)), "direction": head(1, 2), "order": head(2, len(Order))}
        )

    def span(self, speed: int) -> int:
        return (self.frames - 1) * speed + 1

    def draw_transformation(self, rng: np.random.Generator, room: int) -> Transformation:
        """The order comes first, so that its classes are balanced wherever two clips fit side by side."""
        order = Order(int(rng.integers(len(Order)))) if room >= 2 * self.span(self.speeds[0]) else Order.OVERLAP
        fitting = [
            ((p, q), allowed)
            for p, q in product(self.speeds, repeat=2)
            if (allowed := offsets(order, (self.span(p), self.span(q)), room, self.options.max_gap))
        ]
        speeds, allowed = fitting[rng.integers(len(fitting))]
        backwards = int(rng.integers(2)), int(rng.integers(2))
        return Transformation(speeds, backwards, allowed[rng.integers(len(allowed))], order)

    def sample(self, rng: np.random.Generator, count: int) -> list[Sample]:
        check_batch(count, least=4, multiple=2, reason="time-equivariant contrasts couples of videos")
        spots = self.footage.draw(rng, count, together=2)
        numbers: dict[Transformation, int] = {}  # couples that happen to draw the same are not each other's negatives
        samples = []
        for couple in zip(spots[0::2], spots[1::2], strict=True):
            transformation = self.draw_transformation(rng, min(spot.length for spot in couple))
            number = numbers.setdefault(transformation, len(numbers))
            samples += [self.sample_at(rng, spot, transformation, number) for spot in couple]
        return samples

    def sample_at(self, rng: np.random.Generator, spot: Spot, transformation: Transformation, number: int) -> Sample:
        speeds, backwards, offset, order = transformation
        starts = max(0, -offset), max(0, offset)
        clips = [start + speed * np.arange(self.frames) for start, speed in zip(starts, speeds, strict=True)]
        first = spot.start(max(clip[-1] for clip in clips) + 1, step=1)
        views = [
            View(
                spot.video,
                first + (clip[::-1] if backward else clip),
                self.options.crop(rng, self.corpus, spot.video),
                self.jitter.draw(rng, self.frames),
            )
            for clip, backward in zip(clips, backwards, strict=True)
        ]
        targets = {
            "speed": np.searchsorted(self.speeds, speeds),
            "direction": np.array(backwards),
            "order": np.array(order.value),
            "transformation": np.array(number),
            "video": np.array(spot.video),
        }
        return Sample(views, targets)

    def forward(self, clips: Tensor, targets: dict[str, Tensor]) -> Step:
        singles = self.backbone.pool(self.backbone.encode(clips).flatten(0, 1).unsqueeze(1))
        pairs = singles.reshape(len(clips), -1)

        losses, chances, metrics = [], [], {}
        for name, vectors, groups in (
            ("accuracy", self.relation_head(pairs), targets["transformation"]),
            ("accuracy_instances", self.instance_head(singles), targets["video"].repeat_interleave(2)),
        ):
            partners = joint_rows(vectors) ^ 1
            loss, metrics[name] = contrast(vectors, vectors.detach(), partners, self.options.temperature, groups)
            losses.append(loss)
            negatives = (groups[:, None] != gather(groups)).sum(1)
            chances.append(negatives.log1p().mean())
        for name, features in (("speed", singles), ("direction", singles), ("order", pairs)):
            logits, labels = self.classifiers[name](features).float(), targets[name].flatten()
            losses.append(F.cross_entropy(logits, labels))
            metrics[f"accuracy_{name}"] = (logits.argmax(1) == labels).float().mean()
        chance = torch.stack(chances).sum() + math.log(len(self.speeds) * 2 * len(Order))
        return Step(torch.stack(losses).sum(), metrics).beside_chance(chance)
