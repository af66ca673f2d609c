"""Which server a command uses, and what a stopped command leaves."""

import signal
import socket
import sqlite3
from contextlib import closing

import httpx
import pytest

from tests.flows.users import ENDLESS, TINY, VIDEOS, eventually, have_ended


def states(user, table):
    with closing(sqlite3.connect(user.workspace / "prefect" / "prefect.db")) as database:
        return [name for (name,) in database.execute(f"select state_name from {table} order by start_time")]


def test_a_failed_stage_on_the_temporary_server_is_one_short_message(user):
    (user.folder / "videos").mkdir()
    (user.folder / "videos" / "broken.mp4").write_text("no video")
    done = user.run("mvp", "shards", "folder", "data.root=videos", "--prefect", status=1)
    assert "Traceback" not in done.stderr and done.stderr.count("broken") == 1
    assert (states(user, "flow_run"), states(user, "task_run")) == (["Failed"], ["Completed", "Failed"])
    assert not (user.home / ".prefect").exists()


def test_the_temporary_server_needs_its_password_and_dies_with_a_killed_run(user):
    command = user.start("mvp", "pretrain", "demo", *ENDLESS)
    eventually(lambda: "catalog:" in command.log())
    children = command.children(recursive=True)
    (listener,) = [s.laddr for child in children[:1] for s in child.net_connections() if s.status == "LISTEN"]
    assert listener.ip == "127.0.0.1"
    assert httpx.get(f"http://127.0.0.1:{listener.port}/api/hello", trust_env=False, timeout=60).status_code == 401
    command.kill()
    eventually(lambda: have_ended(children), 60)


def test_neither_a_typo_nor_sharding_starts_a_server(user):
    assert "Did you mean steps?" in user.mvp("run", "demo", "pretrain.step=1", status=2)["error"]
    assert user.mvp("shards", "demo", *VIDEOS)["shards"]["decoded"] == 6
    assert not (user.workspace / "prefect").exists()


def test_a_server_that_is_not_there_is_named(user):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = user.environment["PREFECT_API_URL"] = f"http://127.0.0.1:{closed.getsockname()[1]}/api"
        assert url in user.mvp("shards", "demo", *VIDEOS, status=2)["error"]


@pytest.mark.acceptance
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_training_and_is_recorded(user, number):
    command = user.start("mvp", "pretrain", "demo", *ENDLESS)
    eventually(lambda: "steps" in command.log())
    children = command.children(recursive=True)
    command.send_signal(number)
    assert command.wait(120) in (-number, 128 + number)
    eventually(lambda: have_ended(children), 60)
    assert list(user.workspace.glob("training/*/state*")) and states(user, "flow_run") == ["Crashed"]
    assert "Traceback" not in command.log()


@pytest.mark.acceptance
def test_two_runs_share_a_workspace_and_keep_the_database_elsewhere(user):
    user.environment["PREFECT_HOME"] = str(user.home / "local")
    commands = [user.start("mvp", "run", "demo", *TINY) for _ in range(2)]
    assert [command.wait(600) for command in commands] == [0, 0], [command.log() for command in commands]
    assert len(list(user.home.glob("local/mvp-*/prefect.db"))) == 1
    assert not list(user.workspace.rglob("*.db"))


@pytest.mark.acceptance
def test_under_torchrun_one_rank_answers_and_none_starts_a_server(user):
    ranks = ("--nproc-per-node=2", "--master-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0")
    command = ("--local-addr=127.0.0.1", "--no-python", str(user.programs / "mvp"), "pretrain", "demo", *TINY, "--json")
    (answer,) = user.run("torchrun", *ranks, *command).stdout.splitlines()
    assert '"name": "pretrain"' in answer and not (user.workspace / "prefect").exists()


@pytest.mark.acceptance
def test_after_fetch_the_demo_needs_no_network(user):
    words = ("demo", *TINY, "tasks=summary")
    user.environment |= {"HF_HOME": str(user.home / "models"), "HF_HUB_OFFLINE": "1"}
    refusal = user.mvp("run", *words, status=2)
    assert "mvp fetch demo" in refusal["error"] and "stages" not in refusal

    del user.environment["HF_HUB_OFFLINE"]
    assert user.mvp("fetch", "demo")["models"]
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # sees whatever would leave the machine
        names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
        user.environment |= dict.fromkeys(names, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        user.environment |= {"no_proxy": "", "NO_PROXY": "", "DO_NOT_TRACK": ""}
        assert user.mvp("run", *words)["metrics"]
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
