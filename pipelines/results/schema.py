"""What a run or a sweep found. `results.json` is one `Results`, and needs no task's class to be understood."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from mvp.scores import Metric

RESULTS_VERSION = 2

Outcome = Literal["better", "worse", "unclear", "too few videos"]


@dataclass(frozen=True)
class StageOutcome:
    name: str  # of the stage
    subject: str
    status: str  # built, cached or failed
    seconds: float
    path: str | None = None


@dataclass(frozen=True)
class Resamples:
    """A score under each reweighting of the evaluation videos. All models meet the same reweightings."""

    values: str  # 32-bit floats, in base64
    units: float  # how many videos or groups of equal size the examples are worth
    examples: str  # equal for scores on the same examples, which can therefore be paired


@dataclass(frozen=True, kw_only=True)
class ScoreRow:
    method: str
    head: str
    seed: int
    dataset: str  # the name of a DatasetRecord; for a mean over folds, their label
    fold: int | None = None
    task: str
    metric: str
    value: float
    examples: int
    low: float | None  # 95% interval; None with too few videos
    high: float | None
    protocol: str
    coverage: float  # the share of annotated evaluation videos that were scored
    step: int | None  # of the checkpoint; None for controls
    generated: bool  # scored on generated video
    overlap: str  # between the checkpoint's training videos and the evaluation videos
    comparison: str  # equal for scores on the same examples, labels and protocol
    control: bool = False
    finetuned: bool = False
    variant: str = ""  # in a sweep, the settings that tell its cell from the others
    resamples: Resamples | None = None

    def plain(self) -> dict[str, Any]:
        """As users get it, in JSON and in Arrow."""
        return {name: value for name, value in vars(self).items() if name != "resamples"}


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A model's score minus a control's on the same examples. In a sweep, the mean of that over seeds."""

    dataset: str
    task: str
    metric: str
    head: str
    method: str
    variant: str
    step: int | None
    control: str
    value: float
    low: float | None
    high: float | None
    outcome: Outcome


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """How the best model of a task stands against all its controls, by the task's leading metric."""

    dataset: str
    task: str
    metric: str
    head: str
    method: str
    variant: str
    models: int  # of which it is the best
    outcome: Outcome
    text: str
    in_plain_words: list[str]  # for a metric that is a share of right answers


@dataclass(frozen=True, kw_only=True)
class ControlRecord:
    name: str
    meaning: str
    upper_bound: bool = False
    sees_video: bool = False


@dataclass(frozen=True, kw_only=True)
class TaskRecord:
    """How a task described itself, for the metrics and controls that it scored."""

    name: str
    title: str
    question: str = ""
    ordered: bool = False  # whether its example forecasts are sequences
    metrics: list[Metric]
    controls: list[ControlRecord]

    def metric(self, name: str) -> Metric:
        return next((metric for metric in self.metrics if metric.name == name), Metric(name, name))

    def control(self, name: str) -> ControlRecord:
        return next((known for known in self.controls if known.name == name), ControlRecord(name=name, meaning=""))


@dataclass(frozen=True)
class Skipped:
    video_id: str
    reason: str


@dataclass(frozen=True)
class Gap:
    video_id: str
    start_sec: float
    end_sec: float
    reason: str


@dataclass(frozen=True)
class KnownSummaries:
    """Where `mvp forecast` finds the training summaries: they are the first `count` texts of an artifact."""

    path: str
    count: int


@dataclass(frozen=True, kw_only=True)
class DatasetRecord:
    name: str
    label: str  # what all its folds share
    fold: int | None = None
    kind: str
    generated: bool = False
    subset: bool = False  # only some of its videos were asked for
    shares_videos: bool = False  # another fold is scored on some of the same videos
    inputs: Literal["video", "features", "labels"] = "video"
    feature_files: dict[str, Any] | None = None  # how their rows are laid out and timed
    crop: list[float] | None = None
    index: str | None = None  # of its shards
    videos: int
    clips: int = 0
    seconds: float = 0
    sizes: dict[str, list[int]] = field(default_factory=dict)  # of the videos that the report shows
    skipped: list[Skipped] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    coverage: float
    overlap: str
    class_names: dict[str, list[str]] = field(default_factory=dict)
    summaries: KnownSummaries | None = None
    left_out: list[str] = field(default_factory=list)  # the tasks that its labels cannot support; the notes say why
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """A checkpoint with its probes on one dataset. Paths start at the workspace, and tables are by task."""

    method: str
    dataset: str
    step: int
    control: bool = False
    finetuned: bool = False
    clips_encoded: int = 0
    checkpoint: str
    probes: dict[str, str] = field(default_factory=dict)
    evaluations: dict[str, str] = field(default_factory=dict)
    submissions: dict[str, str] = field(default_factory=dict)
    contents: dict[str, str] = field(default_factory=dict)  # by path: what the artifacts held when they were scored
    facts: dict[str, Any] = field(default_factory=dict)  # as its training stated them
    probe_facts: dict[str, dict[str, Any]] = field(default_factory=dict)  # such as the pooling that was chosen
    curves: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class ClassScore:
    kind: str
    name: str
    value: float
    count: int
    measure: str = ""  # what the value is


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One of a few examples drawn at random, the same for every model."""

    key: str = ""
    video_id: str
    first_frames: list[int] = field(default_factory=list)
    predicted: list[str]
    true: list[str]


@dataclass(frozen=True, kw_only=True)
class Detail:
    """What one model or control did in one task, beyond its scores."""

    method: str
    head: str = ""
    dataset: str
    task: str
    step: int | None = None
    predictions: str | None = None  # the file with its prediction for each example
    classes: list[ClassScore] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One run of a sweep."""

    run: str
    command: str
    settings: dict[str, str]  # that tell it from the other cells, apart from the seed and the method
    error: str | None = None
    results: "Results | None" = None


@dataclass(frozen=True, kw_only=True)
class Results:
    format_version: int = RESULTS_VERSION
    run: str
    command: str
    folder: str | None = None  # where the command was typed, for its relative paths
    recipe: dict[str, Any] = field(default_factory=dict)  # every setting; empty for a sweep
    encoder: str = ""  # as people call it
    warnings: list[str] = field(default_factory=list)  # what puts the scores in doubt
    notes: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    metrics: list[ScoreRow] = field(default_factory=list)
    tasks: list[TaskRecord] = field(default_factory=list)
    datasets: list[DatasetRecord] = field(default_factory=list)
    models: list[ModelRecord] = field(default_factory=list)  # from the earliest checkpoint to the last
    details: list[Detail] = field(default_factory=list)
    stages: list[StageOutcome] = field(default_factory=list)
    cells: list[Cell] = field(default_factory=list)  # empty for a single run

    @cached_property
    def finished(self) -> list[tuple[dict[str, str], "Results"]]:
        """Each run that has scores, with its cell's settings. A run is a sweep of one cell."""
        return [(cell.settings, cell.results) for cell in self.cells if cell.results] if self.cells else [({}, self)]

    def task(self, name: str) -> TaskRecord:
        return next(task for task in self.tasks if task.name == name)

    def folds_of(self, dataset: str) -> list[DatasetRecord]:
        """The dataset with that name, or all the folds with that label."""
        return [record for record in self.datasets if dataset in (record.name, record.label)]


def variant_of(settings: dict[str, str]) -> str:
    return " ".join(f"{key}={text}" for key, text in settings.items())


def common_settings(all_settings: Iterable[dict[str, str]]) -> dict[str, str]:
    first, *others = all_settings
    return {key: text for key, text in first.items() if all(other.get(key) == text for other in others)}


def grouped[Item, Key: Hashable](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """In order of first appearance."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
