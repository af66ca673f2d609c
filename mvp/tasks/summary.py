"""Summary forecasting (Tan et al., 2023): from the first half of a stretch, find its summary among others."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch

from mvp.tasks.base import State, Task
from mvp.tasks.evaluation import Evaluation, mean_scores, show_samples
from mvp.tasks.examples import Examples, make_examples
from mvp.tasks.fitting import fit_head, held_out
from mvp.tasks.heads import moments, standardise
from mvp.tasks.metrics import recall_at
from mvp.tasks.summary_head import SummaryHead, embed, same_stretch
from mvp.tasks.windows import spread_frames

RANKS = (1, 5, 10)
SMALL_POOL = 100


class Summary(Task):
    def needs(self) -> str:
        return "summaries"

    def unsupported(self) -> str | None:
        if reason := super().unsupported():
            return reason
        if self.distractors.sum(axis=1).min() == 0:
            return "there is nothing to choose from; it needs different summaries in different validation videos"
        return None

    def observe(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
        """The examples of these summaries: their rows again, the seconds observed until, first frames and the rule."""
        summaries, count = self.labels.summaries, self.protocol.observed
        start, until = summaries.start[rows], (summaries.start[rows] + summaries.end[rows]) / 2
        frames = spread_frames(self.labels, summaries.video[rows], start, until, count)
        return rows, until, frames, f"{count} clips spread over the first half of the summarised stretch"

    def summary_rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.labels.videos_in(split)[self.labels.summaries.video] & (split != "test"))

    def texts_of(self, *splits: str) -> list[str]:
        texts = self.labels.summaries.texts
        return list(dict.fromkeys(texts[row] for split in splits for row in self.summary_rows(split).tolist()))

    def texts(self) -> list[str]:
        """Training texts come first, so their numbers do not depend on the validation videos."""
        return self.texts_of("train", "val")

    def known_summaries(self, text_vectors: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The training texts and their vectors: all that a forecast on new video needs of the text model."""
        texts = self.texts_of("train")
        return texts, text_vectors[: len(texts)]

    def make_examples(self, split: str) -> Examples:
        summaries = self.labels.summaries
        rows, until, frames, rule = self.observe(self.summary_rows(split))
        texts = self.texts_of("train") if split == "train" else self.texts()
        numbers = {text: number for number, text in enumerate(texts)}
        video = summaries.video[rows]
        videos, places = np.unique(video, return_inverse=True)
        targets = {
            "text": np.array([numbers[summaries.texts[row]] for row in rows.tolist()], dtype=np.int64),
            "video": places,
            "parent": np.unique(self.labels.parents[videos], return_inverse=True)[1][places],
            "start": summaries.start[rows].astype(np.float32),
            "end": summaries.end[rows].astype(np.float32),
        }
        keys = [
            f"{self.labels.video_ids[row]}@{moment:.2f}#{text}"
            for row, moment, text in zip(video.tolist(), until.tolist(), targets["text"].tolist(), strict=True)
        ]
        examples = make_examples(
            self.labels, split, keys=keys, video=video, first_frames=frames, targets=targets, rule=rule
        )
        return replace(examples, context={"texts": texts})

    @cached_property
    def pool(self) -> np.ndarray:
        """Validation examples with distinct texts, at most one per video. The same for every method and seed."""
        targets = self.examples("val").targets
        parents, texts, pool = set(), set(), []
        for row in np.random.default_rng(0).permutation(len(targets["text"])):
            if targets["parent"][row] not in parents and targets["text"][row] not in texts:
                parents.add(targets["parent"][row])
                texts.add(targets["text"][row])
                pool.append(row)
        return np.array(pool[: self.protocol.summary_pool], dtype=int)

    @cached_property
    def distractors(self) -> np.ndarray:
        """(examples, pool): the wrong texts. None is from the example's video or describes its stretch."""
        targets = self.examples("val").targets
        wrong = targets["parent"][:, None] != targets["parent"][self.pool]
        for video in np.unique(targets["video"]):
            rows = np.flatnonzero(targets["video"] == video)
            own = {name: torch.as_tensor(target[rows]) for name, target in targets.items()}
            pooled = torch.as_tensor(targets["text"][rows, None] == targets["text"][self.pool])
            wrong[rows] &= (same_stretch(own).float() @ pooled.float() == 0).numpy()
        return wrong & (wrong.cumsum(axis=1, dtype=np.int16) < len(self.pool))

    def head(self, state: State) -> SummaryHead:
        return SummaryHead(state)

    def view_targets(self, examples: Examples, text_vectors: np.ndarray | None) -> dict[str, np.ndarray]:
        assert text_vectors is not None
        return examples.targets | {"vector": text_vectors[examples.targets["text"]].astype(np.float32)}

    def fit(self, features: np.ndarray, text_vectors: np.ndarray | None, *, seed: int, device: str = "cpu") -> State:
        visible = self.examples("train").visible
        examples = self.examples("train")[visible]
        held = held_out(examples.units, self.probe.held_out_share, seed)
        initial, targets = partial(SummaryHead.initial, seed=seed), self.view_targets(examples, text_vectors)
        _, head, settings = fit_head(initial, features[visible, 0], targets, held, self.probe, seed, device)
        return head.state() | settings

    def evaluate(self, state: State, features: np.ndarray, text_vectors: np.ndarray | None, *, seed: int) -> Evaluation:
        assert text_vectors is not None
        return self.score(*embed(state, features[:, 0], text_vectors), self.examples("val").visible, seed)

    def controls(self, text_vectors: np.ndarray | None, *, seed: int) -> dict[str, Evaluation]:
        """A group's prior is the mean of its training texts' vectors."""
        assert text_vectors is not None
        training, vectors = self.examples("train"), torch.as_tensor(text_vectors, dtype=torch.float32)
        vectors = standardise(moments("text", vectors[training.targets["text"]]), "text", vectors)
        texts = torch.nn.functional.normalize(vectors, dim=1).numpy()
        evaluations = {}
        for name, groups in self.control_groups("val").items():
            queries, known = np.zeros((len(groups), texts.shape[1]), np.float32), np.zeros(len(groups), bool)
            for group in (set(groups) & set(training.groups)) - {""}:
                queries[groups == group] = texts[training.targets["text"][training.groups == group]].mean(axis=0)
                known[groups == group] = True
            evaluations[name] = self.score(queries, texts, known, seed)
        return evaluations

    def score(self, queries: np.ndarray, texts: np.ndarray, informed: np.ndarray, seed: int) -> Evaluation:
        """Rank by dot product. An uninformed query ranks by how common a text is in training, or else by chance."""
        examples = self.examples("val")
        own = examples.targets["text"]
        pooled = own[self.pool]
        counts = np.bincount(self.examples("train").targets["text"], minlength=len(texts))
        # Rounding lets equal vectors tie, whichever product they came from.
        queries, texts = queries.astype(np.float64), texts.astype(np.float64)
        right = np.where(informed, (queries * texts[own]).sum(axis=1), counts[own]).astype(np.float32)
        others = np.where(informed[:, None], queries @ texts[pooled].T, counts[pooled]).astype(np.float32)
        pools = {"": self.distractors}
        if len(pooled) > SMALL_POOL:
            pools[f"_of_{SMALL_POOL}"] = self.distractors & (self.distractors.cumsum(axis=1) < SMALL_POOL)
        scores = []
        for suffix, wrong in pools.items():
            sizes, rivals = wrong.sum(axis=1) + 1, np.where(wrong, others, -np.inf)
            for k in RANKS:
                note = f"pool of {sizes.max()} texts, chance {np.minimum(1, k / sizes).mean():.3f}"
                scores += mean_scores(examples, {f"recall_at_{k}{suffix}": recall_at(k, right, rivals)}, note)
        rivals = np.where(self.distractors, others, -np.inf)
        best = np.where(right > rivals.max(axis=1), own, pooled[rivals.argmax(axis=1)])
        names = examples.context["texts"]
        samples = show_samples(examples, self.labels, seed, lambda row: ([names[best[row]]], [names[own[row]]]))
        return Evaluation(scores, [], samples, {"text": best, "similarity": right})
