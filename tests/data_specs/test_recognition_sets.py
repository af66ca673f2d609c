from collections import Counter

import pytest

from data_specs.errors import DataError
from data_specs.readers import folds
from data_specs.settings import DataSettings
from tests.data_specs.reading import by_video, in_split, read, rows, touch
from tests.layouts import write_hmdb51, write_kinetics400, write_ucf101


def shared_parents(catalog):
    parents = by_video(catalog, "parent_id")
    train, val = ({parents[video_id] for video_id in in_split(catalog, split)} for split in ("train", "val"))
    return train & val


def test_only_ucf101_and_hmdb51_have_folds():
    assert folds(DataSettings(kind="ucf101")) == (1, 2, 3)
    assert folds(DataSettings(kind="hmdb51", folds="2")) == (2,)
    assert folds(DataSettings(kind="kinetics400")) == ()


def test_ucf101(tmp_path):
    write_ucf101(tmp_path)
    catalog = read("ucf101", tmp_path, 2)
    assert in_split(catalog, "val") == {"Archery/v_Archery_g02_c01", "Bowling/v_Bowling_g02_c01"}
    assert rows(catalog.videos, "path", "parent_id", "group", "class_id")[-1] == (
        str(tmp_path / "UCF-101/Bowling/v_Bowling_g03_c01.avi"),
        "ucf101/Bowling_g03",
        "g03",
        1,
    )


def test_ucf101_refuses_bad_lists(tmp_path):
    write_ucf101(tmp_path)
    (tmp_path / "ucfTrainTestlist/testlist01.txt").write_text("Archery/v_Archery_g02_c01.avi\n")
    (tmp_path / "ucfTrainTestlist/testlist02.txt").write_text("\nChess/v_Chess_g02_c01.avi\n")
    with pytest.raises(DataError, match="in both lists"):
        read("ucf101", tmp_path, 1)
    with pytest.raises(DataError, match=r"testlist02\.txt, line 2"):
        read("ucf101", tmp_path, 2)
    (tmp_path / "ucfTrainTestlist/trainlist03.txt").write_text("")
    with pytest.raises(DataError, match=r"trainlist03\.txt: the file is empty"):
        read("ucf101", tmp_path, 3)


def test_hmdb51_tags_are_splits_and_awkward_names_are_found(tmp_path):
    root = tmp_path / "hmdb [51]"
    write_hmdb51(root)
    catalog = read("hmdb51", root, 1)
    assert catalog.videos["path"].null_count == 0
    assert Counter(rows(catalog.videos, "split", "class_id")) == {
        (split, class_id): count for split, count in (("train", 2), ("val", 1), ("unused", 1)) for class_id in (0, 1)
    }
    assert "wave/-Film_[3]_(a&b;c)!_wave_f_nm_np1_fr_med_3" in in_split(catalog, "val")
    assert "wave/#Film_[2]_(a&b;c)!_wave_f_nm_np1_fr_med_2" in in_split(read("hmdb51", root, 2), "val")


def test_hmdb51_with_a_list_missing_from_one_split_is_refused(tmp_path):
    write_hmdb51(tmp_path)
    (tmp_path / "testTrainMulti_7030_splits/clap_test_split2.txt").unlink()
    with pytest.raises(DataError, match=r"clap_test_split2\.txt: no such file"):
        read("hmdb51", tmp_path, 2)


def test_kinetics_flat_sorted_replaced_and_missing(tmp_path):
    write_kinetics400(tmp_path)
    first, second, third = (f"-t_{digits}_000005_000015" for digits in ("00000000", "00000001", "00100000"))
    for name in (second, third):
        (tmp_path / f"train/{name}.mp4").unlink()
    replacement = f"replacement/replacement_for_corrupted_k400/{first}.mp4"
    touch(tmp_path, replacement, f"train/abseiling/{second}.mp4", "test/abcdefghijk_000001_000011.mp4")
    catalog = read("kinetics400", tmp_path)
    assert rows(catalog.videos, "path", "split", "parent_id", "class_id")[:3] == [
        (str(tmp_path / replacement), "train", "kinetics/-t_00000000", 0),
        (str(tmp_path / f"train/abseiling/{second}.mp4"), "train", "kinetics/-t_00000001", 0),
        (None, "train", "kinetics/-t_00100000", 1),
    ]
    assert (len(catalog.videos), len(in_split(catalog, "val"))) == (6, 2)
    assert catalog.classes["name"].to_pylist() == ["abseiling", "air drumming"]


def test_kinetics_that_was_arranged_by_class_and_then_moved(tmp_path):
    write_kinetics400(tmp_path)
    name = "-t_00000000_000005_000015"
    (tmp_path / "videos/train/abseiling").mkdir(parents=True)
    (tmp_path / f"videos/train/abseiling/{name}.mp4").symlink_to(tmp_path / f"old/train/{name}.mp4")
    assert by_video(read("kinetics400", tmp_path), "path")[name] == str(tmp_path / f"train/{name}.mp4")


@pytest.mark.parametrize(("fold", "train", "val"), [(1, 9_537, 3_783), (2, 9_586, 3_734), (3, 9_624, 3_696)])
def test_real_ucf101(real_data, fold, train, val):
    catalog = read("ucf101", real_data / "video/ucf101", fold, annotations=real_data / "annotations/ucf101")
    assert Counter(by_video(catalog, "split").values()) == {"train": train, "val": val}
    assert not shared_parents(catalog)
    names = catalog.classes["name"].to_pylist()
    assert len(names) == 101
    assert names.index("Hammering") < names.index("HammerThrow")
    assert names[by_video(catalog, "class_id")["HandstandPushups/v_HandStandPushups_g01_c01"]] == "HandstandPushups"
    assert len(catalog.videos["group"].unique()) == 25
    assert len(catalog.videos["path"].drop_null()) == 2


@pytest.mark.parametrize("fold", [1, 2, 3])
def test_real_hmdb51(real_data, fold):
    catalog = read("hmdb51", None, fold, annotations=real_data / "annotations/hmdb51")
    assert Counter(by_video(catalog, "split").values()) == {"train": 3_570, "val": 1_530, "unused": 1_666}
    assert len(catalog.classes) == 51
    assert not shared_parents(catalog)


def test_real_hmdb51_clips_are_found(real_data):
    catalog = read("hmdb51", real_data / "video/hmdb51", annotations=real_data / "annotations/hmdb51")
    assert len(catalog.videos["path"].drop_null()) == 4
