"""The clip index: a Parquet file whose row groups hold whole videos, so that a reader loads only what it needs."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_specs.errors import DataError
from data_specs.schemas import CLIPS

CACHED_VIDEOS = 4096  # at Ego4D's 1,700 clips a video, 84 MB
GROUP_CLIPS = 500  # short videos share a row group, since each costs every reader 5 KB


def write_index(path: Path, videos: Iterable[tuple[str, Sequence[str], np.ndarray]]) -> None:
    """Videos come in order of id, with their shards, and for each clip the shard's number, the offset and the size."""
    group: list[pa.Table] = []
    with pq.ParquetWriter(
        path,
        CLIPS,
        use_dictionary=["video_id", "shard"],
        column_encoding=dict.fromkeys(["clip_index", "offset", "size"], "DELTA_BINARY_PACKED"),
        write_statistics=["video_id"],
    ) as writer:
        for video_id, shards, places in videos:
            count = len(places)
            shard = pa.array(shards).take(places[:, 0])
            columns = [pa.repeat(video_id, count), np.arange(count), shard, places[:, 1], places[:, 2]]
            group.append(pa.table(columns, schema=CLIPS))
            if sum(map(len, group)) >= GROUP_CLIPS:
                _write_group(writer, group)
        _write_group(writer, group)


def _write_group(writer: pq.ParquetWriter, group: list[pa.Table]) -> None:
    if group:
        writer.write_table(pa.concat_tables(group), row_group_size=sum(map(len, group)))
        group.clear()


class ClipIndex:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = pq.ParquetFile(path, read_dictionary=["video_id", "shard"], pre_buffer=False)
        metadata = self.file.metadata
        self.first_ids = [metadata.row_group(n).column(0).statistics.min for n in range(metadata.num_row_groups)]
        self.places = lru_cache(CACHED_VIDEOS)(self._read_places)

    def locate(self, video_id: str, clip: int) -> tuple[Path, int, int]:
        """The shard of a clip, with its offset and size."""
        shards, places = self.places(video_id)
        if not 0 <= clip < len(places):
            raise IndexError(f"{video_id} has {len(places)} clips, and clip {clip} was asked for")
        shard, offset, size = places[clip].tolist()
        return shards[shard], offset, size

    def _read_places(self, video_id: str) -> tuple[list[Path], np.ndarray]:
        group = max(bisect_right(self.first_ids, video_id) - 1, 0)
        rows = self.file.read_row_group(group, ["video_id", "shard", "offset", "size"], use_threads=False)
        video, shard = rows["video_id"].combine_chunks(), rows["shard"].combine_chunks()
        video_ids, names = video.dictionary.to_pylist(), shard.dictionary.to_pylist()
        if video_id not in video_ids:
            raise DataError(f"{self.path} lists no clips of {video_id}. Run the shards stage on that video.")
        own = video.indices.to_numpy() == video_ids.index(video_id)
        used, numbers = np.unique(shard.indices.to_numpy()[own], return_inverse=True)
        places = np.stack([numbers, rows["offset"].to_numpy()[own], rows["size"].to_numpy()[own]], axis=1)
        return [self.path.parent / names[number] for number in used], places.astype(np.uint32)
