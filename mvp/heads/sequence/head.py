"""The head `sequence`, and its controls.

Its readers learn all that `boundary_free` asks, at every step of the training videos. That one fit serves every task,
which then needs only a readout at its own moments. A task with a pace of its own gets readers of its own.
"""

import hashlib
from collections import deque
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from mvp.heads.base import Fit, Head, Lesson
from mvp.heads.probing import evaluate_probe, fit_probe
from mvp.heads.sequence.fitting import Course, School, SequenceOptions
from mvp.heads.sequence.inputs import NOTHING, ToldPast
from mvp.heads.sequence.model import PREFIX, Moments, SequenceModel
from mvp.heads.sequence.network import Readout
from mvp.heads.sequence.stream import Following, Stream
from mvp.observations import Observations
from mvp.requests import CLIP_FRAMES
from mvp.scores import Control
from mvp.tasks import Evaluation, Examples, Labels, ProbeSettings, ProtocolSettings
from mvp.tasks.base import State, Task
from mvp.tasks.boundary_free import BoundaryFree
from mvp.tasks.dense import Dense
from mvp.tasks.examples import held_out
from mvp.tasks.examples.moments import WAIT_EDGES_SEC, ends_at, moment_classes, moments_in, targets_at
from mvp.tasks.label_task import LabelTask
from mvp.tasks.prediction.predictors import Predictor

CLOCK = Control("clock", "no video; the sequence head with no input but the time elapsed")
MOST_MOMENTS = 200_000  # that the readers learn from; their targets are kept in memory


@dataclass
class Shared:
    """What the tasks of one dataset share: the readers' course, and the readers of the last few models."""

    labels: Labels
    protocol: ProtocolSettings
    course: Course
    schools: deque[School] = field(default_factory=lambda: deque(maxlen=3))

    @cached_property
    def digest(self) -> str:
        course, moments = self.course, self.course.moments
        names = [self.labels.video_ids[video] for video in moments.videos]
        digest = hashlib.sha256(repr([names, course.units.tolist(), course.classes]).encode())
        for array in (moments.step_sec, moments.step.numpy(), *(course.targets[name] for name in course.classes)):
            digest.update(np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()[:24]

    def school(self, lesson: Lesson, options: SequenceOptions) -> School:
        for school in list(self.schools):
            if school.seen is lesson.seen and school.seed == lesson.seed:
                return school
        school = School(self.course, lesson.seen, options, lesson.seed, repeats=True)
        self.schools.append(school)
        return school


class Sequence(Head):
    """It runs on the CPU: its steps are too small to keep a GPU busy."""

    version = 4
    Options = SequenceOptions
    controls = (CLOCK,)
    reads_embeddings = True

    def __init__(self, name: str, probe: ProbeSettings, options: Any = None) -> None:
        super().__init__(name, probe, options)
        self._shared: Shared | None = None

    @classmethod
    def serves(cls, task: Task[Any]) -> bool:
        """Any task that predicts classes at a moment, and not for a whole video."""
        return isinstance(task, LabelTask) and bool(np.isfinite(task.examples("train").until_sec).all())

    def step_sec(self, labels: Labels) -> float:
        wanted, clip_sec = self.options.step_sec, CLIP_FRAMES / labels.fps
        return round(wanted / clip_sec) * clip_sec if wanted >= clip_sec else wanted

    def shared_course(self, task: Task[Any]) -> Course:
        labels, step_sec = task.labels, self.step_sec(task.labels)
        apart = max(1, round(step_sec * labels.fps / CLIP_FRAMES))
        video, until = moments_in(labels, "train", apart)
        if len(video) > MOST_MOMENTS:
            video, until = moments_in(labels, "train", apart * (len(video) // MOST_MOMENTS + 1))
        shown = ~labels.is_hidden("train", video, until - step_sec, until)
        video, until = video[shown], until[shown]
        targets = targets_at(labels, task.protocol, video, until) | {"ends": ends_at(labels, video, until)}
        classes = moment_classes(labels) | {"ends": len(WAIT_EDGES_SEC)}
        units = labels.parents if self.has_few_groups(labels) else labels.units("train")
        return Course(Moments.of(video, until, step_sec), targets, classes, units[video])

    def has_few_groups(self, labels: Labels) -> bool:
        """Whether one group is more than a member should hold out. It would learn too little, and stop too soon."""
        videos = labels.videos_in("train")
        groups, parents = (len(np.unique(units[videos])) for units in (labels.units("train"), labels.parents))
        return groups < parents and groups * self.probe.held_out_share < 1

    def shared(self, task: Task[Any]) -> Shared:
        shared = self._shared
        if shared is None or shared.labels is not task.labels or shared.protocol != task.protocol:
            shared = self._shared = Shared(task.labels, task.protocol, self.shared_course(task))
        return shared

    def fit(self, lesson: Lesson) -> Fit:
        task, examples, share = lesson.task, lesson.examples, self.probe.held_out_share
        assert isinstance(task, LabelTask)
        views = len(examples.crops)
        moments, held = Moments.of_examples(examples, self.step_sec(task.labels)), lesson.held.repeat(views)
        course = Course(moments, task.view_targets(examples), task.classes(), examples.units.repeat(views))

        few_groups = examples.step_sec is None and self.has_few_groups(task.labels)
        if examples.step_sec is not None:
            school = School(course, lesson.seen, self.options, lesson.seed)
            folds = school.folds(held, share)
        else:
            school = self.shared(task).school(lesson, self.options)
            needed, usual = school.course.matching(course, held), held_out(school.course.units, share, lesson.seed)
            if few_groups:  # the trial must lack a whole group, so it is no part of the head
                moments = school.course.moments
                groups = task.labels.units("train")[moments.videos[moments.timeline.numpy()]]
                folds = [np.isin(groups, examples.units[lesson.held]), *school.folds(usual, share)]
            else:
                folds = school.folds(needed if (needed | usual).all() else needed | usual, share)
        members = school.members(folds)

        if school.course is course or type(task) is BoundaryFree:
            readouts = [member.readout for member in members]
        else:
            own = [course.matching(school.course, fold) for fold in folds[1:]]
            readouts = school.readouts(members, course, [held, *(f if 0 < f.mean() < 1 else held for f in own)])
        trial = SequenceModel(school.readers(members[:1]), readouts[:1])
        # Members that were calibrated on familiar groups are too sure of a new one. Where they disagree, the mean of
        # their probabilities is more cautious than that of their logits.
        kept = readouts[-school.size :]
        kept = kept if few_groups else [Readout.averaged(kept)]
        final = SequenceModel(school.readers(members[-school.size :]), kept)
        return Fit(trial.state(), final.state())

    def predict(self, state: State, examples: Examples, seen: Observations) -> Predictor:
        return SequenceModel.of(state).predict(examples, seen)

    def follow(self, state: State) -> Following:
        return Following(Stream(state))

    def describe(self, state: State) -> dict[str, str]:
        return {"reads": "the whole past in place of clips", "members": str(int(state[f"{PREFIX}members"]))}

    def key(self, task: Task[Any]) -> dict[str, Any]:
        key = {"options": self.options.model_dump(mode="json", exclude_defaults=True)}
        if task.examples("train").step_sec is not None:
            return key
        return key | {"course": self.shared(task).digest}

    def evaluate_controls(self, task: Task[Any], seed: int, device: str) -> dict[str, Evaluation]:
        state = fit_probe(task, self, NOTHING, seed=seed).state
        found = {CLOCK.name: evaluate_probe(task, self, state, NOTHING, seed=seed)}
        return found | (self.told_past_controls(task, seed) if isinstance(task, Dense) else {})

    def told_past_controls(self, task: Dense, seed: int) -> dict[str, Evaluation]:
        """The same head on labels in place of embeddings."""
        training, tracks = task.told_training()
        held = held_out(training.units, self.probe.held_out_share, seed)

        @cache
        def fitted(mistaken_share: float) -> State:
            return self.fit(Lesson(task, training, held, ToldPast(tracks, mistaken_share), seed, "cpu")).final

        found = {}
        for control, (examples, told) in task.told_validation().items():
            predictor = self.predict(fitted(task.mistaken_share(control)), examples, ToldPast(told))
            found[control] = task.score(predictor, task.class_frames(), seed)
        return found
