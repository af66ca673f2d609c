"""Runs the code in MVP_TEST_CODE as a user would, in other processes, and reads what it leaves behind.

A command that fails unexpectedly raises RuntimeError, so an AssertionError always means a broken promise.
"""

import html
import json
import os
import re
import subprocess
import sys
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from tests.layouts import write_csv
from tests.videos import write_video

CODE = Path(os.environ.get("MVP_TEST_CODE") or Path(__file__).parents[2]).resolve()
STAGE_COMMANDS = ("run", "shards", "pretrain", "reevaluate")
FPS = 10

# The import hook of an editable install would lend the checkout's modules to code that lacks them.
OWN_CODE_ONLY = """
import sys
sys.meta_path[:] = [finder for finder in sys.meta_path if not finder.__module__.startswith("__editable__")]
sys.path[:] = [entry for entry in sys.path if not entry.startswith("__editable__")]
"""

TINY = """
data: {kind: folder, root: videos}
tasks: [order_agnostic]
shards: {workers: 1}
encoder: {name: conv, size: 16, width: 16}
pretrain: {steps: 2, batch_size: 4, checkpoints: 1}
protocol: {observed: 2, horizon: 2, agnostic_horizon: 2}
probe: {epochs: 2, futures: 20, tuning_windows: 20}
"""


@dataclass(frozen=True)
class Reply:
    status: int
    data: dict
    log: str

    @property
    def notes(self):
        return "\n".join(self.data.get("notes", []))

    @property
    def built(self):
        return {stage["name"] for stage in self.data.get("stages", []) if stage["status"] == "built"}

    @property
    def checkpoint(self):
        return next(Path(stage["path"]) for stage in self.data["stages"] if stage["name"] == "pretrain")

    @property
    def trained_on(self):
        return {video["video_id"] for video in json.loads((self.checkpoint / "videos.json").read_text())}

    @property
    def catalog(self):
        (path,) = (stage["path"] for stage in self.data["stages"] if stage["name"] == "catalog")
        return {row["video_id"]: row for row in pq.read_table(Path(path, "videos.parquet")).to_pylist()}

    @property
    def splits(self):
        return {video_id: row["split"] for video_id, row in self.catalog.items()}

    @property
    def page(self):
        return self.beside_report("report.html")

    @property
    def verdicts(self):
        return [html.unescape(text) for text in re.findall(r'<p class="verdict"[^>]*>(.*?)</p>', self.page)]

    def beside_report(self, name):
        return Path(self.data["report"]).with_name(name).read_text()

    def scores(self, metric, field="value"):
        """By method."""
        return {row["method"]: row[field] for row in self.data["metrics"] if row["metric"] == metric}


class User:
    """Works in a folder with `videos/`, the recipe `tiny.yaml` and a workspace."""

    def __init__(self, folder):
        self.folder, self.videos, self.workspace = folder, folder / "videos", folder / "workspace"
        self.videos.mkdir(parents=True, exist_ok=True)
        (folder / "tiny.yaml").write_text(TINY)

    def mvp(self, *words, check=True, **how):
        words += ("--no-prefect",) * (words[0] in STAGE_COMMANDS)
        done = self._python("-m", "flows", *words, "--json", "--workspace", self.workspace, check=check, **how)
        return Reply(done.returncode, json.loads(done.stdout), done.stderr)

    def python(self, program, *words):
        """What a program prints, as JSON."""
        return json.loads(self._python("-c", program, *words, check=True).stdout)

    def _python(self, *words, check, at_start="", libraries=(), environment=None):
        """`at_start` runs first in each of its processes, and `libraries` are folders that hide installed ones."""
        with tempfile.TemporaryDirectory() as site:
            Path(site, "sitecustomize.py").write_text(OWN_CODE_ONLY + at_start)
            own = {"PYTHONPATH": os.pathsep.join(map(str, [site, *libraries, CODE])), "OMP_NUM_THREADS": "1"}
            own |= {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""} | (environment or {})
            command = [sys.executable, *map(str, words)]
            done = subprocess.run(
                command, cwd=self.folder, env=os.environ | own, capture_output=True, text=True, timeout=600
            )
        if check and done.returncode:
            raise RuntimeError(f"{' '.join(command)} exited {done.returncode}:\n{done.stderr[-3000:]}")
        return done

    def label(self, steps, step_sec=1.6, **columns):
        """`steps` maps names to the numbers of their steps. Each keyword maps names to the cells of another column."""
        rows = [
            [f"{name}.mp4", f"{at * step_sec:.1f}", f"{(at + 1) * step_sec:.1f}", f"do{step}", f"part{step}"]
            + [cells[name] for cells in columns.values()]
            for name, own in steps.items()
            for at, step in enumerate(own)
        ]
        write_csv(self.videos / "labels.csv", ",".join(["video,start,end,verb,noun", *columns]), rows)

    def film(self, steps, step_sec=1.6, **columns):
        """Labelled videos that show each step as a pattern of its own."""
        for name, own in steps.items():
            film(self.videos / f"{name}.mp4", len(own) * step_sec, lambda sec, own=own: own[int(sec / step_sec)])
        self.label(steps, step_sec, **columns)


def film(path, seconds, step_at=lambda sec: 0):
    """The pattern of `step_at(sec)`, under a flicker that is different in every file."""
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).rpartition("videos/")[2].encode()))

    def picture(number, width, height):
        pattern = np.random.default_rng(step_at((number + 0.5) / FPS)).integers(0, 196, (2, 2, 3), np.uint8)
        cells = pattern.repeat(2, 0).repeat(2, 1) + rng.integers(0, 60, (4, 4, 3), np.uint8)
        return cells.repeat(height // 4, 0).repeat(width // 4, 1)

    return write_video(path, round(seconds * FPS), FPS, size=(32, 32), picture=picture)


def cycles(names, length=10):
    """For each name, steps that go round a cycle of five, each from another start."""
    return {name: [(start + at) % 5 for at in range(length)] for start, name in enumerate(names)}


def by_prefix(names):
    """The split of `train0` is `train`."""
    return {name: name.rstrip("0123456789") for name in names}


def numbered(**counts):
    return [f"{prefix}{number}" for prefix, count in counts.items() for number in range(count)]
