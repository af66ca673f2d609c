"""The head `linear`: a probe for class labels, a pair of maps for texts, or a plain gallery for retrieval."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from mvp.heads.base import Fit, Head, Lesson
from mvp.heads.linear.fitting import fit_layer
from mvp.heads.linear.layers import Layer, LinearLayer
from mvp.heads.linear.matching import MatchLayer, matches
from mvp.heads.linear.pooling import Choice, choose_pooling, pooling_of, pooling_state
from mvp.observations import Observations
from mvp.tasks import Examples, ProbeSettings
from mvp.tasks.base import State, Task
from mvp.tasks.label_task import LabelTask
from mvp.tasks.prediction.predictors import Logits, Predictor
from mvp.tasks.prediction.scaling import finite, moments, standardise
from mvp.tasks.retrieval import Neighbours, Retrieval

SETTINGS = {"epochs", "batch_size", "learning_rates", "weight_decays", "features"}


class Linear(Head):
    def __init__(self, name: str, probe: ProbeSettings, options: Any = None) -> None:
        super().__init__(name, probe, options)
        self._latest: dict[str, tuple[bytes, Fit]] = {}  # of each task, with a hash of all that it was fitted to

    @classmethod
    def serves(cls, task: Task[Any]) -> bool:
        return True

    def for_control(self) -> "Linear":
        """The papers probe their methods through the aggregator, but a control has no trained one."""
        if self.probe.features != "aggregated":
            return self
        return Linear(self.source, self.probe.model_copy(update={"features": "best"}))

    def fit(self, lesson: Lesson) -> Fit:
        """On a frozen encoder, a method and its control have the same features unless the aggregator is chosen."""
        choice = choose_pooling(lesson, self.probe)
        features = lesson.seen.pooled(lesson.examples, choice.pooling)
        content, latest = _content(lesson, choice, features), self._latest.get(lesson.task.name)
        if latest is None or latest[0] != content:
            latest = self._latest[lesson.task.name] = content, self._fit(lesson, choice, features)
        return latest[1]

    def _fit(self, lesson: Lesson, choice: Choice, features: np.ndarray) -> Fit:
        task, examples, held = lesson.task, lesson.examples, lesson.held
        pooling, narrow, effort = choice
        chosen = pooling_state(pooling)
        if isinstance(task, Retrieval):
            classes = examples.targets["class"][:, 0]
            return Fit(gallery_of(features[~held], classes[~held]) | chosen, gallery_of(features, classes) | chosen)
        initial: Callable[..., Layer] = (
            partial(LinearLayer.initial, classes=task.classes())
            if isinstance(task, LabelTask)
            else partial(MatchLayer.initial, seed=lesson.seed)
        )
        _, views, width = features.shape
        rows, targets = features.reshape(-1, width), task.view_targets(examples)
        trial, final, settings = fit_layer(
            initial, rows, targets, held.repeat(views), self.probe, lesson.seed, lesson.device, narrow, effort
        )
        return Fit(trial.state() | chosen, final.state() | chosen | settings)

    def predict(self, state: State, examples: Examples, seen: Observations) -> Any:
        features = seen.pooled(examples, pooling_of(state))
        if "gallery" in state:
            queries = standardise(state, "feature", finite("feature", torch.as_tensor(features.mean(axis=1))))
            return Neighbours(F.normalize(queries, dim=1), state["gallery"], state["classes"])
        layer = layer_of(state)
        if isinstance(layer, MatchLayer):
            return matches(layer, features[:, 0], examples.visible)
        return layer_predictor(layer, features, examples.visible)

    def describe(self, state: State) -> dict[str, str]:
        return {"pooling": pooling_of(state)}

    def key(self, task: Task[Any]) -> dict[str, Any]:
        return {"probe": self.probe.model_dump(mode="json", include=SETTINGS, exclude_defaults=True)}


def _content(lesson: Lesson, choice: Choice, features: np.ndarray) -> bytes:
    classes = lesson.task.classes() if isinstance(lesson.task, LabelTask) else None
    settings = [choice.pooling, bool(choice.narrow), choice.effort, lesson.seed, lesson.device]
    content = hashlib.sha256(repr([settings, features.shape, classes]).encode())
    for array in (features, lesson.held, *lesson.task.view_targets(lesson.examples).values()):
        content.update(np.ascontiguousarray(array))
    return content.digest()


def layer_of(state: State) -> LinearLayer | MatchLayer:
    """The trainable part of a fitted state."""
    return MatchLayer(state) if "head.text_mean" in state else LinearLayer(state)


def gallery_of(features: np.ndarray, classes: np.ndarray) -> State:
    videos = torch.as_tensor(features.mean(axis=1))
    state = moments("feature", videos)
    gallery = F.normalize(standardise(state, "feature", videos), dim=1)
    return state | {"gallery": gallery, "classes": torch.tensor(classes)}


def layer_predictor(layer: LinearLayer, features: np.ndarray, visible: np.ndarray) -> Predictor:
    @torch.no_grad()
    def logits(cases: np.ndarray) -> Logits:
        inputs = np.zeros((len(cases), *features.shape[1:]), np.float32)
        inputs[cases >= 0] = features[cases[cases >= 0]]
        values = layer(finite("feature", torch.as_tensor(inputs)))
        for name, prior in layer.priors().items():
            values[name][cases < 0] = prior
        return values

    return Predictor(np.where(visible, np.arange(len(features)), -1), logits)
