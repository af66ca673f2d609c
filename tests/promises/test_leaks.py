"""Evaluation footage stays out of training."""

import json
import shutil
import subprocess
import zlib

import numpy as np
import pytest

from tests.layouts import ego4d_video, steady_actions, write_ego4d
from tests.promises.user import FPS, by_prefix, cycles, film, numbered
from tests.videos import write_video

pytestmark = pytest.mark.acceptance

X264 = "-c:v libx264 -preset veryfast -threads 1"
EDITS = {
    "remuxed": "-c copy -movflags faststart",
    "re-encoded": f"{X264} -crf 28",
    "rescaled": f"{X264} -vf scale=48:48",
    "trimmed": f"{X264} -ss 1.5",
}


def test_split_folders_beside_a_csv_are_followed(user):
    names = [f"{split}/{number}" for split in ("train", "val", "test") for number in range(4)]
    user.film(cycles(names))
    reply = user.mvp("pretrain", "tiny.yaml")
    assert reply.trained_on == set(names[:4]), f"trained on {sorted(reply.trained_on)}"
    assert reply.splits == {name: name.partition("/")[0] for name in names}


@pytest.mark.parametrize("word", ["eval", "holdout"])
def test_a_set_column_is_followed(user, word):
    names = numbered(train=5, **{word: 5})
    user.film(cycles(names), set=by_prefix(names))
    splits = user.mvp("shards", "tiny.yaml").splits
    training = [name for name in names if splits[name] == "train"]
    assert training == names[:5], f"the training videos are {training}"


def test_a_typo_in_a_set_column_is_refused_by_name(user):
    names = numbered(train=5, val=4, vla=1)
    user.film(cycles(names), set=by_prefix(names))
    reply = user.mvp("shards", "tiny.yaml", check=False)
    assert reply.status == 2, f"accepted, with the split {reply.splits}"
    assert "'vla'" in reply.data["error"]


def on_both_sides(splits, recording_of):
    train, val = ({recording_of(name) for name in splits if splits[name] == side} for side in ("train", "val"))
    assert train and val
    return sorted(train & val)


def test_the_clips_of_a_recording_stay_on_one_side(user):
    for number in range(8):
        for clip in range(4):
            film(user.videos / f"{('pack', 'sort')[number % 2]}/recording{number}/{clip}.mp4", 1)
    splits = user.mvp("shards", "tiny.yaml", "data.labels=subfolders", "tasks=recognition").splits
    shared = on_both_sides(splits, lambda name: name.split("/")[1])
    assert not shared, f"on both sides: {shared}"


def test_the_chapters_of_a_gopro_recording_stay_on_one_side(user):
    user.film(cycles([f"GX{chapter:02}{number:04}" for number in range(8) for chapter in (1, 2)], 5))
    shared = on_both_sides(user.mvp("shards", "tiny.yaml").splits, lambda name: name[-4:])
    assert not shared, f"on both sides: {shared}"


def film_one_room(path, seconds):
    """A fixed camera, before which a bright spot wanders."""
    steps = np.random.default_rng(zlib.crc32(path.name.encode())).normal(0, 0.3, (seconds * FPS, 2))
    places, pixels = 32 + 24 * np.sin(steps.cumsum(0)), np.mgrid[:64, :64].transpose(1, 2, 0)
    room = np.random.default_rng(0).uniform(50, 150, (8, 8, 3)).repeat(8, 0).repeat(8, 1)

    def picture(number, width, height):
        return (room + 100 * np.exp(-np.square(pixels - places[number]).sum(2, keepdims=True) / 200)).astype(np.uint8)

    write_video(path, seconds * FPS, FPS, size=(64, 64), picture=picture)


@pytest.fixture(scope="module")
def with_copies(new_user):
    """Each training video that is named after an edit is also, so edited, a validation video."""
    if not shutil.which("ffmpeg"):
        pytest.skip("FFmpeg is not installed")
    user, splits = new_user(), by_prefix(numbered(train=3, val=1)) | dict.fromkeys(EDITS, "train")
    for name in splits:
        film_one_room(user.videos / f"{name}.mp4", 18)
    for name, options in EDITS.items():
        command = ["ffmpeg", "-v", "error", "-nostdin", "-i", f"{name}.mp4", *options.split(), f"copy-{name}.mp4"]
        subprocess.run(command, cwd=user.videos, check=True)
        splits[f"copy-{name}"] = "val"
    user.label(cycles(splits), split=splits)
    return user.mvp("pretrain", "tiny.yaml").trained_on


@pytest.mark.parametrize("edit", EDITS)
def test_a_copy_is_recognised_and_other_recordings_of_that_camera_are_not(with_copies, edit):
    assert with_copies >= set(numbered(train=3))
    assert edit not in with_copies, f"trained on a video whose {edit} copy is a validation video"


def ego4d_run(user, videos, edit):
    """Pretrains on a download whose ego4d.json has been through `edit`."""
    labelled = [ego4d_video(split, split, steady_actions(16)) for split in ("train", "val")]
    write_ego4d(user.videos, labelled + videos, film)
    listing = user.videos / "ego4d.json"
    listing.write_text(json.dumps(edit(json.loads(listing.read_text()))))
    return user.mvp("pretrain", "tiny.yaml", "data.kind=ego4d")


def test_a_video_recorded_together_with_a_validation_video_is_not_trained_on(user):
    sets = [{"valid": True, "videos": [{"video_uid": "val"}, {"video_uid": "beside-val"}]}]
    videos = [ego4d_video(uid, None, seconds=16) for uid in ("beside-val", "elsewhere")]
    trained_on = ego4d_run(user, videos, lambda listing: listing | {"concurrent_video_sets": sets}).trained_on
    assert trained_on == {"train", "elsewhere"}, f"trained on {sorted(trained_on)}"


UNLISTED = {"redacted": {"redacted": [(2, 4)]}, "stereo": {"stereo": True}, "excluded": {"split_fho": "val"}}


@pytest.fixture(scope="module")
def stale(new_user):
    videos = [ego4d_video(uid, None, seconds=16, **fields) for uid, fields in UNLISTED.items()]
    return ego4d_run(new_user(), videos, lambda listing: listing | {"videos": listing["videos"][:2]})


@pytest.mark.parametrize("uid", UNLISTED)
def test_a_video_that_a_stale_listing_lacks_is_not_trained_on(stale, uid):
    read_as = {key: stale.catalog.get(uid, {}).get(key) for key in ("redacted", "crop", "split")}
    assert uid not in stale.trained_on, f"the {uid} video is trained on, with {read_as}"


def test_our_own_checkpoint_as_weights_brings_the_videos_that_it_saw(user):
    names = numbered(train=3, val=2)
    user.film(cycles(names), split=by_prefix(names))
    weights = user.mvp("pretrain", "tiny.yaml").checkpoint / "backbone.safetensors"
    user.label(cycles(names), split=by_prefix(names) | {"train0": "val"})
    reply = user.mvp("run", "tiny.yaml", f"encoder.weights={weights}", "pretrain.method=none")
    assert reply.scores("map_mean", "overlap")["none"] == "1 videos left out"
    assert "train0" in reply.notes
