"""Draws futures from a model, for the benchmark's candidate rule and for the joint one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from mvp.tasks.candidates import choose_jointly
from mvp.tasks.evaluation import name_seed
from mvp.tasks.metrics import edit_distances, streams
from mvp.tasks.predictors import Logits, Predictor

Rule = Mapping[str, float]


def pick(weights: Tensor, uniforms: Tensor) -> Tensor:
    """Classes (..., draws) from unnormalised weights (..., classes), by inverting their running sum."""
    totals = weights.cumsum(dim=-1)
    return torch.searchsorted(totals, (uniforms * totals[..., -1:]).contiguous()).clamp_(max=weights.shape[-1] - 1)


def co_occurrence(sequences: np.ndarray, verbs: int, nouns: int) -> Tensor:
    """How much likelier each verb is with each noun than overall (nouns, verbs), from pairs (..., 2)."""
    pairs = sequences.reshape(-1, 2)
    counts = np.bincount(pairs[:, 1] * verbs + pairs[:, 0], minlength=nouns * verbs).reshape(nouns, verbs)
    overall = (counts.sum(axis=0) + 1) / (counts.sum() + verbs)
    imagined = 20  # pairs at the overall rates, so that a rare noun rules out no verb
    lift = (counts + imagined * overall) / (counts.sum(axis=1, keepdims=True) + imagined) / overall
    return torch.as_tensor(lift, dtype=torch.float32)


class Futures(ABC):
    """A distribution over verb-noun sequences, given a head's logits."""

    choices: ClassVar[dict[str, tuple[float, ...]]]  # what the joint rule tunes; the first value is the start
    steps: int  # that use random numbers

    @abstractmethod
    def draw(self, logits: Logits, uniforms: Tensor, temperatures: Tensor, rule: Rule) -> Tensor:
        """Sequences (windows, draws, horizon, 2) from uniforms (windows or 1, draws, steps, 3).

        Each draw has its temperature. An empty rule samples as the benchmark does.
        """

    def sampled(self, predictor: Predictor, keys: list[str], count: int, seed: int) -> np.ndarray:
        """The benchmark's rule: independent draws at temperature 1, or the likeliest steps if there is one draw."""
        temperatures = torch.full((count,), 1.0 if count > 1 else 1e-6)
        batches = []
        for rows, logits in predictor.batches(128):
            streams_of_keys = (np.random.default_rng(name_seed(key, seed)) for key in keys[rows])
            uniforms = np.stack([rng.random((count, self.steps, 3), np.float32) for rng in streams_of_keys])
            batches.append(self.draw(logits, torch.as_tensor(uniforms), temperatures, {}))
        return torch.cat(batches).numpy()

    def joint(self, predictor: Predictor, rule: Rule, count: int, futures: int, seed: int) -> np.ndarray:
        """Candidates (windows, count, horizon, 2) from a pool of cooler draws, chosen against plain ones.

        All windows use the same random numbers, so a forecast depends on its logits and the seed alone.
        """
        rng = np.random.default_rng(seed)
        strata = rng.permuted(np.tile(np.arange(futures)[:, None, None], (2, 1, self.steps, 3)), axis=1)
        uniforms = torch.as_tensor((strata + rng.random(strata.shape)) / futures, dtype=torch.float32)
        temperatures = torch.cat([torch.linspace(0.05, 1, futures) * rule["temperature"], torch.ones(futures)])
        distinct, inverse = predictor.distinct()
        batches = []
        for _, logits in distinct.batches(max(1, 2048 // futures)):
            drawn = self.draw(logits, uniforms.flatten(0, 1)[None], temperatures, rule).numpy()
            batches.append(choose_jointly(drawn[:, :futures], drawn[:, futures:], count))
        return np.concatenate(batches)[inverse]

    def tuned(self, predictor: Predictor, truth: np.ndarray, count: int, futures: int, seed: int) -> Rule:
        """The joint rule's values with the least distance to the truth, tried one at a time."""

        def distance(rule: Rule) -> float:
            ours, theirs = streams(self.joint(predictor, rule, count, futures, seed)), streams(truth)
            return sum(edit_distances(ours[kind], theirs[kind])[:, -1].mean() for kind in ours)

        best = {name: values[0] for name, values in self.choices.items()}
        least = distance(best)
        for name, values in self.choices.items():
            for rule in [best | {name: value} for value in values[1:]]:
                if (found := distance(rule)) < least:
                    best, least = rule, found
        return best


class StepFutures(Futures):
    """Futures from one verb head and one noun head per step.

    Such heads say nothing of how the parts of a future go together. The joint rule adds two things: a verb is weighted
    by how often it goes with the drawn noun, and a step may reuse the random number of an earlier one, which makes
    nouns recur within a future and leaves each step's distribution as it is.
    """

    choices: ClassVar = {"temperature": (0.7, 0.35), "recurrence": (0.6, 0.0), "co_occurrence": (1.0, 0.5)}

    def __init__(self, lift: Tensor, horizon: int):
        self.lift, self.steps = lift, horizon

    def draw(self, logits: Logits, uniforms: Tensor, temperatures: Tensor, rule: Rule) -> Tensor:
        for_verbs, for_nouns, for_reuse = uniforms.clone().unbind(dim=-1)
        if recurrence := rule.get("recurrence", 0):
            for step in range(1, self.steps):
                chance = for_reuse[..., step, None] / recurrence
                earlier = (step - 1 - (chance.square() * step).long()).clamp(min=0)  # recent steps more often
                for_nouns[..., step, None] = for_nouns.gather(-1, torch.where(chance < 1, earlier, step))
        heat = temperatures[:, None, None]
        nouns = pick((logits["noun"] / heat).softmax(dim=-1), for_nouns[..., None])[..., 0]
        verb_logits = logits["verb"] + (self.lift.log() * rule.get("co_occurrence", 0))[nouns]
        return torch.stack([pick((verb_logits / heat).softmax(dim=-1), for_verbs[..., None])[..., 0], nouns], dim=-1)
