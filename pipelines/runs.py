"""A run's folder. A recipe with its overrides is one run, however often it is started."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from mvp.config import SettingsError
from pipelines.files import digest
from pipelines.invocation import Invocation
from pipelines.overrides import as_layer
from pipelines.recipe_files import BUILT_IN, recipe_path, suggestion, with_absolute_paths
from pipelines.store import Store

RESULTS = "results.json"
METRICS = "metrics.parquet"
HISTORY = "history.parquet"
REPORT = "report.html"
HOLDS = "holds"  # a list per attempt of the artifacts that it uses; its lock is held while the attempt runs


@dataclass(frozen=True)
class RunFolder:
    workspace: Path
    id: str

    @classmethod
    def of(cls, invocation: Invocation) -> "RunFolder":
        path = recipe_path(invocation.recipe, invocation.folder)
        recipe = invocation.recipe if path.parent == BUILT_IN else str(path)
        overrides = with_absolute_paths(as_layer(invocation.overrides), invocation.folder)
        overrides.pop("compute", None)  # the same run, resumed on other hardware
        return cls(invocation.workspace, f"{invocation.title}-{digest([recipe, overrides])[:8]}")

    @classmethod
    def named(cls, workspace: Path, name: str) -> "RunFolder":
        """By its id, or by its recipe's name if that has one run alone."""
        ids = sorted(path.name for path in (workspace / "runs").glob("*/"))
        matches = [run_id for run_id in ids if name in (run_id, run_id.rpartition("-")[0])]
        if len(matches) == 1:
            return cls(workspace, matches[0])
        if matches:
            raise SettingsError(f"{name} has several runs. Choose from: {', '.join(matches)}.")
        hint = suggestion(name, ids) if ids else "It has no runs; check --workspace."
        raise SettingsError(f"There is no run {name} in {workspace}. {hint}")

    @property
    def path(self) -> Path:
        return self.workspace / "runs" / self.id

    @contextmanager
    def attempt(self, purpose: str) -> Iterator[Store]:
        """A store that notes what is used. Only success lets go of what earlier attempts with this purpose held."""
        holds = self.path / HOLDS / f"{purpose}.{uuid.uuid4().hex[:8]}.txt"
        holds.parent.mkdir(parents=True, exist_ok=True)
        with attempt_lock(holds):
            yield Store(self.workspace, holds)
            for earlier in set(holds.parent.glob(f"{purpose}.*.txt")) - {holds}:
                if not is_running(earlier):
                    earlier.unlink(missing_ok=True)
                    earlier.with_suffix(".lock").unlink(missing_ok=True)


def attempt_lock(holds: Path) -> FileLock:
    return FileLock(holds.with_suffix(".lock"))


def is_running(holds: Path) -> bool:
    try:
        with attempt_lock(holds).acquire(blocking=False):
            return False
    except Timeout:
        return True
