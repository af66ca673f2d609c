"""Runs `mvp` as a user would, from this checkout or from an earlier release, and measures it."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.footage import FOLDER

CHECKOUT = Path(__file__).parents[1]
FIRST_RELEASE = "925f0e7"


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_gb: float  # of its largest process
    reply: dict[str, Any]

    def stage_seconds(self, *names: str) -> float:
        return sum(stage["seconds"] for stage in self.reply["stages"] if stage["name"] in names)

    def by_stage(self) -> str:
        names = dict.fromkeys(stage["name"] for stage in self.reply["stages"])
        return ", ".join(f"{name} {self.stage_seconds(name):.0f} s" for name in names if self.stage_seconds(name) >= 1)


def measure(*words: object, workspace: Path, code: Path = CHECKOUT) -> Measured:
    command = [sys.executable, "-m", "flows", *map(str, words), "--workspace", str(workspace), "--no-prefect", "--json"]
    with tempfile.TemporaryFile() as reply, tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        environment = os.environ | {"PYTHONPATH": str(code)}
        _, status, usage = os.wait4(
            subprocess.Popen(command, cwd=code, env=environment, stdout=reply, stderr=log).pid, 0
        )
        seconds = time.perf_counter() - started
        reply.seek(0)
        log.seek(0)
        if status:
            raise RuntimeError(f"{' '.join(command)} failed:\n{(log.read() + reply.read()).decode()[-3000:]}")
        return Measured(seconds, usage.ru_maxrss * 1024 / 1e9, json.load(reply))


def first_release() -> Path:
    """Its code from the repository's history, beside the last PyAV that it can decode with."""
    folder = (FOLDER / FIRST_RELEASE).absolute()
    if not (folder / "av").exists():
        archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=CHECKOUT, check=True, capture_output=True)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", folder, "av==18.1.1"], check=True)
    return folder
