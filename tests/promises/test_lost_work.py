"""No work is lost, and no result is stale."""

import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.layouts import ego4d_video, steady_actions, write_ego4d
from tests.promises.user import by_prefix, cycles, film, numbered

pytestmark = pytest.mark.acceptance

NAMES = numbered(train=7, val=2)
FROZEN = ("tiny.yaml", "encoder.frozen=true")


@pytest.fixture(scope="module")
def finished(new_user):
    user = new_user()
    user.film(cycles(NAMES), split=by_prefix(NAMES))
    first = user.mvp("run", "tiny.yaml")
    return user, first, shutil.copytree(user.folder, new_user().folder, dirs_exist_ok=True)


@pytest.fixture
def first(finished):
    return finished[1]


@pytest.fixture
def owner(finished):
    """The user of `first`, with everything as that run left it."""
    user, _, pristine = finished
    shutil.rmtree(user.folder)
    shutil.copytree(pristine, user.folder)
    return user


def tars(user):
    return set(user.workspace.glob("artifacts/shards/*/*.tar"))


def rename(user):
    (user.videos / "train0.mp4").rename(user.videos / "monday.mp4")
    sheet = user.videos / "labels.csv"
    sheet.write_text(sheet.read_text().replace("train0.mp4", "monday.mp4"))


MISHAPS = {
    "absent": lambda user: (user.videos / "train0.mp4").unlink(),
    "renamed": rename,
    "unreadable": lambda user: os.truncate(user.videos / "train0.mp4", 100),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_mishap_to_one_training_video_does_not_restart_pretraining(owner, first, mishap):
    MISHAPS[mishap](owner)
    reply = owner.mvp("pretrain", "tiny.yaml")
    assert "pretrain" not in reply.built, f"pretrained again, on {sorted(reply.trained_on)}"
    assert reply.checkpoint == first.checkpoint and "train0" in reply.log


def test_gc_keeps_the_shards_of_an_absent_video(owner):
    before = tars(owner)
    MISHAPS["absent"](owner)
    owner.mvp("run", "tiny.yaml")
    owner.mvp("gc", "--delete")
    assert tars(owner) == before, f"{len(tars(owner))} of {len(before)} shards are left"


def test_a_run_carries_on_from_its_shards_with_every_video_gone_and_says_so(owner, first):
    for path in owner.videos.glob("*.mp4"):
        path.unlink()
    reply = owner.mvp("run", "tiny.yaml", check=False)
    assert reply.status == 0, reply.data["error"]
    assert not reply.built and reply.data["metrics"] == first.data["metrics"]
    assert "Stored shards stand in for 9 video files" in reply.notes


def test_reevaluating_after_a_rename_costs_nothing(owner, first):
    rename(owner)
    reply = owner.mvp("reevaluate", "tiny.yaml")
    assert not reply.built, f"built again: {sorted(reply.built)}"
    assert reply.data["metrics"] == first.data["metrics"]


def test_reevaluating_after_a_move_costs_nothing(owner, first):
    reply = owner.mvp("reevaluate", "tiny.yaml", f"data.root={owner.videos.rename(owner.folder / 'moved')}")
    assert reply.data.get("metrics") == first.data["metrics"], reply.notes
    assert not reply.built


def test_one_step_drops_a_video_and_its_shards_for_good(owner, first):
    before, dropped = tars(owner), owner.mvp("drop", "train0", check=False)
    assert dropped.status == 0, dropped.data["error"]
    assert owner.mvp("pretrain", "tiny.yaml").trained_on == first.trained_on - {"train0"}
    assert len(tars(owner)) == len(before) - 1


def test_a_run_first_says_why_it_passes_over_a_saved_training(owner):
    film(owner.videos / "newcomer.mp4", 16)
    reply = owner.mvp("pretrain", "tiny.yaml")
    assert "newcomer" in reply.trained_on
    before_training = reply.log[: reply.log.index("Pretraining mvp")]
    assert "new training videos: newcomer" in before_training, f"no reason is given in {before_training!r}"


def test_raising_the_cache_when_all_fitted_does_not_retrain(owner):
    owner.mvp("pretrain", *FROZEN)
    assert "pretrain" not in owner.mvp("pretrain", *FROZEN, "pretrain.cache_gb=99").built, "pretrained again"


def test_a_frozen_encoders_cache_is_still_in_use_after_a_cached_rerun(owner):
    owner.mvp("pretrain", *FROZEN)
    assert not owner.mvp("pretrain", *FROZEN).built
    unused = [Path(item["path"]).parent.name for item in owner.mvp("gc").data["items"]]
    assert not unused, f"listed as unused: {unused}"


def test_a_submission_has_every_key_after_an_earlier_run_on_a_subset(user):
    videos = [ego4d_video(uid, split, steady_actions(16)) for uid, split in by_prefix(numbered(train=2, val=1)).items()]
    videos += [ego4d_video(uid, "test", steady_actions(16)) for uid in numbered(test=2)]
    write_ego4d(user.videos, videos, film)
    (user.videos / "v2/full_scale/test1.mp4").unlink()

    def keys(*words):
        reply = user.mvp("run", "tiny.yaml", "data.kind=ego4d", "tasks=order_specific", "pretrain.method=none", *words)
        (model,) = (m for m in json.loads(reply.beside_report("results.json"))["models"] if m["method"] == "none")
        return len(json.loads((user.workspace / model["submissions"]["order_specific"]).read_text()))

    keys("data.ids=train0,train1,val0,test0")
    assert (count := keys()) == 26, f"{count} of 26 keys"


def test_a_repaired_file_with_its_old_size_and_time_is_tried_again(user):
    film(user.videos / "sound.mp4", 2)
    path = film(user.videos / "repaired.mp4", 2)
    # Free space puts the index where a glance at a few blocks of the file does not fall.
    before, after = (size.to_bytes(4) + b"free" + bytes(size - 8) for size in (2**13, 2**20))
    content = path.read_bytes()
    index = content.index(b"moov") - 4
    whole = content[:index] + before + content[index:] + after

    def skipped_with(content):
        path.write_bytes(content)
        os.utime(path, ns=(1, 1))
        return user.mvp("shards", "tiny.yaml").data["shards"]["skipped"]

    assert not skipped_with(whole)
    shutil.rmtree(user.workspace)
    assert len(skipped_with(whole.replace(b"moov", b"junk"))) == 1
    assert not (skipped := skipped_with(whole)), skipped[0]["reason"]


def test_required_pretraining_does_not_return_an_earlier_fallback(user):
    for name in "abc":
        film(user.videos / f"{name}.mp4", 3)
    assert user.mvp("pretrain", "tiny.yaml", "pretrain.optional=true").trained_on == set()
    reply = user.mvp("pretrain", "tiny.yaml", "pretrain.optional=false", check=False)
    assert reply.status == 2, f"exit {reply.status}, with a checkpoint trained on {len(reply.trained_on)} videos"


# A node whose locks no other node sees. It halts before it writes a file, for as long as a marker exists.
HALTING_NODE = """
import fcntl, os, time
fcntl.flock = fcntl.lockf = lambda *arguments: None
def halt(event, arguments):
    if event == "open" and str(arguments[0]).endswith({file!r}) and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        os.mkdir({marker!r})
        while os.path.exists({marker!r}):
            time.sleep(0.05)
sys.addaudithook(halt)
"""


def test_two_nodes_without_shared_locks_publish_a_whole_shard(user):
    film(user.videos / "a.mp4", 2)

    def halted_before(file):
        marker = user.folder / f"halted-{len(file)}"
        node = nodes.submit(
            user.mvp, "shards", "tiny.yaml", at_start=HALTING_NODE.format(file=file, marker=str(marker))
        )
        while not marker.exists():
            if node.done():
                raise RuntimeError(f"{file} was never written: {node.result().log}")
            time.sleep(0.05)
        return lambda: marker.rmdir() or node.exception()

    with ThreadPoolExecutor(2) as nodes:
        finish_ahead, finish_behind = halted_before("places.npy"), halted_before("00000.tar")
        errors = [finish_ahead()]
        published = [path.name for path in user.workspace.glob("artifacts/shards/" + "?" * 24 + "/*")]
        errors.append(finish_behind())
    assert "00000.tar" in published, f"published with only {sorted(published)}"
    assert errors == [None, None] and user.mvp("verify").data["damaged"] == []


def test_verify_finds_a_shard_that_was_published_without_its_tar(owner):
    tar = min(tars(owner))
    manifest = json.loads(tar.with_name("manifest.json").read_text())
    del manifest["files"][tar.name]
    tar.with_name("manifest.json").write_text(json.dumps(manifest))
    tar.unlink()
    damaged = [found["path"] for found in owner.mvp("verify", check=False).data["damaged"]]
    assert damaged == [str(tar.parent)], "verify finds nothing wrong"


def test_a_run_states_how_few_videos_were_long_enough_to_sample(user):
    user.film(cycles(NAMES, 4) | cycles(["train0"]), split=by_prefix(NAMES))
    reply = user.mvp("run", "tiny.yaml")
    assert reply.trained_on == {"train0"}, f"one video can be sampled, and {len(reply.trained_on)} are listed"
    assert "1 of 7 training videos" in reply.notes and "1 of 7 training videos" in reply.page


def test_a_run_states_how_few_videos_fitted_in_the_cache(owner):
    reply = owner.mvp("run", *FROZEN, "pretrain.cache_gb=1.5e-6")
    assert len(reply.trained_on) == 2
    assert "2 of 7 training videos" in reply.notes, f"2 of 7 videos were used, and the notes are {reply.notes!r}"
    assert "2 of 7 training videos" in reply.page


def test_a_plan_says_which_tasks_the_labels_support(owner):
    plan = owner.mvp("plan", "tiny.yaml", "tasks=order_agnostic,recognition").data
    supported = {row["task"]: row["supported"] for row in plan.get("tasks", [])}
    assert supported == {"order_agnostic": True, "recognition": False}, f"the plan has only {sorted(plan)}"


def test_labels_that_support_no_task_stop_the_run_before_it_pretrains(user):
    user.film(cycles(NAMES), split=by_prefix(NAMES))
    reply = user.mvp("run", "tiny.yaml", "tasks=recognition", check=False)
    assert (reply.status, reply.built) == (2, set()), f"exit {reply.status}, after building {sorted(reply.built)}"
    assert "recognition" in reply.data["error"]
