"""Two linear maps that bring a video's feature and its summary's vector together."""

from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mvp.tasks.heads import Head, finite, moments, standardise

WIDTH = 512
TEMPERATURE = 0.07


def same_stretch(targets: dict[str, Tensor]) -> Tensor:
    """(examples, examples): whether two summaries describe some of the same footage. Each shares its own."""
    overlap = targets["start"][:, None] < targets["end"]
    together = (targets["video"][:, None] == targets["video"]) & overlap & overlap.T
    return together.fill_diagonal_(True)


class SummaryHead(Head):
    @classmethod
    def initial(cls, features: Tensor, targets: dict[str, Tensor], seed: int) -> Self:
        generator = torch.Generator().manual_seed(seed)
        tensors: dict[str, Tensor] = {}
        for name, values in {"feature": features, "text": targets["vector"]}.items():
            weight = torch.randn(WIDTH, values.shape[1], generator=generator) / 4  # Adam's steps are small beside it
            tensors |= moments(name, values) | {f"{name}_weight": weight, f"{name}_bias": torch.zeros(WIDTH)}
        return cls.of(**tensors).to(features.device)

    def forward(self, name: str, values: Tensor) -> Tensor:
        mapped = F.linear(standardise(self, name, values), self[f"{name}_weight"], self[f"{name}_bias"])
        return F.normalize(mapped, dim=-1)

    def loss(self, features: Tensor, targets: dict[str, Tensor]) -> Tensor:
        """Video-to-text InfoNCE over the batch's distinct texts, leaving out other summaries of the same stretch."""
        texts, right = targets["text"].unique(return_inverse=True)
        vectors = targets["vector"].new_empty(len(texts), targets["vector"].shape[1])
        vectors[right] = targets["vector"]
        own = F.one_hot(right, len(texts)).float()
        also_right = (same_stretch(targets).float() @ own > 0) & (own == 0)
        logits = self("feature", features) @ self("text", vectors).T / TEMPERATURE
        return F.cross_entropy(logits.masked_fill(also_right, -torch.inf), right)


@torch.no_grad()
def embed(state: dict[str, Tensor], features: np.ndarray, text_vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    head = SummaryHead(state)
    videos, texts = (
        head(name, finite(name, torch.tensor(values, dtype=torch.float32))).numpy()
        for name, values in {"feature": features, "text": text_vectors}.items()
    )
    return videos, texts


def closest_summaries(state: dict[str, Tensor], feature: np.ndarray, text_vectors: np.ndarray) -> np.ndarray:
    """The cosine similarity (texts,) of one feature (width,) to each text."""
    video, texts = embed(state, feature, text_vectors)
    return texts @ video
