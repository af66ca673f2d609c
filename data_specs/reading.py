"""What a reader is given, and the rows from which it builds its tables."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from data_specs import schemas
from data_specs.settings import DataSettings

Parse = Callable[[Path], pa.Table]
Remember = Callable[[Path, Parse], pa.Table]


def call_directly(path: Path, parse: Parse) -> pa.Table:
    return parse(path)


@dataclass(frozen=True)
class Reading:
    settings: DataSettings
    fold: int
    need_videos: bool
    summaries: bool
    remember: Remember


class Video(NamedTuple):
    """A row of `schemas.VIDEOS`."""

    video_id: str
    path: str | None
    split: str
    parent_id: str
    group: str | None = None
    duration_sec: float | None = None
    class_id: int | None = None
    crop: Sequence[float] | None = None
    redacted: Sequence[tuple[float, float]] = ()


class Action(NamedTuple):
    start_sec: float
    end_sec: float
    verb: int | None
    noun: int | None


def table(rows: Iterable[Sequence[object]], schema: pa.Schema) -> pa.Table:
    """A table from rows that hold their values in the schema's order."""
    columns = list(zip(*rows, strict=True))
    return pa.table(dict(zip(schema.names, columns, strict=True)), schema) if columns else schema.empty_table()


def video_table(videos: Iterable[Video]) -> pa.Table:
    return table(videos, schemas.VIDEOS).sort_by("video_id")


def segment_table(actions: dict[str, list[Action]], splits: dict[str, str]) -> pa.Table:
    """One sequence per video, ordered by start, then end, then as given."""
    rows = (
        (video_id, video_id, index, splits[video_id], *action, None, None)
        for video_id in sorted(actions)
        for index, action in enumerate(sorted(actions[video_id], key=lambda action: action[:2]))
    )
    return table(rows, schemas.SEGMENTS)


def class_table(kind: str, names: Sequence[str], frequent: Collection[int] | None = None) -> pa.Table:
    rows = ((kind, index, name, None if frequent is None else index in frequent) for index, name in enumerate(names))
    return table(rows, schemas.CLASSES)


def some(names: Iterable[str]) -> str:
    """The first few names, for a message."""
    ordered = sorted(names)
    return ", ".join(ordered[:3]) + (f" and {len(ordered) - 3:,} more" if len(ordered) > 3 else "")
