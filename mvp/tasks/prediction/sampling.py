"""The two candidate rules, for any model that futures can be drawn from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from mvp.tasks.prediction.candidates import choose_jointly
from mvp.tasks.prediction.predictors import Logits, Predictor
from mvp.tasks.scoring.evaluation import name_seed
from mvp.tasks.scoring.metrics import edit_distances, streams

Rule = Mapping[str, float]


def pick(logits: Tensor, uniforms: Tensor) -> Tensor:
    """One class (...) per uniform number (...), by inverting the running sum of the softmax (..., classes)."""
    totals = logits.softmax(dim=-1).cumsum(dim=-1)
    marks = (uniforms[..., None] * totals[..., -1:]).contiguous()
    return torch.searchsorted(totals.contiguous(), marks, right=True)[..., 0].clamp_(max=logits.shape[-1] - 1)


class Futures(ABC):
    """A distribution over verb-noun sequences (windows, draws, horizon, 2), given a head's logits."""

    choices: ClassVar[dict[str, tuple[float, ...]]]  # what the joint rule tunes; the first value is the start
    steps: int  # that use random numbers

    @abstractmethod
    def draw(self, logits: Logits, uniforms: Tensor, temperatures: Tensor) -> Tensor:
        """Plain sampling from uniforms (windows or 1, draws, steps, 2). Each draw has its temperature."""

    @abstractmethod
    def sampler(self, futures: int, rule: Rule, rng: np.random.Generator) -> Callable[[Logits], np.ndarray]:
        """Draws the joint rule's pool and then that many plain futures, always with the same random numbers."""

    def tunable(self) -> dict[str, tuple[float, ...]]:
        return self.choices

    def sampled(self, predictor: Predictor, keys: list[str], count: int, seed: int) -> np.ndarray:
        """The benchmark's rule: independent draws at temperature 1, or the likeliest steps if there is one draw."""
        temperatures = torch.full((count,), 1.0 if count > 1 else 1e-6)
        drawn = np.empty(0)
        for rows, logits in predictor.batches(128):
            generators = (np.random.default_rng(name_seed(key, seed)) for key in keys[rows])
            uniforms = np.stack([rng.random((count, self.steps, 2), np.float32) for rng in generators])
            batch = self.draw(logits, torch.as_tensor(uniforms), temperatures).numpy()
            if rows.start == 0:  # small results that lay between the large temporaries would pin gigabytes of the heap
                drawn = np.empty((len(keys), *batch.shape[1:]), batch.dtype)
            drawn[rows] = batch
        return drawn

    def joint(self, predictor: Predictor, rule: Rule, count: int, futures: int, seed: int) -> np.ndarray:
        """Candidates from a pool of cooler draws, chosen against plain ones.

        All windows use the same random numbers, so a forecast depends on its logits and the seed alone.
        """
        sampler = self.sampler(futures, rule, np.random.default_rng(seed))
        distinct, inverse = predictor.distinct()
        batches = []
        for _, logits in distinct.batches(64):
            drawn = sampler(logits)
            batches.append(choose_jointly(drawn[:, :-futures], drawn[:, -futures:], count))
        return np.concatenate(batches)[inverse]

    def tuned(self, predictor: Predictor, truth: np.ndarray, count: int, futures: int, seed: int) -> tuple[Rule, float]:
        """The joint rule's values with the least distance to the truth, tried one at a time, and that distance."""

        def distance(rule: Rule) -> float:
            ours, theirs = streams(self.joint(predictor, rule, count, futures, seed)), streams(truth)
            return sum(edit_distances(ours[kind], theirs[kind])[:, -1].mean() for kind in ours)

        best = {name: values[0] for name, values in self.tunable().items()}
        least = distance(best)
        for name, values in self.tunable().items():
            for rule in [best | {name: value} for value in values[1:]]:
                if (found := distance(rule)) < least:
                    best, least = rule, found
        return best, least


@dataclass(frozen=True)
class JointPredictor(Predictor):
    """From a head that knows how the steps of a future go together. Its logits hold whatever `futures` reads."""

    futures: Futures


class Ending(Futures):
    """Futures that can end. Once either half of a step says so, every step from there on is the end."""

    def __init__(self, futures: Futures, end: np.ndarray) -> None:
        self.futures, self.end, self.steps = futures, end, futures.steps

    def tunable(self) -> dict[str, tuple[float, ...]]:
        return self.futures.tunable()

    def closed(self, drawn: np.ndarray) -> np.ndarray:
        ends = (drawn[..., 0] == self.end[0]) | ((drawn[..., 1] == self.end[1]) & (self.end[1] > 0))
        drawn[np.logical_or.accumulate(ends, axis=-1)] = self.end
        return drawn

    def draw(self, logits: Logits, uniforms: Tensor, temperatures: Tensor) -> Tensor:
        return torch.as_tensor(self.closed(self.futures.draw(logits, uniforms, temperatures).numpy()))

    def sampler(self, futures: int, rule: Rule, rng: np.random.Generator) -> Callable[[Logits], np.ndarray]:
        draw = self.futures.sampler(futures, rule, rng)
        return lambda logits: self.closed(draw(logits))


def futures_of(predictor: Predictor, otherwise: Futures, state: Logits) -> Futures:
    """The head's own futures, if it has any."""
    futures = predictor.futures if isinstance(predictor, JointPredictor) else otherwise
    return Ending(futures, state["end"].numpy()) if "end" in state else futures


def joint_candidates(futures: Futures, predictor: Predictor, state: Logits, count: int, seed: int) -> np.ndarray:
    """By the rule that was tuned into the state."""
    rule = {key.removeprefix("rule."): float(value) for key, value in state.items() if key.startswith("rule.")}
    return futures_of(predictor, futures, state).joint(predictor, rule, count, int(state["futures"]), seed)
