"""What the tasks that predict class labels share: a linear probe, and controls from label statistics."""

from abc import abstractmethod
from functools import partial

import numpy as np
import torch

from mvp.tasks.base import State, Task
from mvp.tasks.evaluation import Evaluation
from mvp.tasks.examples import Examples
from mvp.tasks.fitting import fit_head, held_out, rows_of
from mvp.tasks.heads import LinearHead
from mvp.tasks.predictors import Predictor, predictor_loss, prior_predictor, probe_predictor

SMOOTHING = (1.0, 10.0, 100.0, 1000.0)  # examples' worth of overall statistics mixed into a group's


class LabelTask(Task):
    outputs: tuple[str, ...]  # the targets that the head predicts; each name holds its kind of class

    @abstractmethod
    def score(self, predictor: Predictor, tuned: State, seed: int) -> Evaluation:
        """Score predictions for the validation examples."""

    def tune(self, predictor: Predictor, examples: Examples, held: np.ndarray, seed: int) -> State:
        """Whatever scoring needs besides logits. The predictor covers the held examples, and has not seen them."""
        return {}

    def classes(self) -> dict[str, int]:
        return {name: len(self.labels.names[name.removesuffix("_set").removeprefix("past_")]) for name in self.outputs}

    def head(self, state: State) -> LinearHead:
        return LinearHead(state)

    def view_targets(self, examples: Examples, text_vectors: np.ndarray | None = None) -> dict[str, np.ndarray]:
        return {name: examples.targets[name].repeat(len(examples.crops), axis=0) for name in self.outputs}

    def fit(self, features: np.ndarray, text_vectors: np.ndarray | None, *, seed: int, device: str = "cpu") -> State:
        examples = self.examples("train")
        if not examples.visible.all():
            examples, features = examples[examples.visible], features[examples.visible]
        held = held_out(examples.units, self.probe.held_out_share, seed)
        _, views, width = features.shape
        initial = partial(LinearHead.initial, classes=self.classes())
        trial, head, settings = fit_head(
            initial,
            features.reshape(-1, width),
            self.view_targets(examples),
            held.repeat(views),
            self.probe,
            seed,
            device,
        )
        predictor = probe_predictor(trial, features, examples.visible)[held]
        return head.state() | settings | self.tune(predictor, examples, held, seed)

    def predictor(self, state: State, features: np.ndarray, split: str) -> Predictor:
        return probe_predictor(self.head(state), features, self.examples(split).visible)

    def evaluate(self, state: State, features: np.ndarray, text_vectors: np.ndarray | None, *, seed: int) -> Evaluation:
        return self.score(self.predictor(state, features, "val"), state, seed)

    def controls(self, text_vectors: np.ndarray | None, *, seed: int) -> dict[str, Evaluation]:
        examples, classes = self.examples("train"), self.classes()
        held = held_out(examples.units, self.probe.held_out_share, seed)
        targets = {name: torch.as_tensor(examples.targets[name]) for name in self.outputs}
        rest, check = rows_of(targets, torch.as_tensor(~held)), rows_of(targets, torch.as_tensor(held))
        evaluations = {}
        for name, groups in self.control_groups("train").items():
            trials = {
                amount: prior_predictor(groups[~held], rest, classes, amount, groups[held]) for amount in SMOOTHING
            }
            smoothing = SMOOTHING[np.argmin([predictor_loss(trial, check) for trial in trials.values()])]
            predictor = prior_predictor(groups, targets, classes, smoothing, self.control_groups("val")[name])
            evaluations[name] = self.score(predictor, self.tune(trials[smoothing], examples, held, seed), seed)
        return evaluations
