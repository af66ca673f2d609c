import pytest

from mvp.config import SettingsError
from pipelines.api import run
from pipelines.housekeeping import collect_garbage, verify
from pipelines.runs import RunFolder
from pipelines.store import Spec, Store
from tests.pipelines.test_caching import built
from tests.pipelines.test_store import write_note


def test_verify_finds_a_flipped_byte_and_the_next_run_repairs_it(demo_run, workspace):
    assert verify(workspace)["damaged"] == []
    shard = next(workspace.glob("artifacts/shards/*/*.tar"))
    whole = shard.read_bytes()
    shard.write_bytes(whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:])
    assert [found["path"] for found in verify(workspace)["damaged"]] == [str(shard.parent)]
    assert built(run("demo", *demo_run.overrides, workspace=workspace)) == {"shards"}
    assert shard.read_bytes() == whole


def test_gc_keeps_all_that_a_run_needs_and_lists_before_it_deletes(demo_run, workspace):
    run("demo", *demo_run.overrides, workspace=workspace)
    unused = Store(workspace).build(Spec("thing", 1, {}, {}), write_note).path
    assert [item["path"] for item in collect_garbage(workspace)["items"]] == [str(unused)]
    assert unused.exists()
    collect_garbage(workspace, delete=True)
    assert not unused.exists()
    assert built(run("demo", *demo_run.overrides, workspace=workspace)) == set()


def test_forgetting_a_run_frees_its_artifacts_but_no_file_of_the_user(demo_run, workspace):
    notes = [next(workspace.glob("artifacts/checkpoint/*")) / "mine.txt", workspace / "artifacts/probe/mine.txt"]
    for note in notes:
        note.write_text("keep")
    assert collect_garbage(workspace, delete=True, forget=["demo"])["runs"] == []
    assert {path for path in workspace.glob("artifacts/**/*") if path.is_file()} == set(notes)
    assert not list(workspace.glob("training/*"))


def test_gc_leaves_what_a_running_or_broken_attempt_holds(tmp_path):
    folder = RunFolder(tmp_path, "long-1")
    with pytest.raises(KeyboardInterrupt), folder.attempt("evaluate") as store:
        held = store.build(Spec("thing", 1, {}, {}), write_note)
        with pytest.raises(SettingsError, match="is running"):
            collect_garbage(tmp_path, delete=True, forget=["long-1"])

        def collect_meanwhile(draft):
            write_note(draft)
            return collect_garbage(tmp_path, delete=True)

        assert Store(tmp_path).build(Spec("unheld", 1, {}, {}), collect_meanwhile).facts["items"] == []
        raise KeyboardInterrupt
    collect_garbage(tmp_path, delete=True)
    assert held.damaged_files() == []
