"""An install decodes video with any PyAV that it allows, and never blames the data for a fault of its own."""

import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.promises.user import CODE, film

pytestmark = pytest.mark.acceptance

NEEDS = [Requirement(line) for line in tomllib.loads((CODE / "pyproject.toml").read_text())["project"]["dependencies"]]
BROKEN_CALL = """
import av
def open_wrongly(*arguments, **options):
    raise TypeError("an unexpected keyword")
av.open = open_wrongly
"""


@pytest.mark.parametrize("end", ["newest", "oldest"])
def test_videos_are_decoded_at_each_end_of_the_allowed_pyav_releases(user, tmp_path, end):
    (av,) = (need for need in NEEDS if need.name == "av")
    (oldest,) = (bound.version for bound in av.specifier if bound.operator == ">=")
    wanted = {"newest": str(av), "oldest": f"av=={oldest}"}[end]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path, wanted], check=True)
    film(user.videos / "a.mp4", 2)
    reply = user.mvp("shards", "tiny.yaml", libraries=[tmp_path], check=False)
    assert reply.status == 0, f"{next(tmp_path.glob('av-*')).stem}: {reply.data['error']}"
    assert reply.data["shards"]["clips"] == 2


def test_every_dependency_has_an_upper_bound():
    unbounded = [need.name for need in NEEDS if not {bound.operator for bound in need.specifier} & {"<", "=="}]
    assert not unbounded, f"any future release is allowed of {', '.join(unbounded)}"


def test_a_fault_of_ours_is_reported_once_and_not_blamed_on_the_data(user):
    for name in "abc":
        film(user.videos / f"{name}.mp4", 2)
    error = user.mvp("shards", "tiny.yaml", at_start=BROKEN_CALL, check=False).data["error"]
    assert (error.count("an unexpected keyword"), "data.root" in error) == (1, False), error
    assert "fault in MVP" in error
