"""What the DAG asks of a stage: say what is missing, then make it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from pipelines.store.artifacts import Artifact, Spec, Store


@dataclass(frozen=True)
class Cost:
    disk_bytes: float = 0
    files: float = 0  # folders too, as a cluster's quota counts them
    seconds: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.disk_bytes + other.disk_bytes, self.files + other.files, self.seconds + other.seconds)

    def __mul__(self, factor: float) -> "Cost":
        return Cost(self.disk_bytes * factor, self.files * factor, self.seconds * factor)


@dataclass(frozen=True)
class Lookup[Output]:
    """A stage with its inputs resolved. Making one is quick and builds nothing."""

    cached: bool
    run: Callable[[], tuple[Output, Path]]  # builds what is missing; gives the output and its artifact's folder
    specs: Mapping[str, Spec] = field(
        default_factory=dict
    )  # compared with the last run's, to say why the stage rebuilds
    reason: str = ""  # for stages that can say it better
    disk_bytes: int = 0  # at least what `run` adds; a stage that would not fit is refused
    preview: Output | None = None  # the output, where it is known before anything is built
    project: Callable[[], tuple[Output, Cost]] | None = None  # for a plan: an output like the real one, and its cost

    def then[Converted](self, convert: Callable[[Output], Converted]) -> "Lookup[Converted]":
        def run() -> tuple[Converted, Path]:
            output, path = self.run()
            return convert(output), path

        def project() -> tuple[Converted, Cost]:
            assert self.project
            output, cost = self.project()
            return convert(output), cost

        return Lookup(self.cached, run, self.specs, self.reason, self.disk_bytes, project=self.project and project)


def look_up_artifact(
    store: Store, spec: Spec, write: Callable[[Path], dict[str, Any]], *, force: bool = False, disk_bytes: int = 0
) -> Lookup[Artifact]:
    """The lookup of a stage that makes one artifact."""
    found = None if force else store.find(spec)

    def run() -> tuple[Artifact, Path]:
        artifact = found or store.build(spec, write, force=force)
        return artifact, artifact.path

    return Lookup(found is not None, run, {spec.kind: spec}, disk_bytes=0 if found else disk_bytes)


def known[Output](output: Output) -> Lookup[Output]:
    """The lookup of a step that stores nothing."""
    return Lookup(True, lambda: (output, Path()), preview=output)


def all_of[Output](lookups: Mapping[str, Lookup[Output]], folder: Path) -> Lookup[dict[str, Output]]:
    """Several lookups as one, reported with the first one's folder, or with `folder` if there are none."""

    def run() -> tuple[dict[str, Output], Path]:
        results = {name: lookup.run() for name, lookup in lookups.items()}
        return {name: output for name, (output, _) in results.items()}, next((p for _, p in results.values()), folder)

    specs = {name: spec for name, lookup in lookups.items() for spec in lookup.specs.values()}
    return Lookup(
        all(lookup.cached for lookup in lookups.values()),
        run,
        specs,
        disk_bytes=sum(j.disk_bytes for j in lookups.values()),
    )


class Cluster(Protocol):
    """Machines that share the workspace's file system."""

    def map(self, function: Callable[[Any], Any], batches: Sequence[Any], *, gpus: float = 0) -> Iterator[Any]:
        """Call a picklable function on each batch, with one core each, and yield the results as they finish."""
