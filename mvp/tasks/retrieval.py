"""Nearest-neighbour retrieval (Jenni and Jin, 2021): is a video of the same class among the closest training videos?"""

import numpy as np
import torch
import torch.nn.functional as F

from mvp.tasks.base import State
from mvp.tasks.evaluation import Evaluation
from mvp.tasks.heads import finite, moments, standardise
from mvp.tasks.metrics import recall_at
from mvp.tasks.predictors import Predictor
from mvp.tasks.recognition import Recognition, class_hits

RANKS = (1, 5, 10, 20)


class Retrieval(Recognition):
    can_finetune = False

    def spatial_views(self, split: str) -> int:
        return self.protocol.spatial_views

    def fit(self, features: np.ndarray, text_vectors: np.ndarray | None, *, seed: int, device: str = "cpu") -> State:
        gallery = torch.as_tensor(features.mean(axis=1))
        state = moments("feature", gallery)
        classes = torch.tensor(self.examples("train").targets["class"][:, 0])
        return state | {"gallery": F.normalize(standardise(state, "feature", gallery), dim=1), "classes": classes}

    def evaluate(self, state: State, features: np.ndarray, text_vectors: np.ndarray | None, *, seed: int) -> Evaluation:
        queries = standardise(state, "feature", finite("feature", torch.as_tensor(features.mean(axis=1))))
        truth, classes = torch.as_tensor(self.examples("val").targets["class"]), state["classes"]
        nearest = torch.full((len(truth), len(self.labels.names["class"])), -torch.inf)  # per query and class
        hits = np.zeros((len(RANKS), len(truth)))
        for rows in torch.arange(len(truth)).split(256):
            similarities = F.normalize(queries[rows], dim=1) @ state["gallery"].T
            nearest[rows] = nearest[rows].scatter_reduce(1, classes.expand_as(similarities), similarities, "amax")
            right = nearest[rows].gather(1, truth[rows])[:, 0].numpy()
            wrong = similarities.masked_fill(classes == truth[rows], -torch.inf).numpy()
            hits[:, rows.numpy()] = [recall_at(k, right, wrong) * np.isfinite(right) for k in RANKS]
        note = f"cosine similarity of standardised features to {len(classes)} training videos"
        return self.evaluation(
            {f"recall_at_{k}": row for k, row in zip(RANKS, hits, strict=True)}, nearest.numpy(), note, seed
        )

    def score(self, predictor: Predictor, tuned: State, seed: int) -> Evaluation:
        """For the controls. Without video, the best list has one video of each of the commonest classes."""
        examples = self.examples("val")
        shares, truth = self.mean_probabilities(predictor, np.array([True])), examples.targets["class"]
        in_gallery = np.isin(truth[:, 0], self.examples("train").targets["class"])
        hits = {f"recall_at_{k}": class_hits(shares, truth, k) * in_gallery for k in RANKS}
        return self.evaluation(hits, shares, "one training video of each of the commonest classes", seed)
