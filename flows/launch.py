"""Decides how a command's run is carried out: on which Prefect server, or as a plain process."""

import os
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec

from flows.hosting.discovery import served_address
from flows.hosting.server import home_of, prepare_prefect, temporary_server
from flows.imports import without_collecting
from flows.ray import execute_on_cluster
from pipelines.config.invocation import Invocation, reaches, under_torchrun
from pipelines.runner.preflight import checked_recipe
from pipelines.runner.result import Result
from pipelines.runner.sweep import cells_of, sweep


def launch(invocation: Invocation, *, grid: bool = False, prefect: bool | None = None) -> Result:
    checked_recipe(cells_of(invocation)[0][0] if grid else invocation)  # so that a typo waits for no server
    if prefect is False or (prefect is None and (under_torchrun() or not find_spec("prefect"))):
        return _without_prefect(invocation, grid)
    prepare_prefect()
    with ExitStack() as stack:
        if not os.environ.get("PREFECT_API_URL"):
            if address := served_address(invocation.workspace):
                address.use(home_of(invocation.workspace))
            elif prefect or reaches(invocation, "pretrain"):
                stack.enter_context(temporary_server(invocation.workspace))
            else:  # a server would cost more than a small sharding job
                return _without_prefect(invocation, grid)
        with without_collecting():  # these imports overlap the server's start
            if reaches(invocation, "pretrain"):
                import_module("pipelines.stages.pretrain")
            from flows.pipeline import run_as_flow
        return run_as_flow(invocation, grid)


def _without_prefect(invocation: Invocation, grid: bool) -> Result:
    return sweep(invocation, execute_on_cluster) if grid else execute_on_cluster(invocation)
