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
    assert before == {"shards: demo", "pretrain: mvp on demo", "features: mvp on demo"}
    assert tasks["pretrain: mvp on demo"]["state_name"] == "Completed"
    (artifact,) = served.api("artifacts/filter", flow_runs={"id": {"any_": [run["id"]]}})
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
