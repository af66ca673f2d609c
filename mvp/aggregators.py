"""Ways to sum up a sequence of clips. Each turns (B, clips, L, H, W, D) into one map, (B, L, H, W, D) or smaller."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

PAPER_WIDTH = 768


def scaled(paper_value: int, width: int) -> int:
    """A hidden width given for MViT-B, in proportion for an encoder of another width; a multiple of 8."""
    return 8 * math.ceil(paper_value * width / PAPER_WIDTH / 8)


def time_codes(length: int, width: int, device: torch.device) -> Tensor:
    """(length, width) sinusoids of each token's age. The newest is 0, so they suit a sequence of any length."""
    ages = torch.arange(length - 1, -1, -1, device=device)
    angles = ages[:, None] * 10000 ** (-torch.arange(0, width, 2, device=device) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]


class Mean(nn.Module):
    def forward(self, regions: Tensor) -> Tensor:
        return regions.mean(1, dtype=torch.float32)


class TimeAttention(nn.Module):
    """MVP's h: a pre-norm transformer layer with one head, over all time steps of each spatial position.

    Only the last clip's outputs are ever read, so only they are computed.
    """

    def __init__(self, width: int, dropout: float = 0.1) -> None:
        super().__init__()
        hidden = scaled(2048, width)
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, regions: Tensor) -> Tensor:
        steps, width = regions.shape[2], regions.shape[-1]
        tokens = regions.flatten(1, 2).movedim(1, 3)  # (B, H, W, time, D)
        tokens = (tokens + time_codes(tokens.shape[3], width, tokens.device)).contiguous()
        normed = self.norm(tokens)
        keys, values = self.key_value(normed).chunk(2, -1)
        # At a few dozen steps with one wide head, fused attention has nothing to save.
        scores = self.query(normed[..., -steps:, :]) @ keys.mT / math.sqrt(width)
        newest = tokens[..., -steps:, :] + self.dropout(self.output(self.dropout(scores.softmax(-1)) @ values))
        return (newest + self.dropout(self.feed_forward(newest))).movedim(3, 1)


class ClipAttention(TimeAttention):
    """CPC's context: the same layer over one pooled vector per clip."""

    def forward(self, regions: Tensor) -> Tensor:
        return super().forward(regions.mean((2, 3, 4), keepdim=True, dtype=torch.float32))


def orthogonal(layer: nn.Linear) -> nn.Linear:
    """DPC's initialisation."""
    nn.init.orthogonal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class RegionGRU(nn.Module):
    """DPC's ConvGRU with 1x1 kernels: one GRU, shared by all regions. `nn.GRUCell` resets at another point."""

    def __init__(self, width: int, dropout: float = 0.1) -> None:
        super().__init__()
        self.update, self.reset, self.proposal = (orthogonal(nn.Linear(2 * width, width)) for _ in range(3))
        self.dropout = nn.Dropout(dropout)

    def advance(self, state: Tensor, features: Tensor) -> Tensor:
        features = F.relu(features)
        both = torch.cat([features, state], -1)
        update, reset = self.update(both).sigmoid(), self.reset(both).sigmoid()
        proposal = self.proposal(torch.cat([features, reset * state], -1)).tanh()
        return self.dropout(state + update * (proposal - state))

    def forward(self, regions: Tensor) -> Tensor:
        state = torch.zeros_like(regions[:, 0])
        for clip in regions.unbind(1):
            state = self.advance(state, clip)
        return state


AGGREGATORS: dict[str, Callable[[int], nn.Module]] = {
    "mean": lambda width: Mean(),
    "attention": TimeAttention,
    "clip-attention": ClipAttention,
    "gru": RegionGRU,
}
