import subprocess
import sys

import pytest
from pydantic import ValidationError

from data_specs.errors import DataError
from data_specs.readers import read_catalog
from data_specs.settings import DataSettings
from tests.data_specs.reading import by_video, in_split, read, touch
from tests.layouts import ego4d_video, steady_actions, write_ego4d


@pytest.fixture(scope="module")
def mostly_unlabelled(tmp_path_factory):
    root = tmp_path_factory.mktemp("ego4d")
    splits = ["train"] * 3 + ["val"] * 3 + [None] * 40
    actions = steady_actions(2)
    write_ego4d(root, [ego4d_video(f"v{i}", split, actions, summaries=[(0, 2, "C")]) for i, split in enumerate(splits)])
    (root / "v2/full_scale/v3.mp4").unlink()
    return root


@pytest.mark.parametrize("seed", range(4))
def test_limits_nest_and_leave_videos_to_fit_and_to_score(mostly_unlabelled, seed):
    smaller = set()
    for limit in (2, 5, 20):
        catalog = read("ego4d", mostly_unlabelled, limit=limit, split_seed=seed)
        assert len(catalog.videos["path"].drop_null()) == len(catalog.videos) == limit
        assert set(catalog.segments["split"].to_pylist()) == {"train", "val"}
        assert smaller < (smaller := set(by_video(catalog, "path")))
    assert catalog.notes == ("data.limit keeps 20 of 46 videos; scores cover only those.",)


def test_the_seed_picks_the_videos_and_scoring_picks_the_same(mostly_unlabelled):
    chosen = read("ego4d", mostly_unlabelled, limit=9).videos["video_id"]
    assert read("ego4d", mostly_unlabelled, limit=9, split_seed=1).videos["video_id"] != chosen
    settings = DataSettings(kind="ego4d", root=mostly_unlabelled, limit=9)
    assert read_catalog(settings, need_videos=False).videos["video_id"] == chosen


def test_a_limit_too_small_for_both_splits_is_refused(mostly_unlabelled):
    with pytest.raises(DataError, match="Use 2 or more"):
        read("ego4d", mostly_unlabelled, limit=1)


def test_ids_keep_missing_videos_as_coverage(mostly_unlabelled):
    catalog = read("ego4d", mostly_unlabelled, ids="v0.mp4, v3,v4-clip")
    assert (in_split(catalog, "train"), in_split(catalog, "val")) == ({"v0"}, {"v3", "v4"})
    assert catalog.notes[-1] == "1 of 2 val videos are not on disk: v3."
    with pytest.raises(DataError, match="is called 'v99'"):
        read("ego4d", mostly_unlabelled, ids=["v0", "v99"])


def test_a_videos_id_selects_its_clips(tmp_path):
    write_ego4d(tmp_path, [ego4d_video(name, "val", steady_actions(2)) for name in "ab"], source="clips")
    assert in_split(read("ego4d", tmp_path, ids="a"), "val") == {"a-clip"}


def test_ids_that_look_like_numbers_survive(tmp_path):
    touch(tmp_path, "001.mp4", "1.mp4", "010.mp4", "8.mp4", "sub/001.mp4")
    (tmp_path / "ids.txt").write_bytes(b"\xef\xbb\xbf001 \r\n\r\n010\r\n")
    for ids in ("001,010", ["001", "010"], str(tmp_path / "ids.txt")):
        assert in_split(read("folder", tmp_path, ids=ids), "train") == {"001", "010"}
    with pytest.raises(ValidationError, match="as text"):
        DataSettings(ids=[8])


@pytest.mark.parametrize("ids", [["001"], ["a.txt"], "ids.txt", None])
def test_settings_survive_json(ids):
    settings = DataSettings(kind="ucf101", root="~/data", ids=ids, folds="3,1", crop=["0", "0", "0.5", "1"])
    assert DataSettings.model_validate_json(settings.model_dump_json()) == settings
    assert settings.root.is_absolute() and "~" not in settings.root.parts


@pytest.mark.parametrize(
    "bad", [{"crop": "0.6,0,0.5,1"}, {"crop": "0,0,0,1"}, {"crop": "0,0,640,480"}, {"folds": 4}, {"val_share": 1}]
)
def test_settings_out_of_bounds_are_refused(bad):
    with pytest.raises(ValidationError):
        DataSettings(**bad)


def test_settings_import_nothing_heavy():
    check = "import sys, data_specs.settings; sys.exit(any(name in sys.modules for name in ('pyarrow', 'numpy')))"
    subprocess.run([sys.executable, "-c", check], check=True)
