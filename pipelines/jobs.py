"""What the DAG asks of a stage: say what is missing, then make it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from pipelines.store import Artifact, Spec, Store

Output = TypeVar("Output")


@dataclass(frozen=True)
class Job(Generic[Output]):
    """A stage with its inputs resolved. Making one is quick and builds nothing."""

    cached: bool
    run: Callable[[], tuple[Output, Path]]  # builds what is missing; gives the output and its artifact's folder
    spec: Spec | None = None  # compared with the last run's, to say why the stage rebuilds
    reason: str = ""  # for stages that can say it better
    disk_bytes: int = 0  # an estimate of what `run` adds


def artifact_job(
    store: Store, spec: Spec, write: Callable[[Path], dict[str, Any]], *, force: bool = False, disk_bytes: int = 0
) -> Job[Artifact]:
    """The job of a stage that makes one artifact."""
    found = None if force else store.find(spec)

    def run() -> tuple[Artifact, Path]:
        artifact = found or store.build(spec, write, force=force)
        return artifact, artifact.path

    return Job(found is not None, run, spec, disk_bytes=0 if found else disk_bytes)


class Cluster(Protocol):
    """Machines that share the workspace's file system."""

    def map(self, function: Callable[[Any], Any], batches: Sequence[Any], *, gpus: int = 0) -> Iterator[Any]:
        """Call a picklable function on each batch, with one core each, and yield the results as they finish."""
