"""The contract of every task."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor

from mvp.tasks.evaluation import Evaluation
from mvp.tasks.examples import Examples
from mvp.tasks.heads import Head
from mvp.tasks.labels import Labels
from mvp.tasks.settings import ProbeSettings, ProtocolSettings

State = dict[str, Tensor]


class Task(ABC):
    """Features are float32 (examples, views, width), zero where nothing may be seen."""

    can_finetune = True

    def __init__(self, name: str, labels: Labels, protocol: ProtocolSettings, probe: ProbeSettings) -> None:
        self.name, self.labels, self.protocol, self.probe = name, labels, protocol, probe
        self._examples: dict[str, Examples] = {}

    def examples(self, split: str) -> Examples:
        if split not in self._examples:
            self._examples[split] = self.make_examples(split)
        return self._examples[split]

    def unsupported(self) -> str | None:
        """Why the labels cannot support this task, if they cannot."""
        if self.examples("train").visible.sum() < 2:
            return f"the training videos give fewer than two examples; it needs {self.needs()}"
        if not len(self.examples("val")):
            return f"the validation videos give no example; it needs {self.needs()}"
        return None

    def texts(self) -> list[str]:
        """What the text model has to embed. Their vectors come back as `text_vectors`."""
        return []

    def head(self, state: State) -> Head:
        """The trainable part of a fitted state."""
        raise NotImplementedError

    def view_targets(self, examples: Examples, text_vectors: np.ndarray | None) -> dict[str, np.ndarray]:
        """What the head's loss needs, for each view of each example in turn."""
        raise NotImplementedError

    @abstractmethod
    def needs(self) -> str:
        """The labels that give an example, in words."""

    @abstractmethod
    def make_examples(self, split: str) -> Examples: ...

    @abstractmethod
    def fit(self, features: np.ndarray, text_vectors: np.ndarray | None, *, seed: int, device: str = "cpu") -> State:
        """Tune on held-out training videos, then fit on all of them."""

    @abstractmethod
    def evaluate(self, state: State, features: np.ndarray, text_vectors: np.ndarray | None, *, seed: int) -> Evaluation:
        """Score the validation examples."""

    @abstractmethod
    def controls(self, text_vectors: np.ndarray | None, *, seed: int) -> dict[str, Evaluation]:
        """The scores of predictors that see no video."""

    def control_groups(self, split: str) -> dict[str, np.ndarray]:
        """All that each control knows of an example: nothing, or its group."""
        groups = self.examples(split).groups
        known = (self.examples("train").groups != "").any()
        return {"blind": np.full(len(groups), "")} | ({"group-prior": groups} if known else {})
