"""Dense anticipation (Abu Farha et al., 2018): having seen a share of a video, label every frame of a further share."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field

from mvp.config import Settings
from mvp.scores import Control, Metric
from mvp.tasks.base import State
from mvp.tasks.examples import Examples, make_examples
from mvp.tasks.examples.labels import NOWHERE
from mvp.tasks.examples.tracks import Track, Tracks
from mvp.tasks.examples.windows import recent_frames
from mvp.tasks.label_task import LabelTask
from mvp.tasks.prediction.predictors import Predictor
from mvp.tasks.scoring.dense import (
    BALANCED,
    Cell,
    cell_metric,
    chosen_classes,
    frame_hits,
    mean_metric,
    mean_over_classes,
    offsets_until,
)
from mvp.tasks.scoring.descriptions import REPEAT_LAST, TRUE_PAST
from mvp.tasks.scoring.evaluation import Evaluation, Population, show_samples

RECOGNISED_PAST = Control("recognised-past", "no video; the sequence head on another recogniser's labels of the past")
REPEAT_RECOGNISED = Control("repeat-last-recognised", "no video; the last label of that recogniser, repeated")
TRAINING_SHARES = np.arange(3, 31) / 50  # far more than are scored, since each video then teaches more
RETIMED_TRACKS, MOST_COPIES, RETIMING = 6000, 30, 0.35  # labels can be retimed freely, which a few videos need most

Share = Annotated[float, Field(ge=0.01, le=0.99, multiple_of=0.01)]
Told = tuple[Examples, Tracks]


class DenseOptions(Settings):
    observed_shares: tuple[Share, ...] = Field((0.2, 0.3), min_length=1)
    predicted_shares: tuple[Share, ...] = Field((0.1, 0.2, 0.3, 0.5), min_length=1)
    known_length: bool = True  # the benchmark tells the model how long the video is
    mistaken_share: float = Field(0, ge=0, lt=1)  # of the pasts from which `recognised-past` learns


class Dense(LabelTask):
    """A head predicts the class at a few offsets, and the frames between them are interpolated."""

    Options = DenseOptions
    title = "Dense anticipation"
    question = "Which action is under way at each coming frame?"
    metrics = tuple(
        metric
        for rule in (BALANCED, "")
        for metric in (mean_metric(rule), *(cell_metric(a, b, rule) for a in (20, 30) for b in (10, 20, 30, 50)))
    )
    controls = (TRUE_PAST, REPEAT_LAST, RECOGNISED_PAST, REPEAT_RECOGNISED, *LabelTask.controls)
    ordered, can_finetune, fixed_head = True, False, "sequence"
    reads = ()
    outputs = ("future",)

    @classmethod
    def describe(cls, metric: str) -> Metric:
        found = re.fullmatch(rf"moc_(\d+)_(\d+)({BALANCED}|)", metric)
        return cell_metric(int(found[1]), int(found[2]), found[3]) if found else super().describe(metric)

    def needs(self) -> str:
        return "a label for every frame, as Breakfast, 50Salads and GTEA have"

    def classes(self) -> dict[str, int]:
        return {"future": self.class_count + 1}  # the last stands for frames after the video's end

    @property
    def class_count(self) -> int:
        return len(self.labels.names["verb"])

    @property
    def fps(self) -> float:
        return self.labels.label_fps or 1.0

    @property
    def steps(self) -> int:
        """Of the head in a video's length. One pace for all videos has to be finer, for the sake of the short ones."""
        return 50 if self.options.known_length else 100

    @cached_property
    def shares(self) -> list[float]:
        return sorted(set(self.options.observed_shares))

    @cached_property
    def cells(self) -> list[Cell]:
        return [Cell(*pair) for pair in product(self.shares, sorted(set(self.options.predicted_shares)))]

    def tracks(self, split: str) -> tuple[np.ndarray, list[Track]]:
        """The split's videos, and their labels."""
        actions = self.labels.actions
        sequences = self.labels.sequences_in(split) if self.labels.label_fps and split != "test" else []
        videos = np.array([actions.video[rows[0]] for rows in sequences], int)
        return videos, [Track.of(actions.end[rows], actions.verb[rows], self.fps) for rows in sequences]

    @cached_property
    def training_frames(self) -> list[int]:
        return [track.frames for track in self.tracks("train")[1]] or [1]

    def lengths(self, tracks: Sequence[Track]) -> np.ndarray:
        """In frames, as far as a model may know them: each video's own, or else that of a typical training video."""
        own = np.array([track.frames for track in tracks], float)
        return own if self.options.known_length else np.full_like(own, np.median(self.training_frames))

    @cached_property
    def offsets(self) -> np.ndarray:
        """At which a head predicts, as shares of `lengths`."""
        longest = 1.0 if self.options.known_length else max(self.training_frames) / np.median(self.training_frames)
        return offsets_until(max(self.options.predicted_shares) * longest)

    def make_examples(self, split: str) -> Examples:
        videos, tracks = self.tracks(split)
        examples, digest = self.examples_of(split, videos, tracks), hashlib.sha256()
        for track in [*tracks, *(self.recognised_tracks() if split == "val" else [])]:
            digest.update(track.ends.tobytes() + track.classes.tobytes())
        return replace(examples, context=examples.context | {"frame labels": digest.hexdigest()})

    def examples_of(self, split: str, videos: np.ndarray, tracks: Sequence[Track]) -> Examples:
        """Each track at each observed share in turn."""
        labels, lengths = self.labels, self.lengths(tracks)
        shares = np.union1d(TRAINING_SHARES, self.shares) if split == "train" else np.array(self.shares)
        future = [
            track.at((shares[:, None] * track.frames).astype(int) + self.offsets * length, self.class_count)
            for track, length in zip(tracks, lengths, strict=True)
        ]
        video = videos.repeat(len(shares))
        until = np.outer([track.frames for track in tracks], shares).ravel() / self.fps
        told = "given" if self.options.known_length else "not given"
        examples = make_examples(
            replace(labels, redacted=NOWHERE, gaps=NOWHERE),  # every video counts, at every share
            split,
            keys=[f"{labels.video_ids[row]}@{share:.0%}" for row, share in product(videos.tolist(), shares.tolist())],
            video=video,
            first_frames=recent_frames(until, self.protocol, labels.fps, labels.clip_frames, labels.clips[video]),
            until_sec=until,
            targets={"future": np.reshape(future, (-1, len(self.offsets))).astype(np.int64)},
            rule=f"every frame up to the horizon; the video's length is {told}",
        )
        return replace(examples, step_sec=lengths.repeat(len(shares)) / self.steps / self.fps)

    def recognised_tracks(self) -> list[Track]:
        """One for each validation example, or none unless all have one."""
        told, tracks = self.labels.recognised, []
        for video, share in product(self.tracks("val")[0].tolist(), self.shares):
            if told is None or not len(rows := np.flatnonzero((told.video == video) & np.isclose(told.share, share))):
                return []
            tracks.append(Track.of(told.end[rows], told.verb[rows], self.fps))
        return tracks

    def mistaken_share(self, control: str) -> float:
        return self.options.mistaken_share if control == RECOGNISED_PAST.name else 0

    def told_training(self) -> Told:
        """The labels of the training videos and of retimed copies. The examples' videos are tracks."""
        (videos, tracks), rng = self.tracks("train"), np.random.default_rng(0)
        copies = min(MOST_COPIES, RETIMED_TRACKS // len(tracks))
        tracks += [track.retimed(RETIMING, rng) for track in tracks * copies]
        examples = self.examples_of("train", np.tile(videos, 1 + copies), tracks)
        examples = replace(examples, video=np.arange(len(tracks)).repeat(len(examples) // len(tracks)))
        return examples, Tracks(tracks, self.lengths(tracks), self.steps, self.class_count, self.fps)

    def told_validation(self) -> dict[str, Told]:
        """By control, the validation examples with a track for each."""
        examples = replace(self.examples("val"), video=np.arange(len(self.examples("val"))))
        true = [track for track in self.tracks("val")[1] for _ in self.shares]
        return {
            control.name: (examples, Tracks(tracks, self.lengths(true), self.steps, self.class_count, self.fps))
            for control, tracks in ((TRUE_PAST, true), (RECOGNISED_PAST, self.recognised_tracks()))
            if tracks
        }

    def class_frames(self) -> State:
        """How many of a training video's scored frames each class has on average, in each cell."""
        counts = [
            np.diff(
                track.class_frames(np.ravel([cell.scored(track.frames) for cell in self.cells]), self.class_count),
                axis=0,
            )[::2]
            for track in self.tracks("train")[1]
        ]
        return {"class_frames": torch.tensor(np.mean(counts, axis=0))}

    def tune(self, predictor: Predictor, examples: Examples, held: np.ndarray, seed: int) -> State:
        return self.class_frames()

    def score(self, predictor: Predictor, tuned: State, seed: int) -> Evaluation:
        examples, tracks = self.examples("val"), self.tracks("val")[1]
        probabilities = predictor.outputs("future")["future"][..., :-1].softmax(dim=-1).numpy()
        videos, lengths = Population(examples, np.arange(0, len(examples), len(self.shares))), self.lengths(tracks)
        scores = []
        for rule in (BALANCED, ""):
            values = []
            for cell, usual in zip(self.cells, tuned["class_frames"].numpy(), strict=True):
                own = probabilities[self.shares.index(cell.observed) :: len(self.shares)]
                chosen = chosen_classes(own, usual if rule else None, cell.predicted * lengths)
                hits, frames = frame_hits(chosen, self.offsets, lengths, tracks, cell, self.class_count)
                values.append(mean_over_classes(hits, frames, videos))
                scores.append(videos.score(cell.name + rule, values[-1], f"{frames.any(axis=0).sum()} classes"))
            scores.append(videos.score(f"moc_mean{rule}", np.mean(values, axis=0), f"mean of {len(values)} settings"))

        def describe(row: int) -> tuple[list[str], list[str]]:
            names, shown = [*self.labels.names["verb"], "(end)"], slice(None, None, 3)
            predicted, true = probabilities[row].argmax(axis=1), examples.targets["future"][row]
            return [names[number] for number in predicted[shown]], [names[number] for number in true[shown]]

        offsets_sec = np.outer(lengths.repeat(len(self.shares)), self.offsets) / self.fps
        predictions = {"probabilities": probabilities, "offsets_sec": offsets_sec}
        return Evaluation(scores, [], show_samples(examples, self.labels, seed, describe), predictions)

    def evaluate_controls(self, seed: int) -> dict[str, Evaluation]:
        found, tuned = super().evaluate_controls(seed), self.class_frames()
        observed = [int(share * track.frames) for track in self.tracks("val")[1] for share in self.shares]
        for control, (_, seen) in zip((REPEAT_LAST, REPEAT_RECOGNISED), self.told_validation().values(), strict=False):
            last = [track.at(np.array([count - 1]))[0] for track, count in zip(seen.tracks, observed, strict=True)]
            logits = F.one_hot(torch.tensor(last), self.class_count + 1).float().log()[:, None, None]
            predictor = Predictor.of({"future": logits.expand(-1, -1, len(self.offsets), -1)})
            found[control.name] = self.score(predictor, tuned, seed)
        return found
