"""The contract of every task."""

import copy
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mvp.components import Component, short_name
from mvp.scores import Control, Metric
from mvp.tasks.examples import Examples
from mvp.tasks.examples.labels import Labels
from mvp.tasks.scoring.descriptions import BLIND, GROUP_PRIOR, described
from mvp.tasks.scoring.evaluation import Evaluation
from mvp.tasks.settings import ProbeSettings, ProtocolSettings

if TYPE_CHECKING:
    from torch import Tensor

State = dict[str, "Tensor"]


class Task[Prediction](Component, ABC):
    """Says at which moments to predict what, and how that is scored. A head makes the predictions."""

    title: ClassVar[str] = ""
    question: ClassVar[str] = ""
    metrics: ClassVar[tuple[Metric, ...]]  # of those that the labels allow, the first headline one leads
    controls: ClassVar[tuple[Control, ...]] = (GROUP_PRIOR, BLIND)
    ordered: ClassVar[bool] = False  # whether its example forecasts are sequences
    needs_texts: ClassVar[bool] = False  # the summaries, and a text model for them
    can_finetune: ClassVar[bool] = True
    fixed_head: ClassVar[str | None] = None  # the head to use, whatever `probe.head` says
    # The `protocol` and `probe` settings that it reads. A subclass that does not say so again may read them all.
    reads: ClassVar[tuple[str, ...]]

    def __init__(
        self, name: str, labels: Labels, protocol: ProtocolSettings, probe: ProbeSettings, options: Any = None
    ) -> None:
        self.source, self.name = name, short_name(name)
        self.labels, self.protocol, self.probe, self.options = labels, protocol, probe, options or self.Options()
        self.text_vectors = np.empty((0, 0), np.float32)
        self._examples: dict[str, Examples] = {}

    @abstractmethod
    def make_examples(self, split: str) -> Examples: ...

    @abstractmethod
    def score(self, predictor: Prediction, tuned: State, seed: int) -> Evaluation:
        """Score a prediction for the validation examples."""

    @abstractmethod
    def held_out_loss(self, predictor: Prediction, examples: Examples, tuned: State) -> float:
        """How badly these training examples are predicted. It must compare fairly between models and heads."""

    @abstractmethod
    def evaluate_controls(self, seed: int) -> dict[str, Evaluation]:
        """The scores of predictors that see no video."""

    def tune(self, predictor: Prediction, examples: Examples, held: np.ndarray, seed: int) -> State:
        """Whatever scoring needs besides a prediction. This one covers the held examples, and has not seen them."""
        return {}

    def needs(self) -> str:
        """The labels that give an example, in words."""
        return "more labels"

    def unsupported(self) -> str | None:
        """Why the labels cannot support this task, if they cannot."""
        if self.examples("train").visible.sum() < 2:
            return f"the training videos give fewer than two examples; it needs {self.needs()}"
        if not len(self.examples("val")):
            return f"the validation videos give no example; it needs {self.needs()}"
        return None

    def examples(self, split: str) -> Examples:
        if split not in self._examples:
            self._examples[split] = self.make_examples(split)
        return self._examples[split]

    @classmethod
    def describe(cls, metric: str) -> Metric:
        """One of `metrics`, also under a name with suffixes such as `_unseen`."""
        return described(metric, cls.metrics)

    def settings(self) -> dict[str, dict[str, Any]]:
        """Those that it reads and that are not at their defaults, so that a new setting changes no key."""
        reads = vars(type(self)).get("reads")
        only = None if reads is None else set(reads)
        return {
            "protocol": self.protocol.model_dump(mode="json", include=only, exclude_defaults=True),
            "probe": self.probe.model_dump(mode="json", include=only, exclude_defaults=True),
            "options": self.options.model_dump(mode="json", exclude_defaults=True),
        }

    def comparison(self) -> list[Any]:
        """All that two scores must share to be compared: the examples, and the rules of scoring."""
        settings = self.settings()
        return [self.examples("val").fingerprint(), settings["protocol"], settings["options"]]

    def texts(self) -> list[str]:
        """What the text model has to embed. Their vectors come back through `with_texts`."""
        return []

    def with_texts(self, vectors: np.ndarray | None) -> Self:
        if vectors is None:
            return self
        task = copy.copy(self)
        task.text_vectors = vectors
        return task

    def view_targets(self, examples: Examples) -> dict[str, np.ndarray]:
        """What a head's loss needs, for each view of each example in turn."""
        return {name: target.repeat(len(examples.crops), axis=0) for name, target in examples.targets.items()}

    def submission_keys(self) -> list[str]:
        """What the challenge's file must hold, whichever videos are on disk. Empty if there is no such file."""
        return []

    def submission(self, predictor: Prediction, tuned: State, seed: int) -> Any:
        """The challenge's file as JSON data, from a prediction for the test examples."""
        raise NotImplementedError

    def control_groups(self, split: str) -> dict[str, np.ndarray]:
        """All that each control knows of an example: nothing, or its group if training has seen any that is scored."""
        groups = self.examples(split).groups
        known = (set(self.examples("train").groups) & set(self.examples("val").groups)) - {""}
        return {BLIND.name: np.full(len(groups), "")} | ({GROUP_PRIOR.name: groups} if known else {})
