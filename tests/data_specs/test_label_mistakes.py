"""Label files that could be read wrongly with no sign of it."""

import pytest

from data_specs.errors import DataError
from tests.data_specs.reading import by_video, in_split, read, rows, touch

HEADER = "video,start,end,label"
BORIS = "Observation id,Source,Behavior,Behavior type,Start (s),Stop (s),Media file name"


@pytest.fixture
def folder(tmp_path):
    """Reads the videos a, b and c beside the given files, which are text or bytes."""
    touch(tmp_path, "a.mp4", "b.mp4", "c.mp4")

    def read_with(files, **settings):
        for name, content in files.items():
            touch(tmp_path, name)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read("folder", tmp_path, **settings)

    return read_with


def table(*videos, label="x"):
    return "\n".join([HEADER, *(f"{video},0,2,{label}" for video in videos)])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels.csv": table("a", label="crème").encode("cp1252"), "old/labels.csv": table("a")}, "not UTF-8"),
        ({"d1/x.csv": table("a"), "d2/y.csv": table("b", label="crème").encode("cp1252")}, r"y\.csv.*not UTF-8"),
        ({"one.txt": table("a"), "two.txt": table("b").encode("utf-16")}, r"two\.txt.*not UTF-8"),
        ({"meta/steps.txt": table("a").encode("utf-16")}, "not UTF-8"),
        ({"train.csv": table("a"), "val.xlsx": ""}, r"val\.xlsx: workbooks are not read"),
        ({"d1/steps.csv": table("a"), "d2/steps.xlsx": ""}, r"steps\.xlsx: workbooks are not read"),
    ],
)
def test_a_file_that_is_not_understood_is_not_passed_over(folder, files, message):
    with pytest.raises(DataError, match=message):
        folder(files)


def test_workbooks_and_notes_may_lie_beside_the_labels(folder):
    others = {"labels.xlsx": "", "schedule.xlsx": "", "notes.txt": "crème".encode("cp1252")}
    assert len(folder({"labels.csv": table("a", "b")} | others).segments) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "video,Step,Operation,start,end\na,1,pick,0,2\nb,1,screw,0,2",
            "'Step' and 'Operation' could each be the label",
        ),
        (f"{HEADER}\na,0,2,x\na,3,y", "line 3: 'y' is not a time"),
        (f"{HEADER}\na,0,2,x\na;3;4;y", "line 3: the whole row is in one cell"),
        (f'{HEADER}\na,0,2,x\n"a,3,4,""take, put"""', "line 3: the whole row is in one cell"),
        ("video,start,Dauer,label\na,0,4,x\na,4,3,y", "is 'Dauer' the end of each action, or its duration"),
        ("video,start,Ende,label\na,0,4,x\na,4,-,y\na,5,9,y", "is 'Ende' the end"),
        ("video,start,Finished,label\na,0,00:00:04:00,x", "is 'Finished' the end"),
        ("video,time,behavior,status\na,1,x,START\na,4,x,STOP", "'status' makes starts and stops rows of their own"),
        ("video,fps,start_frame,length,label\na,25,25,50,x", "'start_frame' has a unit, but 'length' has none"),
        ("video,Start (min),Duration,label\na,1,0.5,x", "has a unit, but 'Duration' has none"),
        ("video,start min,start sec,end min,end sec,label\na,1,5,1,20,x", "may be parts of the start"),
        ("video,Start (hh:mm),End (hh:mm),label\na,0:01,0:02,x", "has hours and minutes"),
        ('video,"Start\n(s)",end,label\na,0,2,x\na,3,2,x', "line 4: the end, 2, is not after"),
        (f"{HEADER}\nC:/d1/a.mp4,0,2,x\nC:/d2/a.mp4,3,4,y", "could both be a"),
        ("Behavior,Behavior type,Start (s),Media file name\nx,STATE,1,a.mp4", r"no column 'Stop \(s\)'"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(folder, text, message):
    with pytest.raises(DataError, match=message):
        folder({"labels.csv": text})


@pytest.mark.parametrize(
    "text",
    [
        "video,Step,Operation,start,end\na,7,pick,0,2\nb,3,screw,0,2",
        'Movie,"Start\n(s)","End\n(s)",label\na,0,2,pick\nb,0,2,screw',
        "video,Start (ms),end,label\na,0,0:02,pick\nb,0,0:02,screw",
    ],
)
def test_a_table_with_one_meaning_is_read(folder, text):
    catalog = folder({"labels.csv": text})
    assert rows(catalog.segments, "video_id", "end_sec", "verb") == [("a", 2, 0), ("b", 2, 1)]
    assert catalog.classes["name"].to_pylist() == ["pick", "screw"]


def test_instants_may_be_numbered(folder):
    catalog = folder({"labels.csv": "id,video,time,frame,event\n1,a,4,100,x\n2,a,5,125,y"})
    assert rows(catalog.segments, "start_sec", "end_sec") == [(4, 4), (5, 5)]


@pytest.mark.parametrize("held", "abc")
@pytest.mark.parametrize("name", ["line2_{}.csv", "{}_actions.csv", "labels/{}/steps.csv"])
def test_a_split_in_the_label_files_paths_is_followed(folder, name, held):
    files = {name.format("train"): table(*"abc".replace(held, "")), name.format("test"): table(held)}
    assert in_split(folder(files), "val") == {held}


@pytest.mark.parametrize("held", "abc")
def test_a_split_under_the_heading_group_is_followed(folder, held):
    sides = dict(zip("abc".replace(held, ""), ("train", "test"), strict=True)) | {held: "val"}
    text = "\n".join([f"{HEADER},group", *(f"{video},0,2,x,{side}" for video, side in sides.items())])
    assert by_video(folder({"labels.csv": text}), "split") == sides


def test_a_table_that_is_named_after_its_video_names_no_split(folder):
    own = "start,end,label\n0,2,x"
    assert len(folder({"a.csv": own, "test.csv": own, "test.mp4": ""}).segments) == 2


def test_a_second_camera_in_boris_is_the_same_recording(folder):
    text = f"{BORIS}\n1,player #1:a.mp4,x,STATE,0,2,a.mp4\n2,player #1:b.mp4|player #2:c.mp4,x,STATE,0,2,b.mp4"
    catalog = folder({"events.csv": text})
    parents = by_video(catalog, "parent_id")
    assert parents["a"] != parents["b"] == parents["c"]
    assert catalog.segments["video_id"].to_pylist() == ["a", "b"]
