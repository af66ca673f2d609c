"""Forecasts at any moment, from clips of the last seconds. They need no action boundaries, so they suit new video."""

from dataclasses import replace
from typing import Any

import numpy as np

from mvp.requests import CLIP_FRAMES
from mvp.tasks.base import State
from mvp.tasks.evaluation import Evaluation
from mvp.tasks.examples import Examples, make_examples
from mvp.tasks.heads import LinearHead
from mvp.tasks.order_agnostic import score_sets, set_targets
from mvp.tasks.order_specific import OrderSpecific, joint_candidates
from mvp.tasks.predictors import Predictor, probe_predictor
from mvp.tasks.settings import ProtocolSettings
from mvp.tasks.step_futures import StepFutures
from mvp.tasks.summary import Summary
from mvp.tasks.windows import recent_frames

SUMMARY_MOMENTS = np.array([0.2, 0.4, 0.6, 0.8])  # shares of the stretch


def describe(protocol: ProtocolSettings) -> str:
    return f"boundary-free: {protocol.observed} clips over the last {protocol.span_sec:g} s"


class BoundaryFree(OrderSpecific):
    outputs = ("verb", "noun", "verb_set", "noun_set")

    @property
    def ahead(self) -> int:
        return max(self.protocol.horizon, self.protocol.agnostic_horizon)

    def needs(self) -> str:
        return f"over {self.ahead} labelled actions in a row (protocol.horizon and protocol.agnostic_horizon)"

    def make_examples(self, split: str) -> Examples:
        labels, actions, protocol = self.labels, self.labels.actions, self.protocol
        # Whole clips apart, so that neighbouring moments share the clips that they encode.
        every = max(1, round(protocol.moment_every_sec * labels.fps / CLIP_FRAMES)) * CLIP_FRAMES / labels.fps
        found: dict[str, tuple[float, int]] = {}  # key: the moment and its first target
        for rows in labels.sequences_in(split) if split != "test" else []:
            if len(rows) <= self.ahead:
                continue
            # The targets follow the last action that has begun, also where start times are out of order.
            starts = np.minimum.accumulate(actions.start[rows][::-1])[::-1]
            video = actions.video[rows[0]]
            latest = min(starts[-self.ahead], labels.clips[video] * CLIP_FRAMES / labels.fps)
            moments = np.arange(max(starts[0] // every, 1), latest // every + 2) * every
            moments = np.ceil(moments * 1000 - 1e-6) / 1000  # up to the millisecond, as the keys state them
            moments = moments[(moments > starts[0]) & (moments <= latest)]
            for moment, first in zip(moments.tolist(), rows[np.searchsorted(starts, moments)].tolist(), strict=True):
                found.setdefault(f"{labels.video_ids[video]}@{moment:.3f}".rstrip("0").rstrip("."), (moment, first))
        moments, firsts = np.reshape(list(found.values()), (-1, 2)).T
        future = firsts.astype(int)[:, None] + np.arange(self.ahead)
        videos, steps = actions.video[future[:, 0]], {"verb": actions.verb[future], "noun": actions.noun[future]}
        return make_examples(
            labels,
            split,
            keys=list(found),
            video=videos,
            first_frames=recent_frames(moments, protocol, labels.fps, labels.clip_frames, labels.clips[videos]),
            targets={kind: classes[:, : protocol.horizon] for kind, classes in steps.items()}
            | set_targets(labels, steps, protocol.agnostic_horizon),
            rule=f"{describe(protocol)}, every {every:g} s; horizon {protocol.horizon}; no target has begun",
        )

    def score(self, predictor: Predictor, tuned: State, seed: int) -> Evaluation:
        note = f"any order within the next {self.protocol.agnostic_horizon}, "
        sets = score_sets(predictor, self.examples("val"), self.labels, seed, note)
        steps = super().score(predictor, tuned, seed)
        predictions = sets.predictions | steps.predictions
        return replace(steps, scores=sets.scores + steps.scores, classes=sets.classes, predictions=predictions)


class BoundaryFreeSummary(Summary):
    def observe(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
        labels, summaries = self.labels, self.labels.summaries
        start, end = summaries.start[rows, None], summaries.end[rows, None]
        moments = (start + (end - start) * SUMMARY_MOMENTS).ravel().round(2)  # as the keys state them
        rows = rows.repeat(len(SUMMARY_MOMENTS))
        stored = labels.clips[summaries.video[rows]]
        frames = recent_frames(moments, self.protocol, labels.fps, labels.clip_frames, stored)
        return rows, moments, frames, f"{describe(self.protocol)}, at 20, 40, 60 and 80% of the summarised stretch"


def forecast_actions(state: State, feature: np.ndarray, protocol: ProtocolSettings, *, seed: int) -> dict[str, Any]:
    """What the `boundary_free` probe predicts from one feature (width,), as plain lists.

    `verb_probabilities` and `noun_probabilities`: that a class occurs in the next `agnostic_horizon` actions.
    `next_verb_probabilities` and `next_noun_probabilities`: that it is the very next one.
    `verb` and `noun`: class ids (candidates, horizon) by the joint rule, the best single guess first.
    """
    predictor = probe_predictor(LinearHead(state), feature[None, None], np.array([True]))
    candidates = joint_candidates(StepFutures(state), predictor, state, protocol.candidates, seed)[0]
    logits, forecast = predictor.logits(predictor.cases), {}
    for column, kind in enumerate(("verb", "noun")):
        forecast[f"{kind}_probabilities"] = logits[f"{kind}_set"][0, 0].sigmoid().tolist()
        forecast[f"next_{kind}_probabilities"] = logits[kind][0, 0, 0].softmax(dim=0).tolist()
        forecast[kind] = candidates[..., column].tolist()
    return forecast
