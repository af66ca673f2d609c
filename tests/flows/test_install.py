"""The package in an empty environment, away from the checkout, at both ends of the versions that it allows."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.flows.users import BIN, ROOT, TINY, User
from tests.videos import write_video

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIREMENTS = [Requirement(line) for line in PROJECT["dependencies"]]
NEWEST_PYTHON = shutil.which("python3.15") or sys.executable


def copy_of_project(folder):
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def wheel(source):
    subprocess.run([BIN / "uv", "build", "--wheel", "--python", sys.executable], cwd=source, check=True)
    return str(next(source.glob("dist/*.whl")))


def git_url(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        subprocess.run(["git", *words], cwd=source, check=True)
    return f"git+{source.as_uri()}"


def oldest():
    return [
        f"{need.name}=={bound.version}" for need in REQUIREMENTS for bound in need.specifier if bound.operator == ">="
    ]


def test_every_dependency_is_bounded_on_both_sides():
    extras = [lines for name, lines in PROJECT["optional-dependencies"].items() if name != "dev"]
    for need in REQUIREMENTS + [Requirement(line) for lines in extras for line in lines]:
        assert {bound.operator for bound in need.specifier} == {">=", "<"}, need


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("package", "python", "pins"),
    [(wheel, NEWEST_PYTHON, []), (git_url, sys.executable, oldest())],
    ids=["newest", "oldest"],
)
def test_a_plain_install_runs_forecasts_and_serves(tmp_path, package, python, pins):
    source, programs = copy_of_project(tmp_path / "source"), tmp_path / "venv" / "bin"
    subprocess.run([BIN / "uv", "venv", "--python", python, programs.parent], check=True)
    install = [BIN / "uv", "pip", "install", "--python", programs / "python", package(source)]
    subprocess.run([*install, *pins], cwd=tmp_path, check=True)
    shutil.rmtree(source)

    with User(tmp_path, programs) as user:
        user.environment.pop("PYTHONPATH", None)
        where = user.run("python", "-P", "-c", "import flows; print(flows.__file__)").stdout
        assert Path(where.strip()).is_relative_to(programs.parent)
        user.mvp("doctor", "demo")
        result = user.mvp("run", "demo", *TINY, "tasks=order_agnostic,summary,boundary_free")
        assert Path(result["report"]).stat().st_size and not result["shards"]["skipped"]
        video = write_video(user.folder / "new.mp4", 300)
        assert user.mvp("forecast", "demo", str(video), "--at", "5")["next"]
        for encoder in (["mvit-b"], ["hf", "encoder.weights=facebook/dinov2-small", "encoder.frozen=true"]):
            words = (
                f"encoder.name={encoder[0]}",
                *encoder[1:],
                "encoder.size=28",
                "pretrain.steps=1",
                "pretrain.batch_size=1",
            )
            assert user.mvp("run", "demo", *TINY, *words, "--no-prefect")["metrics"]
        user.serve("demo", *TINY, "seed=1")
        user.watch("mvp/full")
        assert len(list(user.workspace.glob("runs/*/report.html"))) == 4
