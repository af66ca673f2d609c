"""The training loop. Samples, dropout and the learning rate are functions of seed and step, so resuming is exact."""

import io
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mvp.objectives.base import Objective
from mvp.requests import CLIP_FRAMES, Sample, View
from pipelines.config.training import ComputeSettings, TrainingSettings
from pipelines.errors import StageError
from pipelines.models.devices import autocast, half_precision, loader_workers
from pipelines.models.feeds import Feed, to_device
from pipelines.progress import Progress
from pipelines.store.files import replacing
from pipelines.training.curves import Curves
from pipelines.training.memory import step_fits
from pipelines.training.ranks import Ranks
from pipelines.training.signals import deferred_signals
from pipelines.training.waiting import DataWait

STATE = "state.pt"
CURVE_POINTS = 100  # the least number of points in a training curve, unless there are fewer steps
MOST_STEPS_PER_POINT = 50

log = logging.getLogger(__name__)


def learning_rate(settings: TrainingSettings, step: int, steps: int) -> float:
    """Linear warm-up, then a cosine to zero. Steps count from 0."""
    warmup = round(settings.warmup_share * steps)
    share = (step + 1) / warmup if step < warmup else (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    return settings.learning_rate * share


def stacked_targets(samples: list[Sample], device: torch.device) -> dict[str, Tensor]:
    return {name: to_device(np.stack([one.targets[name] for one in samples]), device) for name in samples[0].targets}


@dataclass
class Trainer:
    objective: Objective
    feed: Feed
    videos: int
    settings: TrainingSettings
    compute: ComputeSettings
    seed: int
    folder: Path  # for the resumable state and TensorBoard
    device: torch.device
    ranks: Ranks

    def __post_init__(self) -> None:
        self.part_size = self.settings.part_size(self.ranks.count)
        views = [view for sample in self._draw(0, 0) for view in sample.views]
        self.clips_per_step = sum(len(view.frames) for view in views) * self.settings.accumulate // CLIP_FRAMES
        self.steps = self.settings.count_steps(self.clips_per_step, self.videos)
        self.step = 0
        self.points: list[dict[str, float]] = []
        self.model = self._wrapped_model(len(views) // self.ranks.count)
        self.weights = [weight for weight in self.objective.parameters() if weight.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in self.weights if weight.ndim > 1]},
            {"params": [weight for weight in self.weights if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=self.settings.weight_decay, fused=True)
        self.scaler = torch.GradScaler(self.device.type, enabled=half_precision(self.device) == torch.float16)
        self.data_wait = DataWait(self.device)

    def resume(self, latest_step: int) -> None:
        """Continue from the saved state, unless it is past `latest_step`."""
        if (self.folder / STATE).exists():
            state = torch.load(self.folder / STATE, map_location="cpu", weights_only=True)
            if state["step"] <= latest_step:
                self.objective.load_state_dict(state["objective"])
                self.optimiser.load_state_dict(state["optimiser"])
                if state.get("scaler"):
                    self.scaler.load_state_dict(state["scaler"])
                self.step, self.points = state["step"], state["points"]
                log.info("Resuming at step %d of %d", self.step, self.steps)

    def train(self, title: str, stops: set[int], publish: Callable[[int], None]) -> None:
        """Train up to the last of `stops`, and have the leading rank publish at each of them."""
        last = max(stops)
        steps_per_point = min(max(self.steps // CURVE_POINTS, 1), MOST_STEPS_PER_POINT)
        progress = Progress(title, last, "steps", done=self.step)
        saved_at = time.monotonic()
        finite = torch.ones((), dtype=torch.bool, device=self.device)
        self.objective.train()
        if self.ranks.leads:
            log.info("%s: %s", title, self._hardware())
        with (
            deferred_signals() as signals,
            closing(Curves(self.folder / "tensorboard" if self.ranks.leads else None, self.points)) as curves,
            closing(self._batches(last)) as batches,
        ):
            while self.step < last:
                finite &= self._take_step(batches, curves)
                stop, save = self.ranks.any(bool(signals), time.monotonic() - saved_at >= self.compute.save_every_sec)
                if stop or save or self.step in stops or self.step % steps_per_point == 0:
                    if not self._is_sound(finite):  # gradients are averaged over ranks, so all of them see this
                        raise StageError(
                            f"The loss or its gradient stopped being finite by step {self.step}. The last good "
                            "checkpoint is kept. Try a lower learning_rate."
                        )
                    curves.close_point(self.step, self.optimiser.param_groups[0]["lr"])
                    self.data_wait.update()
                if self.ranks.leads:
                    if self.step in stops:
                        self._warn(curves)
                        publish(self.step)
                    if self.step < self.steps and (stop or save or self.step in stops):
                        self._save()
                        saved_at = time.monotonic()
                    progress.advance(note=self._status())
                if stop:
                    self.ranks.wait()  # the launcher ends the other ranks as soon as one exits
                    raise StageError(f"Stopped at step {self.step}, which is saved. The same command resumes there.")
                if save:
                    saved_at = time.monotonic()

    def _is_sound(self, finite: Tensor) -> bool:
        """In float16 a step that overflows is skipped, and the scale halved. Only a lasting overflow is a fault."""
        return self.scaler.get_scale() >= 1 if self.scaler.is_enabled() else bool(finite)

    def _status(self) -> str:
        if not self.points:
            return ""
        remedy = self.data_wait.remedy and f". {self.data_wait.remedy}"
        return f", loss {self.points[-1]['loss']:.3f}, {self.data_wait.share:.0%} waiting for data{remedy}"

    def _wrapped_model(self, views: int) -> Any:
        encoder, recompute = self.objective.backbone.encoder, self.compute.checkpoint_activations
        if self.ranks.count > 1 and self.device.type == "cuda":  # per-rank statistics would reveal the positives
            nn.SyncBatchNorm.convert_sync_batchnorm(self.objective, self.ranks.tensor_group)
        self.objective.to(self.device)
        if recompute is None and self.device.type == "cuda" and not encoder.frozen:
            # All ranks or none, since a recomputed SyncBatchNorm talks to the others.
            (recompute,) = self.ranks.any(not step_fits(encoder, views, self.device))
        encoder.checkpoint_activations = bool(recompute)
        if self.compute.compile:
            encoder.compile()
        if self.ranks.count == 1:
            return self.objective
        return nn.parallel.DistributedDataParallel(self.objective, process_group=self.ranks.tensor_group)

    def _hardware(self) -> str:
        on_gpu, recomputes = self.device.type == "cuda", self.objective.backbone.encoder.checkpoint_activations
        where = f"{self.ranks.count} x {torch.cuda.get_device_name(self.device)}" if on_gpu else "the CPU"
        return f"{self.steps} steps on {where}" + (", with activation checkpointing" if recomputes else "")

    def _draw(self, step: int, part: int) -> list[Sample]:
        return self.objective.sample(np.random.default_rng([self.seed, step, part]), self.part_size)

    def _own_samples(self, first: int, last: int) -> Iterator[list[Sample]]:
        """This rank's slice of each batch. The ranks take turns to draw a batch and deal it out, so none draws all."""
        count, share = self.ranks.count, self.part_size // self.ranks.count
        parts = ((step, part) for step in range(first, last) for part in range(self.settings.accumulate))
        while turns := list(islice(parts, count)):
            drawn = self._draw(*turns[self.ranks.rank]) if self.ranks.rank < len(turns) else []
            hands = [drawn[start : start + share] for start in range(0, len(drawn), share)]
            yield from [self.ranks.dealt_by(dealer, hands) for dealer in range(len(turns))]

    def _batches(self, last: int) -> Generator[tuple[Tensor, dict[str, Tensor]]]:
        share = self.part_size // self.ranks.count
        taken: deque[list[Sample]] = deque()

        def requests(first: int) -> Iterator[list[View]]:
            for samples in self._own_samples(first, last):
                taken.append(samples)
                yield [view for sample in samples for view in sample.views]

        workers = loader_workers(self.compute, self.device, self.ranks.local_count)
        with closing(self.feed(requests(self.step), self.objective.backbone.encoder, self.device, workers)) as inputs:
            for clips in inputs:
                yield clips.unflatten(0, (share, -1)), stacked_targets(taken.popleft(), self.device)

    def _take_step(self, batches: Iterator[tuple[Tensor, dict[str, Tensor]]], curves: Curves) -> Tensor:
        """Returns whether the gradient was finite, still on the device."""
        step_seed = int(np.random.SeedSequence([self.seed, self.step, self.ranks.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(step_seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(step_seed)
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(self.settings, self.step, self.steps)
        for part in range(self.settings.accumulate):
            with self.data_wait.measuring():
                clips, targets = next(batches)
            more_follow = self.ranks.count > 1 and part < self.settings.accumulate - 1
            with self.model.no_sync() if more_follow else nullcontext():
                with autocast(self.device):
                    outcome = self.model(clips, targets)
                self.scaler.scale(outcome.loss / self.settings.accumulate).backward()
            curves.add({"loss": outcome.loss.detach(), **outcome.metrics})
        self.scaler.unscale_(self.optimiser)
        norm = nn.utils.clip_grad_norm_(self.weights, self.settings.clip_norm)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        self.step += 1
        self.objective.after_step(self.step / self.steps)
        return norm.isfinite()

    def _warn(self, curves: Curves) -> None:
        if self.step >= self.steps / 2 and (warning := self.objective.warning(curves.recent(5))):
            log.warning(warning)

    def _save(self) -> None:
        state = {"objective": self.objective.state_dict(), "optimiser": self.optimiser.state_dict()}
        buffer = io.BytesIO()  # torch's own writer turns a full disk into a RuntimeError that does not say so
        torch.save(state | {"scaler": self.scaler.state_dict(), "step": self.step, "points": self.points}, buffer)
        for stale in self.folder.glob(".*.draft"):
            stale.unlink()
        with replacing(self.folder / STATE) as draft:
            draft.write_bytes(buffer.getvalue())
