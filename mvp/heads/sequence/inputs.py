"""What the head's controls read in place of embeddings: nothing, or labels."""

import math
from dataclasses import dataclass

import numpy as np

from mvp.observations import Embeddings, Pooling
from mvp.tasks import Examples
from mvp.tasks.examples.tracks import Tracks

SHARE_SCALE = 5  # brings the share of a video that an action takes to about 1


@dataclass(frozen=True)
class Nothing:
    """What `clock` sees."""

    poolings: tuple[Pooling, ...] = ()

    def pooled(self, examples: Examples, pooling: Pooling) -> np.ndarray:
        return np.zeros((len(examples), len(examples.crops), 1), np.float32)

    def embeddings(self, video: int) -> Embeddings:
        return Embeddings(np.zeros((0, 1, 1), np.float32), np.zeros(0))


NOTHING = Nothing()


@dataclass(frozen=True)
class ToldPast:
    """Its videos are tracks. A row says what is under way and since when, and what has been done for how long."""

    told: Tracks
    mistaken_share: float = 0.0  # of the pasts that training replaces with wrong ones
    poolings: tuple[Pooling, ...] = ()

    def pooled(self, examples: Examples, pooling: Pooling) -> np.ndarray:
        raise NotImplementedError("Labels are given as rows in time, and have no windows to pool.")

    def embeddings(self, video: int) -> Embeddings:
        told = self.told
        track, length = told.tracks[video], told.lengths[video]
        complete = np.arange(1, math.ceil(track.frames * told.steps / length) + 1) * length / told.steps
        known = np.minimum(np.floor(complete + 1e-6), track.frames)
        run = np.searchsorted(track.ends, known - 1, side="right")
        now = np.eye(told.classes)[track.classes[run]] * (known > 0)[:, None]
        done, age = track.class_frames(known, told.classes), (known - track.starts[run])[:, None]
        scale = SHARE_SCALE / length
        rows = np.hstack([now, 0.7 * (done > 0), np.sqrt(done * scale), 1.5 * now * np.sqrt(age * scale)])
        return Embeddings(rows[:, None].astype(np.float32), complete / told.fps)
