"""The installed package, away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.flows.users import BIN, ROOT, TINY, User

pytestmark = pytest.mark.acceptance


def copy_of_project(folder):
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def wheel(source):
    subprocess.run([sys.executable, "-m", "build", "--wheel"], cwd=source, check=True)
    return str(next(source.glob("dist/*.whl")))


def git_url(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        subprocess.run(["git", *words], cwd=source, check=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_install_runs_the_demo_directly_and_served(tmp_path, package):
    source, programs = copy_of_project(tmp_path / "source"), tmp_path / "venv" / "bin"
    venv.create(programs.parent, symlinks=True)
    install = [sys.executable, "-m", "pip", "--python", programs / "python", "install", "--no-deps", package(source)]
    subprocess.run(install, cwd=tmp_path, check=True)
    shutil.rmtree(source)
    # Borrows the dependencies. A folder added like this has its own .pth files ignored, the checkout's among them.
    (site,) = programs.parent.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (programs / "prefect").symlink_to(BIN / "prefect")

    with User(tmp_path, programs) as user:
        where = user.run("python", "-P", "-c", "import flows; print(flows.__file__)").stdout
        assert Path(where.strip()).is_relative_to(site)
        assert Path(user.mvp("run", "demo", *TINY)["report"]).stat().st_size
        user.serve("demo", *TINY, "seed=1")
        user.watch("mvp/full")
        assert len(list(user.workspace.glob("runs/*/report.html"))) == 2
