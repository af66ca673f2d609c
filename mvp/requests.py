"""What objectives and tasks ask the loader for. Free of torch, like the processes that decode."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

CLIP_FRAMES = 8  # in a stored clip


class Crop(NamedTuple):
    """A box in pixels of the stored picture. The loader scales it to the encoder's square input."""

    left: int
    top: int
    width: int
    height: int
    flip: bool = False


@dataclass(frozen=True)
class View:
    """One input of the encoder."""

    video: int  # row of the corpus
    frames: np.ndarray  # frame numbers at the shards' rate, in playing order; any stride or direction
    crop: Crop
    colour: np.ndarray | None = None  # (frames, parameters), from mvp.augmentation; None leaves colours alone


@dataclass(frozen=True)
class Sample:
    """The unit of a batch. All samples of an objective have as many views, and targets of the same shapes."""

    views: list[View]
    targets: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Corpus:
    """The footage that training may use."""

    sizes: np.ndarray  # (videos, 2): width and height of the stored pictures
    stretches: np.ndarray  # (stretches, 3): video, first clip, clip count; unbroken and free of redactions
    actions: np.ndarray  # (actions, 5): video, first clip, clip count, verb, noun; empty unless labels are used
    class_counts: tuple[int, int] = (0, 0)  # verbs, nouns; class folders give (classes, 0), with noun -1
    may_flip: bool = True
