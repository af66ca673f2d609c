"""Planning and the start of training at Ego4D's size, and at a tenth of it.

One real video is sharded. The other videos are small files of their own, whose shards are hard links to the real ones.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

from benchmarks.footage import footage
from benchmarks.harness import Row
from data_specs.schemas import VIDEOS
from mvp.requests import CLIP_FRAMES, Crop, View
from pipelines.api import run
from pipelines.loading.batches import load_batches
from pipelines.loading.reader import ClipReader
from pipelines.sources import Source, file_checksum
from pipelines.stages.shards import shards_job
from pipelines.store import MANIFEST, Store
from pipelines.video.settings import ShardSettings
from pipelines.video.sharding import Order
from tests.layouts import ego4d_video, steady_actions, write_ego4d

EGO4D_VIDEOS = 9650
SECONDS = 1370  # 1,712 clips a video, and 16.5 million in all
LOADER_WORKERS = 4


def rows(data: Path, quick: bool) -> Iterator[Row]:
    count = EGO4D_VIDEOS // (20 if quick else 1)
    tenth, full = _measure(data, count // 10), _measure(data, count)
    targets = ("10 s", "10 s", "500 MB")
    for (work, unit), target in zip(full, targets, strict=True):
        small = tenth[work, unit]
        yield Row(f"{work}, {count:,} videos", "ten times a tenth of them", full[work, unit], 10 * small, unit, target)


def _measure(data: Path, count: int) -> dict[tuple[str, str], float]:
    with tempfile.TemporaryDirectory() as scratch:
        root, workspace = Path(scratch, "ego4d"), Path(scratch, "workspace")
        video_ids = _fabricate(data, root, Store(workspace), count)
        words = ["ego4d", f"data.root={root}", "tasks=order_agnostic", "encoder.name=conv", "pretrain.steps=1"]
        index = Path(run(*words, workspace=workspace, until="shards").shards["index"])

        def seconds(*command: str) -> float:
            started = time.perf_counter()
            arguments = [sys.executable, "-m", "flows", *command, *words, "--workspace", str(workspace)]
            subprocess.run(arguments, check=True, capture_output=True)
            return time.perf_counter() - started

        return {
            ("`mvp plan` with the shards cached", "s"): seconds("plan"),
            ("`mvp pretrain` from launch to its first step's checkpoint", "s"): seconds("pretrain", "--no-prefect"),
            (f"The largest of {LOADER_WORKERS} loader workers", "MB"): _worker_megabytes(index, video_ids),
        }


def _fabricate(data: Path, root: Path, store: Store, count: int) -> list[str]:
    actions = steady_actions(50, every=6)  # on a fifth of the videos, for about as many actions as Ego4D has
    splits = ["train", "train", "val", *[None] * 12]
    videos = [ego4d_video(f"v{n:05}", splits[n % len(splits)], actions, seconds=SECONDS) for n in range(count)]
    write_ego4d(root, videos, lambda path, _: path.write_text(path.name))
    table = pa.Table.from_pylist([{"video_id": "real", "path": str(footage(data, "48p30 H.264", SECONDS))}], VIDEOS)
    real = shards_job(store, table, ShardSettings()).run()[0].videos["real"].path
    manifest = json.loads((real / MANIFEST).read_bytes())
    for path in root.glob("v2/full_scale/*.mp4"):
        order = Order(store, ShardSettings(), path.stem, Source.glance(store, path), None, False)
        spec = order.spec(file_checksum(store, path))
        folder = store.path(spec.name)
        folder.mkdir()
        for name in manifest["files"]:
            os.link(real / name, folder / name)
        (folder / MANIFEST).write_text(json.dumps(manifest | {"settings": spec.settings, "inputs": spec.inputs}))
    return [video.uid for video in videos]


def _worker_megabytes(index: Path, video_ids: list[str]) -> float:
    """After enough draws to fill every cache of the index."""
    rng, others = np.random.default_rng(0), set(psutil.Process().children())
    places = rng.integers([len(video_ids), 1700], size=(len(video_ids) // 100 + 1, 400, 2))
    crop = Crop(0, 0, 48, 48)
    batches = ([View(video, clip * CLIP_FRAMES + np.arange(8), crop) for video, clip in batch] for batch in places)
    peak = 0
    with closing(load_batches(ClipReader(index, video_ids), batches, 48, LOADER_WORKERS)) as loaded:
        for _ in loaded:
            peak = max(peak, *(child.memory_info().rss for child in set(psutil.Process().children()) - others))
    return peak / 1e6
