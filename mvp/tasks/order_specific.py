"""Order-specific forecasting, Ego4D's long-term anticipation benchmark: the next actions, in order."""

from dataclasses import replace

import numpy as np
import torch

from mvp.tasks.base import State
from mvp.tasks.evaluation import Evaluation, distance_scores, show_samples, true_sequences
from mvp.tasks.examples import Examples
from mvp.tasks.label_task import LabelTask
from mvp.tasks.predictors import Predictor
from mvp.tasks.sampling import Futures, Rule
from mvp.tasks.step_futures import StepFutures, sequence_statistics
from mvp.tasks.windows import action_windows


def rule_of(state: State) -> Rule:
    return {key.removeprefix("rule."): float(value) for key, value in state.items() if key.startswith("rule.")}


def joint_candidates(futures: Futures, predictor: Predictor, state: State, count: int, seed: int) -> np.ndarray:
    return futures.joint(predictor, rule_of(state), count, int(state["futures"]), seed)


class OrderSpecific(LabelTask):
    outputs: tuple[str, ...] = ("verb", "noun")
    plain_rule = "sampled per step at temperature 1, as the benchmark does"

    def needs(self) -> str:
        length = self.protocol.observed + self.protocol.horizon
        return f"{length} labelled actions in a row (protocol.observed + protocol.horizon)"

    def make_examples(self, split: str) -> Examples:
        return action_windows(self.labels, self.protocol, split, self.protocol.horizon)

    def futures(self, state: State) -> Futures:
        return StepFutures(state)

    def fit_futures(self, examples: Examples, held: np.ndarray, seed: int) -> tuple[State, State]:
        """What `futures` reads, fitted without the held examples and with them."""
        truth, names = true_sequences(examples), self.labels.names
        trial, final = (
            sequence_statistics(pairs, len(names["verb"]), len(names["noun"]), self.probe.futures, seed)
            for pairs in (truth[~held], truth)
        )
        return trial, final

    def tune(self, predictor: Predictor, examples: Examples, held: np.ndarray, seed: int) -> State:
        trial, final = self.fit_futures(examples, held, seed)
        rows = np.random.default_rng(seed).permutation(held.sum())[: self.probe.tuning_windows]
        truth = true_sequences(examples)[held][rows]
        rule = self.futures(trial).tuned(predictor[rows], truth, self.protocol.candidates, int(trial["futures"]), seed)
        return final | {f"rule.{name}": torch.tensor(value, dtype=torch.float64) for name, value in rule.items()}

    def score(self, predictor: Predictor, tuned: State, seed: int) -> Evaluation:
        examples, futures, count = self.examples("val"), self.futures(tuned), self.protocol.candidates
        sampled = futures.sampled(predictor, examples.keys, count, seed)
        joint = joint_candidates(futures, predictor, tuned, count, seed)
        scores = distance_scores(examples, sampled, self.plain_rule if count > 1 else "with the likeliest steps")
        scores += distance_scores(examples, joint, f"chosen jointly against {int(tuned['futures'])} futures", "_joint")
        truth, verbs, nouns = true_sequences(examples), self.labels.names["verb"], self.labels.names["noun"]

        def describe(row: int) -> tuple[list[str], list[str]]:
            predicted, true = ([f"{verbs[v]} {nouns[n]}" for v, n in pairs] for pairs in (joint[row, 0], truth[row]))
            return predicted, true

        predictions = {"verb": sampled[..., 0], "noun": sampled[..., 1]}
        predictions |= {"verb_joint": joint[..., 0], "noun_joint": joint[..., 1]}
        return Evaluation(scores, [], show_samples(examples, self.labels, seed, describe), predictions)

    def submission(self, state: State, features: np.ndarray, *, seed: int) -> dict[str, dict[str, list[list[int]]]]:
        """Ego4D's challenge file. Windows of videos that are missing or excluded get the blind prediction."""
        everything = replace(
            self.labels, clips=np.ones_like(self.labels.clips), splits=np.full(len(self.labels.clips), "test")
        )
        keys = action_windows(everything, self.protocol, "test", self.protocol.horizon).keys
        if not keys:
            return {}
        known = self.predictor(state, features, "test")
        cases = dict(zip(self.examples("test").keys, known.cases, strict=True))
        predictor = Predictor(np.array([cases.get(key, -1) for key in keys]), known.logits)
        chosen = joint_candidates(self.futures(state), predictor, state, self.protocol.candidates, seed)
        return {
            key: {"verb": pairs[..., 0].tolist(), "noun": pairs[..., 1].tolist()}
            for key, pairs in zip(keys, chosen, strict=True)
        }
