"""Runs an invocation."""

from pipelines.api import Result, execute
from pipelines.invocation import Invocation
from pipelines.sweep import sweep


def launch(invocation: Invocation, *, grid: bool = False, prefect: bool | None = None) -> Result:
    return (sweep if grid else execute)(invocation)
