"""Keeping evaluation footage out of training. Two videos are the same footage if they share a parent or their bytes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pipelines.stages.catalog import Dataset
from pipelines.stages.shards import Shards

TRAINED_ON = "videos.json"  # in a checkpoint


class Footage(NamedTuple):
    video_id: str
    parent_id: str
    source: str | None  # checksum of the file; None if it is missing or unusable


@dataclass(frozen=True)
class Sharded:
    dataset: Dataset
    shards: Shards

    def footage(self, *splits: str) -> list[Footage]:
        stored = self.shards.videos
        rows = self.dataset.catalog.videos.select(["video_id", "parent_id", "split"]).to_pydict().values()
        return [
            Footage(video_id, parent_id, stored[video_id].source if video_id in stored else None)
            for video_id, parent_id, split in zip(*rows, strict=True)
            if split in splits
        ]


def overlapping(videos: Iterable[Footage], others: Iterable[Footage]) -> list[str]:
    """The ids of the `videos` whose footage is also among `others`."""
    marks = {mark for other in others for mark in (other.parent_id, other.source) if mark}
    return [video.video_id for video in videos if video.parent_id in marks or video.source in marks]


def evaluated_elsewhere(data: Sharded, others: Iterable[Sharded] = ()) -> list[str]:
    """The training videos of `data` whose footage is in its own evaluation splits, or in those of the others."""
    evaluated = [video for dataset in (data, *others) for video in dataset.footage("val", "test")]
    return overlapping(data.footage("train"), evaluated)
