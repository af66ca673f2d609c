"""The small networks between a backbone and a loss."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn


def two_layer_mlp(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))


def batch_norm_mlp(widths: Sequence[int], *, norm_output: bool = False) -> nn.Sequential:
    """Linear layers through `widths`, with batch norm and ReLU between them. A norm makes the bias before it idle."""
    layers: list[nn.Module] = []
    for narrow, wide in pairwise(widths[:-1]):
        layers += [nn.Linear(narrow, wide, bias=False), nn.BatchNorm1d(wide), nn.ReLU()]
    layers.append(nn.Linear(widths[-2], widths[-1], bias=not norm_output))
    if norm_output:
        layers.append(nn.BatchNorm1d(widths[-1], affine=False))
    return nn.Sequential(*layers)
