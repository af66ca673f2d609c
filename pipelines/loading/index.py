"""The clip index: a Parquet file with a row group for each video, so that a reader loads only what it needs."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_specs.errors import DataError
from data_specs.schemas import CLIPS

CACHED_VIDEOS = 4096  # at Ego4D's 1,700 clips a video, 84 MB


def write_index(path: Path, videos: Iterable[tuple[str, Sequence[str], np.ndarray]]) -> None:
    """Each video comes with its id, its shards, and for each clip the shard's number, the offset and the size."""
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
            writer.write_table(pa.table(columns, schema=CLIPS), row_group_size=count)


class ClipIndex:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = pq.ParquetFile(path, read_dictionary=["shard"], pre_buffer=False)
        metadata = self.file.metadata
        self.groups = {metadata.row_group(n).column(0).statistics.min: n for n in range(metadata.num_row_groups)}
        self.places = lru_cache(CACHED_VIDEOS)(self._read_places)

    def locate(self, video_id: str, clip: int) -> tuple[Path, int, int]:
        """The shard of a clip, with its offset and size."""
        shards, places = self.places(video_id)
        if not 0 <= clip < len(places):
            raise IndexError(f"{video_id} has {len(places)} clips, and clip {clip} was asked for")
        shard, offset, size = places[clip].tolist()
        return shards[shard], offset, size

    def _read_places(self, video_id: str) -> tuple[list[Path], np.ndarray]:
        if video_id not in self.groups:
            raise DataError(f"{self.path} lists no clips of {video_id}. Run the shards stage on that video.")
        rows = self.file.read_row_group(self.groups[video_id], ["shard", "offset", "size"], use_threads=False)
        shard = rows["shard"].combine_chunks()
        places = np.stack([shard.indices.to_numpy(), rows["offset"].to_numpy(), rows["size"].to_numpy()], axis=1)
        return [self.path.parent / name for name in shard.dictionary.to_pylist()], places.astype(np.uint32)
