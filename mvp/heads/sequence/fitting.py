"""Fits the members of the head. Each holds out other training videos, which stop and calibrate it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice

import numpy as np
import torch
from pydantic import Field

from mvp.config import Settings
from mvp.heads.sequence.inputs import ToldPast
from mvp.heads.sequence.model import Moments, Readers
from mvp.heads.sequence.network import Reader, Readout
from mvp.heads.sequence.repeats import with_repeats
from mvp.heads.sequence.steps import Pace, Reduction, step_means
from mvp.heads.sequence.training import Distortion, Member, Questions, train_member, train_readout
from mvp.observations import Observations
from mvp.tasks.examples import held_out

KEPT_OF_A_ROW, KEPT_OF_A_REGION = 256, 128  # principal components
STEPS_FOR_ALL_MEMBERS = 100_000  # more members help a small dataset most, and cost a large one most
FEWEST_MEMBERS = 3
FEWEST_UPDATES = 40
# Under the larger amount, the head leans on what changes more than on what it sees. That helps only a small dataset.
SCENE_NOISES = (0.4, 1.3)


class SequenceOptions(Settings):
    step_sec: float = Field(0.8, gt=0, le=600)  # a longer one is rounded to whole clips
    width: int = Field(96, ge=4, le=2048)
    members: int = Field(5, ge=1, le=32)  # at most; a large dataset gets three
    updates: int = Field(3000, ge=1)  # of a member, at most; held-out videos decide when to stop


@dataclass(frozen=True)
class Course:
    """Moments of the training videos, with what is to be learnt at each."""

    moments: Moments
    targets: dict[str, np.ndarray]
    classes: dict[str, int]
    units: np.ndarray  # of each moment: what is held out as a whole

    def questions(self) -> Questions:
        targets = {name: torch.as_tensor(self.targets[name]) for name in self.classes}
        return Questions(self.moments.timeline, self.moments.step, targets, self.classes)

    def folds(self, first: np.ndarray, share: float, seed: int) -> Iterator[np.ndarray]:
        """Which moments each member holds out. No unit comes up again before all have had their turn."""
        yield first
        names, unit = np.unique(self.units, return_inverse=True)
        fresh = np.bincount(unit, first) == 0
        while True:
            if len(names) == 1:
                yield first
                continue
            fresh |= not fresh.any()
            wanted = max(1, round(share * len(names)))
            chosen = np.flatnonzero(fresh)
            if len(chosen) > wanted:
                chosen = chosen[held_out(names[chosen], wanted / len(chosen), seed)]
            fresh[chosen] = False
            yield np.isin(unit, chosen)

    def matching(self, other: "Course", held: np.ndarray) -> np.ndarray:
        """Marks its moments in the footage that another course holds out: whole videos, or the end of a lone one."""
        videos, steps = other.moments.videos[other.moments.timeline.numpy()], other.moments.step.numpy()
        own_videos = self.moments.videos[self.moments.timeline.numpy()]
        last_learnt = np.full(max(videos.max(), own_videos.max()) + 1, -1)
        np.maximum.at(last_learnt, videos[~held], steps[~held])
        return np.isin(own_videos, videos[held]) & (self.moments.step.numpy() > last_learnt[own_videos])


@dataclass
class School:
    """Trains members on one course and one kind of observation, and remembers them for the next task."""

    course: Course
    seen: Observations
    options: SequenceOptions
    seed: int
    repeats: bool = False  # only where steps last the same in every video
    _members: dict[tuple[int, bytes, Distortion], Member] = field(default_factory=dict)

    def __post_init__(self) -> None:
        moments = self.course.moments
        lengths = np.array(moments.last_steps) + 1
        self.pace = Pace(float(np.median(moments.step_sec)), float(np.median(lengths)), float(lengths.max()))
        worthwhile = min(STEPS_FOR_ALL_MEMBERS // int(lengths.sum()), len(np.unique(self.course.units)))
        self.size = min(self.options.members, max(FEWEST_MEMBERS, worthwhile))
        # A few moments are soon known by heart, and their held-out loss can creep down for ever.
        self.updates = min(self.options.updates, max(FEWEST_UPDATES, len(moments.step) // 2))
        regions, width = self.seen.embeddings(int(moments.videos[0])).rows.shape[1:]
        if isinstance(self.seen, ToldPast):  # labels are narrow already, and have no scene
            self.distortions = [Distortion(mistaken_share=self.seen.mistaken_share)]
            self.reduction = Reduction(torch.zeros(regions, width), torch.eye(width) * (width / 4) ** 0.5)
        else:
            order = np.random.default_rng(self.seed).permutation(len(lengths)).tolist()
            videos = (
                (self.seen.embeddings(int(moments.videos[n])), moments.step_sec[n], lengths[n] - 1) for n in order
            )
            means = (step_means(*video)[1] for video in videos)
            self.reduction = Reduction.fitted(means, KEPT_OF_A_ROW if regions == 1 else KEPT_OF_A_REGION)
            is_small, sees = lengths.sum() * FEWEST_MEMBERS <= STEPS_FOR_ALL_MEMBERS, self.reduction.basis.any()
            noises = SCENE_NOISES if is_small and sees else SCENE_NOISES[:1]
            self.distortions = [Distortion(noise) for noise in noises]

    def generator(self, number: int) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed * 1000 + number)

    def folds(self, first: np.ndarray, share: float) -> list[np.ndarray]:
        return list(islice(self.course.folds(first, share, self.seed), self.size))

    def members(self, folds: list[np.ndarray]) -> list[Member]:
        """The first is trained under each distortion, and its held-out loss chooses one for all."""
        timelines = cache(partial(self.course.moments.timelines, self.seen, self.reduction, self.pace))

        def member(number: int, distortion: Distortion) -> Member:
            if (key := (number, np.packbits(folds[number]).tobytes(), distortion)) not in self._members:
                generator, (_, regions, kept) = self.generator(number), timelines()[0].inputs.shape
                reader = Reader(regions, kept, self.options.width).initialise(generator)
                lessons = timelines(), self.course.questions(), torch.as_tensor(folds[number])
                if self.repeats:
                    lessons = with_repeats(*lessons, self.pace, generator)
                self._members[key] = train_member(
                    reader, *lessons, distortion=distortion, updates=self.updates, generator=generator
                )
            return self._members[key]

        best = min(self.distortions, key=lambda distortion: member(0, distortion).held_loss)
        return [member(number, best) for number in range(len(folds))]

    def readers(self, members: list[Member]) -> Readers:
        return Readers(self.reduction, self.pace, [member.reader for member in members])

    def readouts(self, members: list[Member], course: Course, folds: list[np.ndarray]) -> list[Readout]:
        """Each member's readout of another course."""
        summaries = self.readers(members).summaries(course.moments, self.seen).chunk(len(members), dim=1)
        questions, updates = course.questions(), self.updates
        return [
            train_readout(own, questions, torch.as_tensor(held), updates=updates, generator=self.generator(number))
            for number, (own, held) in enumerate(zip(summaries, folds, strict=True))
        ]
