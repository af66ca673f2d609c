"""One real server, used as the README says."""

import stat

import httpx
import pytest

from tests.flows.users import TINY, User, eventually, have_ended


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with User(tmp_path_factory.mktemp("served")) as user:
        user.server = user.serve("demo", *TINY)
        yield user


def test_the_deployment_runs_each_stage_as_a_dependent_task(served):
    served.watch("mvp/full")
    run = served.flow_runs("COMPLETED")[-1]
    tasks = {task["name"]: task for task in served.task_runs(run, 12)}
    names = {task["id"]: name for name, task in tasks.items()}
    before = {names[link["id"]] for link in tasks["probe: mvp on demo"]["task_inputs"]["wait_for"]}
    assert before == {"overlap: demo", "pretrain: mvp on demo", "features: mvp on demo"}
    assert tasks["pretrain: mvp on demo"]["state_name"] == "Completed"
    assert len({task["task_key"] for task in tasks.values()}) == len({name.split(":")[0] for name in tasks})
    assert sorted(tasks["shards: demo"]["tags"]) == ["mvp", "mvp-shards"]
    of_run = {"flow_runs": {"id": {"any_": [run["id"]]}}}
    (artifact,) = served.api("artifacts/filter", artifacts={"type": {"any_": ["markdown"]}}, **of_run)
    assert "| mvp | random-init | blind |" in artifact["data"] and "generated video" in artifact["data"]
    assert len(list(served.workspace.glob("runs/*/report.html"))) == 1


def test_a_command_finds_the_server_and_shows_hits_as_cached(served):
    served.mvp("shards", "demo", *TINY, "--no-prefect")
    served.mvp("shards", "demo", *TINY)
    run = served.flow_runs("COMPLETED")[-1]
    assert run["parameters"]["until"] == "shards"
    assert [task["state_name"] for task in served.task_runs(run, 3)] == ["Cached"] * 3


def test_a_failing_stage_fails_the_run_without_a_traceback(served):
    (served.folder / "videos").mkdir()
    (served.folder / "videos" / "broken.mp4").write_text("no video")
    served.watch("mvp/shards", "-p", "recipe=folder", "-p", "overrides=data.root=videos", status=1)
    (run,) = served.flow_runs("FAILED")
    assert "broken" in run["state"]["message"]
    assert {task["name"].split(":")[0]: task["state_name"] for task in served.task_runs(run, 2)} == {
        "catalog": "Completed",
        "shards": "Failed",
    }
    eventually(lambda: len(served.server.children()) == 1, 60)  # the run has said all that it has to say
    assert "Traceback" not in served.server.log()


FROM_PYTHON = """
import errno, sys
from flows.deployments import full
from pipelines import progress
from pipelines.runner import retries
from pipelines.training.trainer import Trainer

progress.REPORT_EVERY_SEC, retries.RETRY_DELAYS_SEC = 0, (0.01,)
resume, faults = Trainer.resume, [OSError(errno.ESTALE, "Stale file handle")]

def resume_after_a_fault(*given, **named):
    if faults:
        raise faults.pop()
    resume(*given, **named)

Trainer.resume = resume_after_a_fault
print(*(stage["status"] for stage in full("demo", sys.argv[1:])["stages"] if stage["name"] == "pretrain"))
"""


def test_a_flow_called_from_python_retries_a_passing_fault_and_shows_its_progress(served):
    assert served.run("python", "-P", "-c", FROM_PYTHON, *TINY, "seed=2").stdout.split() == ["built"]
    run = served.flow_runs("COMPLETED")[-1]
    (training,) = [task for task in served.task_runs(run, 12) if task["name"].startswith("pretrain")]
    assert training["run_count"] == 2
    bars = served.api("artifacts/filter", artifacts={"task_run_id": {"any_": [training["id"]]}})
    assert ("progress", "Pretraining mvp", 100) in [(bar["type"], bar["description"], bar["data"]) for bar in bars]


@pytest.mark.acceptance
def test_the_cells_of_a_sweep_are_subflows(served):
    served.mvp("sweep", "demo", *TINY, "seed=0,2")
    sweep, *cells = served.flow_runs("COMPLETED")[-3:]
    assert [bool(run["parent_task_run_id"]) for run in (sweep, *cells)] == [False, True, True]
    assert [cell["parameters"]["overrides"][-1] for cell in cells] == ["seed=0", "seed=2"]


def test_only_its_owner_can_use_the_server(served):
    url = served.address.settings["PREFECT_API_URL"]
    with httpx.Client(trust_env=False) as client:
        assert client.post(f"{url}/flow_runs/filter").status_code == 401
        assert client.post(f"{url}/flow_runs/filter", auth=("mvp", "wrong")).status_code == 401
        asking = {"Origin": "http://other.example", "Access-Control-Request-Method": "POST"}
        assert "access-control-allow-origin" not in client.options(f"{url}/flow_runs/filter", headers=asking).headers
    sockets = [s for process in served.server.children() for s in process.net_connections() if s.status == "LISTEN"]
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
    assert stat.S_IMODE((served.folder / "prefect.toml").stat().st_mode) == 0o600
    assert served.address.password not in served.server.log()


def test_the_ui_is_there(served):
    with httpx.Client(base_url=served.address.origin, trust_env=False, follow_redirects=True, timeout=60) as client:
        assert "<script" in client.get("/", headers={"Accept": "text/html"}).text
        assert client.get("/ui-settings").json().items() >= {"api_url": "/api", "auth": "BASIC"}.items()


def test_a_second_server_on_the_workspace_is_refused(served):
    assert "running" in served.mvp("serve", "--port", "0", status=2)["error"]


def test_stopping_leaves_no_process_and_no_file_behind(served):
    children = served.server.children(recursive=True)
    served.server.terminate()
    assert served.server.wait(120) == 0
    assert have_ended(children)
    assert not (served.folder / "prefect.toml").is_symlink()
    assert not list(served.home.glob(".prefect/*.*"))
