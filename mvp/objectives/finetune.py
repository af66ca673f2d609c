"""End-to-end fine-tuning: the backbone and a task's head learn together, starting from the fitted probe.

Starting there rather than from a new head is our choice: a random head's first gradients distort good features.
"""

import numpy as np
import torch
from torch import Tensor

from mvp.backbone import Backbone
from mvp.config import Settings, SettingsError
from mvp.crops import resized_crop, scale_jitter_crop
from mvp.objectives.base import Objective, Step, check_batch
from mvp.requests import CLIP_FRAMES, Corpus, Sample, View
from mvp.tasks.base import State, Task
from mvp.tasks.recognition import Recognition

CROP_AREA, CROP_ASPECT = (0.2, 1.0), (3 / 4, 4 / 3)  # for recognition, as in time-equivariant pretraining


class FineTune(Objective):
    """`View.video` is a row of the task's `labels.video_ids`, as are the rows of `sizes`."""

    Options = Settings
    uses_labels = True

    def __init__(
        self,
        backbone: Backbone,
        task: Task,
        sizes: np.ndarray,
        may_flip: bool,
        text_vectors: np.ndarray | None,
        state: State,
    ) -> None:
        if not task.can_finetune:
            raise SettingsError(f"The task {task.name} has no head to train. Leave it out of the fine-tuned tasks.")
        corpus = Corpus(sizes, np.empty((0, 3), int), np.empty((0, 5), int), may_flip=may_flip)
        super().__init__(backbone, Settings(), corpus)
        self.task, self.fitted, self.head = task, state, task.head(state)
        self.examples = task.examples("train")[task.examples("train").visible]
        self.targets = task.view_targets(self.examples, text_vectors)

    def sample(self, rng: np.random.Generator, count: int) -> list[Sample]:
        check_batch(count, least=1, reason="it is empty")
        examples, views = self.examples, len(self.examples.crops)
        rows = rng.choice(len(examples), count, replace=count > len(examples))
        return [
            Sample(
                self.views(rng, row, view), {name: target[row * views + view] for name, target in self.targets.items()}
            )
            for row, view in zip(rows, rng.integers(views, size=count), strict=True)
        ]

    def views(self, rng: np.random.Generator, row: int, view: int) -> list[View]:
        """A forecast keeps to the frames that its protocol allows. Recognition may look anywhere in the video."""
        labels, video, may_flip = self.task.labels, int(self.examples.video[row]), self.corpus.may_flip
        width, height = self.corpus.sizes[video].tolist()
        offsets = np.arange(self.frames) * self.examples.frame_stride
        if not isinstance(self.task, Recognition):
            crop = scale_jitter_crop(rng, (width, height), may_flip)
            return [View(video, first + offsets, crop) for first in self.examples.first_frames[row, view]]
        crop = resized_crop(rng, (width, height), may_flip, CROP_AREA, CROP_ASPECT)
        for _ in range(10):
            first = rng.integers(self.task.latest_starts(np.array(video)) + 1)
            if not labels.is_redacted(np.array(video), first / labels.fps, (first + offsets[-1] + 1) / labels.fps):
                break
        else:
            first = self.examples.first_frames[row, view, 0]
        return [View(video, np.minimum(first + offsets, labels.clips[video] * CLIP_FRAMES - 1), crop)]

    def forward(self, clips: Tensor, targets: dict[str, Tensor]) -> Step:
        features = self.backbone.pool(self.backbone.encode(clips))
        with torch.autocast(features.device.type, enabled=False):
            return Step(self.head.loss(features.float(), targets), {})

    def probe_state(self) -> State:
        """For `Task.evaluate`, with features of the fine-tuned backbone. The candidate rule stays as it was tuned."""
        return self.fitted | self.head.state()
