"""A label for every frame of a video: the true ones, or another recogniser's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Track:
    """A label for every frame from the first on, as runs of one class."""

    ends: np.ndarray  # the frame after each run
    classes: np.ndarray

    @classmethod
    def of(cls, end_sec: np.ndarray, classes: np.ndarray, fps: float) -> Self:
        return cls(np.rint(end_sec * fps).astype(np.int64), classes)

    @property
    def frames(self) -> int:
        return int(self.ends[-1])

    @property
    def starts(self) -> np.ndarray:
        return np.concatenate([[0], self.ends[:-1]])

    def at(self, frames: np.ndarray, after_the_end: int = -1) -> np.ndarray:
        return np.append(self.classes, after_the_end)[np.searchsorted(self.ends, frames, side="right")]

    def class_frames(self, until: np.ndarray, classes: int) -> np.ndarray:
        """How many of the frames before each of `until` every class has: (len(until), classes)."""
        return np.clip(until[:, None] - self.starts, 0, self.ends - self.starts) @ np.eye(classes)[self.classes]

    def retimed(self, spread: float, rng: np.random.Generator) -> "Track":
        """The same actions, each at a random speed."""
        lengths = (self.ends - self.starts) * rng.lognormal(0, spread, len(self.ends))
        return Track(np.ceil(lengths).astype(np.int64).cumsum(), self.classes)


@dataclass(frozen=True)
class Tracks:
    """Labels that a head is told in place of videos."""

    tracks: Sequence[Track]
    lengths: np.ndarray  # in frames, of each track's whole video as far as the model may know it
    steps: int  # of the head in such a length
    classes: int
    fps: float
