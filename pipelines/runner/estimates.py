"""What each stage after the shards costs, from the lengths of the videos and the count of examples.

Sizes follow from the formats. Times are rough: the encoder is timed on one core of this machine, and the rest are
round figures. `python -m benchmarks plan` sets them beside real runs.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mvp.objectives import OBJECTIVES
from mvp.requests import CLIP_FRAMES
from mvp.tasks import Examples, Task
from pipelines.config.training import TrainingSettings
from pipelines.cores import usable_cores
from pipelines.datasets.evaluation_sets import EvaluationSet
from pipelines.datasets.types import Sharded, StoredVideo
from pipelines.models.devices import card_count
from pipelines.models.feature_plans import VALUE_BYTES, pooled_examples
from pipelines.models.packs import PACK_ROWS
from pipelines.models.sizes import ModelSize, measure_aggregator, measure_model
from pipelines.models.windows import Windows
from pipelines.stages.embeddings import row_bytes
from pipelines.stages.overlap import CLIP_BYTES, decoding_seconds
from pipelines.stages.pretrain import published_shares
from pipelines.store.context import Context
from pipelines.store.lookups import Cost
from pipelines.training.dry_run import views_of_a_sample

ARTIFACT = Cost(1500, 3, 0.01)  # a folder, its manifest and one file
PLACE_BYTES = 180  # in a pack's manifest, for each video
LISTED_BYTES = 150  # for each video in a checkpoint's list
CORES_TO_A_CARD = 500
BACKWARD = 3  # a step of training, in forward passes
CORE_FLOPS = 4e10
STEP_SEC = 0.01
PROBE_SEC, PROBE_VALUE_SEC = 0.2, 4e-6  # for each task, and for each value of its features
TEXT_WIDTH = 450  # about that of a text model, and of the space in which summaries are matched
TEMPLATES_BYTES = 650_000  # the training sequences from which candidates are chosen
SEQUENCE_BYTES, SEQUENCE_VALUE_BYTES, SEQUENCE_OUTPUT_BYTES = 1_500_000, 3840, 2000  # the networks of one probe
SEQUENCE_VALUES = 700  # the most values of an embedding that the sequence head keeps
SEQUENCE_SEC, MOST_SEQUENCE_SEC = 1.0, 600
SCORING_SEC, SCORED_EXAMPLE_SEC = 0.02, 2e-4
METRIC_BYTES = 8000  # mostly its resampled values
SCORED_EXAMPLE_BYTES, CANDIDATE_BYTES = 250, 150  # keys and scores; all candidates and the truth of one step


@dataclass
class Estimator:
    context: Context
    files_width: int | None = None  # of embeddings that come as files
    _counted: set[tuple[str, str]] = field(default_factory=set)

    def overlap(self, datasets: list[Sharded]) -> Cost:
        videos = self._uncounted("overlap", (video for data in datasets for video in data.shards.videos.values()))
        seconds = sum(map(decoding_seconds, videos)) / usable_cores()
        return ARTIFACT + _packed([video.clips for video in videos], CLIP_BYTES) + Cost(seconds=seconds)

    def frozen_embeddings(self, data: Sharded, encoder: str) -> Cost:
        """`encoder` tells the pretrained one from the control's."""
        recipe = self.context.recipe
        clip_bytes = row_bytes(self.model.map_shape, recipe.encoder.grid)
        labelled = data.dataset.labelled_ids(summaries=True)
        room, videos = recipe.pretrain.cache_gb * 1e9 / clip_bytes, []
        for video_id, video in data.shards.videos.items():
            room -= video.clips
            videos += [video] * (video_id in labelled or room >= 0)
        clips = [video.clips for video in self._uncounted(encoder, videos)]
        return _packed(clips, clip_bytes) + self._encoding(data, sum(clips))

    def stored_encoder(self) -> Cost:
        return ARTIFACT + Cost(self.model.encoder_bytes, 1, 1)

    def pretrain(self, data: Sharded) -> Cost:
        recipe, videos = self.context.recipe, len(data.footage("train"))
        checkpoints = (self.checkpoint() + Cost(videos * LISTED_BYTES, 1)) * len(published_shares(recipe))
        if not self.context.pretrains:
            return checkpoints
        return checkpoints + self._training(recipe.pretrain, data, videos, views_of_a_sample(recipe))

    def finetune(self, evaluation_set: EvaluationSet, task: str) -> Cost:
        if task not in evaluation_set.tasks:
            return Cost()
        examples, recipe = evaluation_set.tasks[task].examples("train"), self.context.recipe
        views = [recipe.encoder.clip_frames] * examples.first_frames.shape[2]
        videos = len(set(examples.video.tolist()))
        return self.checkpoint() + self._training(recipe.finetune, evaluation_set.data, videos, views)

    def checkpoint(self) -> Cost:
        encoder = 0 if self.context.recipe.encoder.frozen else self.model.encoder_bytes
        return ARTIFACT + Cost(encoder + self.model.aggregator_bytes, 2, 0.1)

    def features(self, evaluation_set: EvaluationSet, examples: list[Examples] | None = None) -> Cost:
        """Of the pooled windows. Unless the encoder is frozen, their clips go through it first."""
        frozen, stored = self.context.recipe.encoder.frozen, evaluation_set.data.shards.videos
        inputs, vectors, tokens = 0, [], 0
        for video, own in Windows(examples or pooled_examples(evaluation_set)).videos.items():
            count = min(len(own.inputs), stored[evaluation_set.video_ids[video]].clips) if frozen else len(own.inputs)
            windows = len(own.members) * bool(self.model.aggregator_bytes)
            inputs, tokens = inputs + count, tokens + windows * own.members.shape[1]
            vectors.append(count + windows)
        cost = _packed(vectors, self.model.width * VALUE_BYTES) + Cost(seconds=self._aggregating(tokens) / self._cores)
        return cost if frozen else cost + self._encoding(evaluation_set.data, inputs)

    def trained_rows(self, evaluation_set: EvaluationSet) -> Cost:
        """Embeddings from a trained encoder, which only a head that reads them needs."""
        tasks = [task for task, head in evaluation_set.heads.items() if head.reads_embeddings]
        videos = {video for task in tasks for own in evaluation_set.examples(task).values() for video in own.video}
        clips = [evaluation_set.data.shards.videos[evaluation_set.video_ids[video]].clips for video in videos]
        clip_bytes = row_bytes(self.model.map_shape, self.context.recipe.encoder.grid)
        return _packed(clips, clip_bytes) + self._encoding(evaluation_set.data, sum(clips))

    def probes(self, evaluation_set: EvaluationSet) -> Cost:
        cost, width = _sequence_fitting(evaluation_set), self.model.width
        for name, task in evaluation_set.tasks.items():
            examples, outputs = task.examples("train"), _outputs(evaluation_set, task)
            cost += ARTIFACT + Cost(TEMPLATES_BYTES * task.ordered)
            if evaluation_set.heads[name].reads_embeddings:
                values = row_bytes(self.model.map_shape, self.context.recipe.encoder.grid) / 2
                cost += Cost(SEQUENCE_BYTES + SEQUENCE_VALUE_BYTES * min(values, SEQUENCE_VALUES))
                cost += Cost(outputs * SEQUENCE_OUTPUT_BYTES)
            else:  # the pooling that is chosen has from one to four times the width
                weights = TEXT_WIDTH * (TEXT_WIDTH + 2 * width) if task.needs_texts else outputs * 2 * width
                cost += Cost(weights * VALUE_BYTES, 0, PROBE_SEC + len(examples) * width * PROBE_VALUE_SEC)
        return cost

    def evaluations(self, evaluation_set: EvaluationSet, *, of_model: bool = True) -> Cost:
        """Otherwise of the controls that see no video, whose predictions repeat and are compressed."""
        cost = Cost() if of_model else _sequence_fitting(evaluation_set)
        classes = sum(map(len, evaluation_set.class_names.values()))
        for task in evaluation_set.tasks.values():
            examples = len(task.examples("val"))
            example_bytes = SCORED_EXAMPLE_BYTES + classes * VALUE_BYTES + _steps(task) * CANDIDATE_BYTES
            size = len(task.metrics) * METRIC_BYTES + examples * example_bytes * (1 if of_model else 0.05)
            cost += ARTIFACT + Cost(size, 1, SCORING_SEC + examples * SCORED_EXAMPLE_SEC * (1 + 4 * task.ordered))
        return cost

    @cached_property
    def model(self) -> ModelSize:
        method = self.context.recipe.pretrain.method
        aggregator = OBJECTIVES[method].aggregator if self.context.pretrains else "mean"
        if self.files_width:
            return measure_aggregator(self.files_width, aggregator)
        return measure_model(self.context, aggregator)

    @cached_property
    def _cores(self) -> int:
        """The machine's speed at running a model, in cores."""
        return card_count(self.context.recipe.compute) * CORES_TO_A_CARD or usable_cores()

    def _training(self, settings: TrainingSettings, data: Sharded, videos: int, view_frames: list[int]) -> Cost:
        inputs = len(view_frames) * settings.batch_size
        steps = settings.count_steps(sum(view_frames) * settings.batch_size // CLIP_FRAMES, videos)
        step_sec = STEP_SEC + BACKWARD * self._aggregating(inputs) / self._cores
        if not self.context.recipe.encoder.frozen:
            step_sec += self._encoding(data, inputs, BACKWARD).seconds
        return Cost(files=3, seconds=steps * step_sec)

    def _encoding(self, data: Sharded, inputs: int, passes: int = 1) -> Cost:
        """With a GPU, the cores decode while it encodes."""
        if not (video := next(iter(data.shards.videos.values()), None)):
            return Cost()
        decoding = inputs * decoding_seconds(video) / video.clips / usable_cores()
        encoding = inputs * passes * self.model.input_sec / self._cores
        return Cost(seconds=max(decoding, encoding) if self._cores > usable_cores() else decoding + encoding)

    def _aggregating(self, inputs: int) -> float:
        """Seconds on one core: two operations for each weight and token."""
        tokens = 1 if self.context.recipe.encoder.frozen else math.prod(self.model.map_shape[:-1])
        return inputs * tokens * 2 * (self.model.aggregator_bytes / VALUE_BYTES) / CORE_FLOPS

    def _uncounted(self, work: str, videos: Iterable[StoredVideo]) -> list[StoredVideo]:
        """The folds of a dataset share their videos."""
        new = [video for video in videos if (work, video.content) not in self._counted]
        self._counted.update((work, video.content) for video in new)
        return new


def _packed(rows: list[int], row_bytes: int) -> Cost:
    """`rows` has a count for each video."""
    packs = math.ceil(sum(min(count, PACK_ROWS) for count in rows) / PACK_ROWS)
    return ARTIFACT * packs + Cost(sum(rows) * row_bytes + len(rows) * PLACE_BYTES)


def _steps(task: Task[Any]) -> int:
    """Of the sequences that it forecasts, if it does."""
    return task.protocol.horizon * task.ordered


def _outputs(evaluation_set: EvaluationSet, task: Task[Any]) -> int:
    return sum(map(len, evaluation_set.class_names.values())) * max(_steps(task), 1)


def _sequence_fitting(evaluation_set: EvaluationSet) -> Cost:
    """A head that reads embeddings is fitted once for all its tasks."""
    tasks = [task for name, task in evaluation_set.tasks.items() if evaluation_set.heads[name].reads_embeddings]
    examples = max((len(task.examples("train")) for task in tasks), default=0)
    return Cost(seconds=min(SEQUENCE_SEC * math.sqrt(examples), MOST_SEQUENCE_SEC))
