"""Decides how a command's run is carried out: on which Prefect server, or as a plain process."""

import gc
import os
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec

from flows.cluster import cluster_of
from flows.discovery import served_address
from flows.server import NO_ANALYTICS, home_of, temporary_server
from mvp.config import SettingsError
from pipelines.api import Result, execute
from pipelines.execution import Call, directly
from pipelines.invocation import Invocation, under_torchrun
from pipelines.preflight import checked_recipe, reaches
from pipelines.recipe import Recipe
from pipelines.sweep import cells_of, sweep


def launch(invocation: Invocation, *, grid: bool = False, prefect: bool | None = None) -> Result:
    _checked(invocation, grid)  # so that a typo waits for no server
    if prefect is False or (prefect is None and (under_torchrun() or not find_spec("prefect"))):
        return carry_out(invocation, grid)
    prepare_prefect()
    with ExitStack() as stack:
        if not os.environ.get("PREFECT_API_URL"):
            if address := served_address(invocation.workspace):
                address.use(home_of(invocation.workspace))
            elif prefect or reaches(invocation, "pretrain"):
                stack.enter_context(temporary_server(invocation.workspace))
            else:  # a server would cost more than a small sharding job
                return carry_out(invocation, grid)
        gc.disable()  # these imports overlap the server's start, and nothing that they build is garbage
        if reaches(invocation, "pretrain"):
            import_module("pipelines.stages.pretrain")
        from flows.pipeline import run_as_flow

        gc.freeze()
        gc.enable()
        return run_as_flow(invocation, grid)


def carry_out(invocation: Invocation, grid: bool, call: Call = directly) -> Result:
    return (sweep if grid else execute)(invocation, call, cluster_of(_checked(invocation, grid), invocation.workspace))


def prepare_prefect() -> None:
    """Must come before Prefect is imported."""
    if not find_spec("prefect"):
        raise SettingsError("Prefect is not installed. Run `pip install prefect`.")
    os.environ.update(NO_ANALYTICS)
    os.environ.setdefault("PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW", "ignore")  # progress is also logged by threads


def _checked(invocation: Invocation, grid: bool) -> Recipe:
    """Of a grid, the first cell."""
    return checked_recipe(cells_of(invocation)[0][0] if grid else invocation)
