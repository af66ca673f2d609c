import shutil
from types import SimpleNamespace

import pytest

from pipelines.api import run

SMALL_DEMO = (
    "demo.train_videos=6",
    "demo.val_videos=3",
    "pretrain.steps=4",
    "pretrain.batch_size=4",
    "probe.epochs=3",
    "probe.features=aggregated",
)


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """A small finished demo with all its tasks. Tests must not change it."""
    workspace = tmp_path_factory.mktemp("demo")
    return SimpleNamespace(
        workspace=workspace, overrides=SMALL_DEMO, result=run("demo", *SMALL_DEMO, workspace=workspace)
    )


@pytest.fixture
def workspace(demo_run, tmp_path):
    """A copy of that run's workspace, to change at will."""
    return shutil.copytree(demo_run.workspace, tmp_path / "workspace")
