"""Schedules, cancellation, hard kills and work pools, against a real server."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.flows.users import TINY, eventually, have_ended

pytestmark = pytest.mark.acceptance


def schedules(user):
    return user.api("deployments/name/mvp/reevaluate", "GET")["schedules"]


def test_a_schedule_scores_a_new_checkpoint_and_then_builds_nothing(user):
    (user.folder / "mine.yaml").write_text("extends: demo\nreevaluate: {cron: '* * * * *'}\n")
    user.mvp("pretrain", "mine.yaml", *TINY, "--no-prefect")
    server = user.serve("mine.yaml", "demo", *TINY)
    assert {(s["schedule"]["cron"], s["parameters"]["recipe"]) for s in schedules(user)} == {
        ("* * * * *", "mine.yaml"),
        ("0 2 * * *", "demo"),
    }
    first, second, *_ = eventually(lambda: len(runs := user.flow_runs("COMPLETED")) > 1 and runs)
    assert first["auto_scheduled"] and "built 0 of" not in first["state"]["message"]
    assert "built 0 of" in second["state"]["message"] and first["end_time"] <= second["start_time"]
    keys = [artifact["key"].split("-")[0] for artifact in user.api("artifacts/filter")]
    assert keys.count("changes") == 1

    server.terminate()
    server.wait(120)
    user.serve("mine.yaml", *TINY)
    assert [(s["active"], s["parameters"]["recipe"]) for s in schedules(user)] == [(True, "mine.yaml")]


def test_a_drop_is_an_event(user):
    words = ("demo", *TINY, "pretrain.checkpoints=1")
    user.mvp("run", *words, "--no-prefect")
    (path,) = user.workspace.glob("runs/*/history.parquet")
    history = pq.read_table(path)
    rows = [r | {"value": 2.0} if (r["method"], r["metric"]) == ("mvp", "map_mean") else r for r in history.to_pylist()]
    pq.write_table(pa.Table.from_pylist(rows, history.schema), path)
    user.serve(*words)
    user.watch("mvp/reevaluate")
    wanted = {"event": {"name": ["mvp.score.dropped"]}}
    (event,) = eventually(lambda: user.api("events/filter", filter=wanted)["events"], 60)
    assert (event["resource"]["mvp.metric"], event["payload"]["previous"]) == ("map_mean", 2.0)
    assert any("DROP" in artifact["data"] for artifact in user.api("artifacts/filter"))


def start_endless_training(user, server):
    user.run("prefect", "deployment", "run", "mvp/full", "-p", "overrides=pretrain.steps=1000000 compute.cpu_ranks=2")
    eventually(lambda: "steps, " in server.log() or "Failed" in server.log())
    (run,) = user.flow_runs("RUNNING")
    return run


def test_cancelling_saves_the_training_and_ends_its_processes(user):
    server = user.serve("demo", *TINY)
    idle = set(server.children(recursive=True))
    run = start_endless_training(user, server)
    working = set(server.children(recursive=True)) - idle
    assert len(working) >= 3
    user.run("prefect", "flow-run", "cancel", run["id"])
    eventually(lambda: user.flow_runs("CANCELLED"), 120)
    eventually(lambda: have_ended(working), 60)
    assert list(user.workspace.glob("training/*/state*")) and "Traceback" not in server.log()


def test_nothing_outlives_a_killed_server_and_the_next_clears_up(user):
    server = user.serve("demo", *TINY)
    start_endless_training(user, server)
    limit = user.api("deployments/name/mvp/reevaluate", "GET")["global_concurrency_limit"]
    user.api("v2/concurrency_limits/increment", names=[limit["name"]], slots=1)  # as a re-evaluation under way does
    children = server.children(recursive=True)
    server.kill()
    eventually(lambda: have_ended(children), 90)

    user.serve("demo", *TINY)
    assert not user.flow_runs("RUNNING") and user.flow_runs("CRASHED")
    user.watch("mvp/reevaluate")


def test_deployments_run_on_a_work_pool_of_the_users_own_server(user):
    host = user.serve("demo", "--workspace", "workspace")
    user.environment |= user.address.settings
    elsewhere = ("demo", *TINY, "--workspace", "other")
    assert "no work pool" in user.mvp("serve", *elsewhere, "--work-pool", "gpus", status=2)["error"]
    user.run("prefect", "work-pool", "create", "gpus", "--type", "process", "--no-prompt")
    assert "No worker polls gpus" in user.run("mvp", "serve", *elsewhere, "--work-pool", "gpus").stderr
    worker = user.start("prefect", "worker", "start", "--pool", "gpus", "--type", "process")
    user.watch("mvp/shards")
    assert list(user.folder.glob("other/artifacts/index/*")) and "Beginning flow run" not in host.log()
    assert "Traceback" not in worker.log()
