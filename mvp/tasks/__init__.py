"""Downstream tasks: the examples, head, loss and metric of each. Torch is imported only when a task is built."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mvp.config import SettingsError
from mvp.tasks.evaluation import Evaluation, Score
from mvp.tasks.examples import Examples
from mvp.tasks.labels import Labels
from mvp.tasks.settings import ProbeSettings, ProtocolSettings
from mvp.tasks.windows import observed_frames

if TYPE_CHECKING:
    from mvp.tasks.base import Task
    from mvp.tasks.boundary_free import forecast_actions
    from mvp.tasks.summary_head import closest_summaries

__all__ = [
    "TASKS",
    "Evaluation",
    "Examples",
    "Labels",
    "ProbeSettings",
    "ProtocolSettings",
    "Score",
    "Task",
    "build_task",
    "closest_summaries",
    "forecast_actions",
    "observed_frames",
]
_LAZY = {"Task": "base", "forecast_actions": "boundary_free", "closest_summaries": "summary_head"}

TASKS = {  # name: module and class
    "order_agnostic": "order_agnostic.OrderAgnostic",
    "order_specific": "order_specific.OrderSpecific",
    "remainder": "remainder.Remainder",
    "summary": "summary.Summary",
    "recognition": "recognition.Recognition",
    "retrieval": "retrieval.Retrieval",
    "forecaster": "forecaster.Forecaster",
    "boundary_free": "boundary_free.BoundaryFree",
    "boundary_free_summary": "boundary_free.BoundaryFreeSummary",
}


def build_task(name: str, labels: Labels, protocol: ProtocolSettings, probe: ProbeSettings) -> "Task":
    if name not in TASKS:
        raise SettingsError(f"There is no task {name!r}. Choose from: {', '.join(TASKS)}.")
    module, task = TASKS[name].split(".")
    return getattr(import_module(f"mvp.tasks.{module}"), task)(name, labels, protocol, probe)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"mvp.tasks.{_LAZY[name]}"), name)
