"""One MVP training step with MViT-B, beside stock pytorchvideo with plain InfoNCE.

Both have the same weights, clips, aggregator, heads and fused optimiser. Each lives in a process of its own, so that
its peak memory is its own, and they take turns.
"""

import math
import multiprocessing
import resource
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.harness import Row, medians
from mvp.backbone import Backbone
from mvp.encoders.base import Encoder
from mvp.encoders.mvit import MViT
from mvp.objectives.base import Step
from mvp.objectives.multiscale import MVP, MVPOptions
from mvp.requests import CLIP_FRAMES, Corpus
from tests.stock_mvit import mvit_base_16x4

CLIPS_PER_SAMPLE = 12
GPU_BYTES_PER_SAMPLE = 14 * 2**30  # with room for all contenders at once
CORPUS = Corpus(np.array([[498, 280]]), np.array([[0, 0, 100]]), np.empty((0, 5), int))


class Contender(NamedTuple):
    kind: str  # stock, ours or compiled
    samples: int
    size: int
    device: str


class StockMViT(Encoder):
    width = 768

    def __init__(self, frames: int, size: int) -> None:
        super().__init__()
        self.frames, self.size = frames, size
        self.model = mvit_base_16x4(temporal_size=frames, spatial_size=size, droppath_rate_block=0.2, head=None)

    def encode(self, clips: Tensor) -> Tensor:
        return self.model(clips)[:, 1:].unflatten(1, (self.frames // 2, self.size // 32, self.size // 32))


class PlainMVP(MVP):
    def compare(self, predictions: Tensor, targets: Tensor) -> Step:
        logits = predictions.flatten(0, 2) @ F.normalize(targets.flatten(0, 2), dim=1).T / self.options.temperature
        return Step(F.cross_entropy(logits, torch.arange(len(logits), device=logits.device)), {})


class Training:
    def __init__(self, contender: Contender) -> None:
        kind, samples, size, self.device = contender
        torch.manual_seed(0)  # both encoders draw the same weights
        encoder_class, objective_class = (StockMViT, PlainMVP) if kind == "stock" else (MViT, MVP)
        encoder = encoder_class(CLIP_FRAMES, size)
        self.objective = objective_class(Backbone(encoder, MVP.aggregator), MVPOptions(), CORPUS).to(self.device)
        self.optimiser = torch.optim.AdamW(self.objective.parameters(), lr=1e-4, fused=True)
        self.clips = torch.randn(samples, CLIPS_PER_SAMPLE, 3, CLIP_FRAMES, size, size).to(self.device)
        if kind == "compiled":
            encoder.compile()

    def loss(self) -> Tensor:
        with torch.autocast(self.device, torch.bfloat16, enabled=self.device == "cuda"):
            return self.objective(self.clips, {}).loss

    def loss_without_dropout(self) -> float:
        self.objective.eval()
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            return self.loss().item()

    def step(self) -> None:
        self.objective.train()
        self.loss().backward()
        torch.nn.utils.clip_grad_norm_(self.objective.parameters(), 1.0)
        self.optimiser.step()
        self.optimiser.zero_grad()
        if self.device == "cuda":
            torch.cuda.synchronize()

    def peak_gigabytes(self) -> float:
        if self.device == "cuda":
            return torch.cuda.max_memory_allocated() / 1e9
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


_training = cache(Training)


def _in_worker(contender: Contender, method: Callable[[Training], Any]) -> Any:
    return method(_training(contender))


def rows(data: Path, quick: bool, device: str = "cpu") -> Iterator[Row]:
    on_gpu = device == "cuda"
    samples = max(1, torch.cuda.mem_get_info()[0] // GPU_BYTES_PER_SAMPLE) if on_gpu else 1
    size = 64 if quick else 224
    kinds = ["stock", "ours", "compiled"] if on_gpu and not quick else ["stock", "ours"]
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {kind: stack.enter_context(ProcessPoolExecutor(1, spawn)) for kind in kinds}

        def call(kind: str, method: Callable[[Training], Any]) -> Any:
            return workers[kind].submit(_in_worker, Contender(kind, samples, size, device), method).result()

        losses = [call(kind, Training.loss_without_dropout) for kind in kinds]
        if not all(math.isclose(loss, losses[0], rel_tol=1e-2 if on_gpu else 1e-5) for loss in losses):
            raise AssertionError(f"The losses of {kinds} differ: {losses}")
        # The median passes over the first rounds, in which kernels are chosen and compiled.
        seconds = medians(*(partial(call, kind, Training.step) for kind in kinds), rounds=11 if on_gpu else 3)
        peaks = [call(kind, Training.peak_gigabytes) for kind in kinds]
    for kind, loss, ours, peak in list(zip(kinds, losses, seconds, peaks, strict=True))[1:]:
        yield Row(
            f"MViT-B MVP training step, {samples * CLIPS_PER_SAMPLE} clips of 8 x {size} x {size}, "
            + ("GPU, bf16" if on_gpu else "CPU, float32")
            + (", torch.compile" if kind == "compiled" else ""),
            "stock pytorchvideo, plain InfoNCE",
            ours,
            seconds[0],
            target="2x, half the memory" if on_gpu else "1.4x",
            note=f"peak {peak:.1f} GB against {peaks[0]:.1f} GB; losses {loss:.5f} and {losses[0]:.5f}",
        )
