"""Whole runs on datasets in their real layouts."""

import csv
import json
import shutil
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from data_specs.errors import DataError
from pipelines.api import run
from tests import layouts
from tests.layouts import ego4d_video, steady_actions
from tests.videos import write_video

TINY = ("encoder.name=conv", "encoder.width=16", "pretrain.steps=2", "pretrain.batch_size=4", "probe.epochs=2")
SHORT_WINDOWS = ("protocol.observed=2", "protocol.horizon=3", "protocol.agnostic_horizon=3")


def stand_in(path, seconds, rate=10, changed_from=None):
    """Noise that depends on the file's name; other noise from the frame `changed_from` on."""

    def picture(number, width, height):
        changed = changed_from is not None and number >= changed_from
        cells = np.random.default_rng([zlib.crc32(path.name.encode()), number, changed]).integers(0, 255, (4, 4, 3))
        return cells.astype(np.uint8).repeat(height // 4, 0).repeat(width // 4, 1)

    path.parent.mkdir(parents=True, exist_ok=True)
    codec = {"codec": "mpeg4"} if path.suffix == ".avi" else {"options": {"qp": "0", "preset": "ultrafast"}}
    write_video(path, int(np.ceil(seconds * rate)), rate, size=(32, 32), picture=picture, **codec)


def results_of(result):
    return json.loads(result.report.with_name("results.json").read_text())


def trained_on(result):
    checkpoints = [Path(stage.path) for stage in result.stages if stage.name == "pretrain"]
    return [{video["video_id"] for video in json.loads((path / "videos.json").read_text())} for path in checkpoints]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    """EPIC-55 validates on P01_05, which EPIC-100 trains on. Ego4D's `copy` repeats its validation video."""
    folder, actions = tmp_path_factory.mktemp("datasets"), steady_actions(14)
    splits = {"a": "train", "b": "train", "plain": None, "held": "val", "hidden": "test"}
    videos = [ego4d_video(uid, split, actions) for uid, split in splits.items()]
    layouts.write_ego4d(folder / "ego4d", videos, stand_in)
    shutil.copy(folder / "ego4d/v2/full_scale/held.mp4", folder / "ego4d/v2/full_scale/copy.mp4")
    older = {f"P01_0{number}": actions for number in range(1, 6)}
    layouts.write_epic55(folder / "epic", folder / "epic55", older, stand_in)
    layouts.write_epic100(folder / "epic", folder / "epic100", older, {"P02_11": actions}, stand_in)
    return folder


def epic(key, folder, edition):
    return f"{key}.root={folder / 'epic'}", f"{key}.annotations={folder / edition}"


def test_one_checkpoint_is_scored_on_three_datasets_and_saw_none_of_their_evaluation_videos(datasets, tmp_path, read):
    transfer = (*epic("transfer.epic55", datasets, "epic55"), *epic("transfer.epic100", datasets, "epic100"))
    words = (f"data.root={datasets / 'ego4d'}", *transfer, "tasks=order_agnostic,order_specific,remainder")
    run("ego4d", *words, *TINY, *SHORT_WINDOWS, "pretrain.steps=10", workspace=tmp_path, until="pretrain")
    assert read == {"a", "b", "plain"}
    result = run("ego4d", *words, *TINY, *SHORT_WINDOWS, "pretrain.steps=10", workspace=tmp_path)
    assert trained_on(result) == [{"a", "b", "plain"}]
    assert {row["dataset"] for row in result.metrics if row["method"] == "mvp"} == {"ego4d", "epic55", "epic100"}
    submission = json.loads((tmp_path / results_of(result)["models"][0]["submissions"]["order_specific"]).read_text())
    assert set(submission) == {f"hidden-clip_{index}" for index in range(1, 11)}


@pytest.fixture
def read(monkeypatch):
    """The ids of the videos whose pixels have been loaded."""
    from pipelines.models.feeds import PixelFeed

    video_ids, load = set(), PixelFeed.__call__

    def watched(feed, batches, *arguments):
        def noted():
            for views in batches:
                video_ids.update(feed.video_ids[view.video] for view in views)
                yield views

        return load(feed, noted(), *arguments)

    monkeypatch.setattr(PixelFeed, "__call__", watched)
    return video_ids


def test_pretraining_on_epic100_leaves_out_the_validation_videos_of_epic55(datasets, tmp_path, read):
    words = (*epic("data", datasets, "epic100"), *epic("transfer.epic55", datasets, "epic55"), *TINY, *SHORT_WINDOWS)
    run("epic100", *words, workspace=tmp_path, until="pretrain")
    assert read == {"P01_01", "P01_02", "P01_03", "P01_04"}
    result = run("epic100", *words, workspace=tmp_path)
    assert any("left out of pretraining" in note and "P01_05" in note for note in result.notes)


@pytest.mark.parametrize("frames", [8, 16])
def test_frames_after_the_observed_part_change_no_forecast(datasets, tmp_path, frames):
    folder = shutil.copytree(datasets, tmp_path / "data")
    words = (*epic("data", folder, "epic100"), *TINY, *SHORT_WINDOWS, "tasks=order_agnostic,order_specific")

    def predictions():
        result = run("epic100", *words, f"encoder.frames={frames}", "objectives.mvp.predictions=1", workspace=tmp_path)
        evaluations = results_of(result)["models"][0]["evaluations"].values()
        return [dict(np.load(tmp_path / path / "predictions.npz")) for path in evaluations]

    before = predictions()
    stand_in(folder / "epic/EPIC-KITCHENS/P02/videos/P02_11.MP4", 14, changed_from=70)  # action 6 ends there
    after = predictions()
    for old, new in zip(before, after, strict=True):
        earlier = np.array([int(key.rpartition("_")[2]) <= 6 for key in old.pop("keys")])
        assert earlier.sum() == 6
        assert all(np.array_equal(old[name][earlier], new[name][earlier]) for name in old)
    assert any(not np.array_equal(before[0][name], after[0][name]) for name in before[0])


def test_epic100_runs_on_real_rows_and_reports_its_coverage(real_data, tmp_path):
    real, labels = real_data / "annotations/epic100", tmp_path / "labels"
    labels.mkdir()
    for path in real.glob("*.csv"):
        (labels / path.name).symlink_to(path)
    (labels / "EPIC_100_train.csv").symlink_to(real / "UDA_annotations/EPIC_100_uda_source_train.csv")
    lengths = {
        row["video_id"]: float(row["duration"]) for row in csv.DictReader((real / "EPIC_100_video_info.csv").open())
    }
    for name in ("train", "validation"):
        video_ids = [row["video_id"] for row in csv.DictReader((labels / f"EPIC_100_{name}.csv").open())]
        chosen = sorted((v for v in set(video_ids) if video_ids.count(v) >= 30), key=lengths.get)[:2]
        layouts.write_epic_videos(tmp_path / "epic", {v: lengths[v] for v in chosen}, partial(stand_in, rate=2))
    result = run("epic100", f"data.root={tmp_path / 'epic'}", f"data.annotations={labels}", *TINY, workspace=tmp_path)
    scores = {
        row["method"]: row for row in result.metrics if (row["task"], row["metric"]) == ("order_specific", "ed_verb")
    }
    assert set(scores) == {"mvp", "random-init", "blind", "group-prior"}
    assert scores["mvp"]["examples"] == sum(video_ids.count(video_id) - 23 for video_id in chosen)
    assert scores["mvp"]["coverage"] == 2 / 138


def partial_download(name, real_data, root):
    """The real sample clips, and stand-ins for a few others in each split."""
    shutil.copytree(real_data / "video" / name, root, copy_function=shutil.copyfile)
    for folder in (root, *root.iterdir()):
        folder.chmod(0o755)
    if name == "ucf101":
        clips = [f"{c}/v_{c}_g{g:02}_c01.avi" for c in ("SoccerJuggling", "Archery") for g in (1, 8, 15, 22)]
    else:
        lists = real_data / "annotations/hmdb51/testTrainMulti_7030_splits"
        clips = []
        for label in ("wave", "clap"):
            for path in sorted(lists.glob(f"{label}_test_split*")):
                tags = {tag: clip for clip, tag in map(str.split, path.read_text().splitlines())}
                clips += [f"{label}/{tags['1']}", f"{label}/{tags['2']}"]
    for clip in clips:
        if not (root / clip).exists():
            stand_in(root / clip, 3, rate=25)


@pytest.mark.parametrize("name", ["ucf101", pytest.param("hmdb51", marks=pytest.mark.acceptance)])
@pytest.mark.parametrize("encoder", ["conv", pytest.param("r3d-18", marks=pytest.mark.acceptance)])
def test_three_splits_run_on_a_partial_download(real_data, tmp_path, name, encoder):
    partial_download(name, real_data, tmp_path / name)
    data = (f"data.root={tmp_path / name}", f"data.annotations={real_data / 'annotations' / name}")
    small = (f"encoder.name={encoder}", "encoder.frames=16", "protocol.temporal_views=2", "protocol.spatial_views=1")
    result = run(name, *data, *small, "pretrain.steps=1", "pretrain.batch_size=4", workspace=tmp_path / "workspace")
    top1 = {
        r["dataset"]: r["value"] for r in result.metrics if (r["method"], r["metric"]) == ("time-equivariant", "top1")
    }
    assert top1.pop(name) == pytest.approx(np.mean(list(top1.values())))
    assert list(top1) == [f"{name}-split{fold}" for fold in (1, 2, 3)]
    assert {"recall_at_1", "recall_at_20", "top5"} <= {row["metric"] for row in result.metrics}
    if name == "ucf101":
        for video_ids, test_group in zip(trained_on(result), ("g01", "g08", "g15"), strict=True):
            assert len(video_ids) == 8 and not any(test_group in video_id for video_id in video_ids)


def test_class_folders_of_short_clips_are_scored_with_the_default_encoder(tmp_path):
    layouts.write_class_folders(tmp_path / "videos", stand_in, videos=4, seconds=1)
    words = (f"data.root={tmp_path / 'videos'}", "protocol.temporal_views=1", "encoder.size=56")
    result = run("folder", *words, workspace=tmp_path / "workspace")
    scores = {(row["task"], row["metric"]): row for row in result.metrics if row["method"] == "none"}
    assert (
        scores["recognition", "top1"]["overlap"] == scores["retrieval", "recall_at_1"]["overlap"] == "overlap unknown"
    )
    assert any("order_agnostic is left out" in note for note in result.notes)


def test_own_labels_are_scored_unless_they_lie_after_the_end_of_the_video(tmp_path):
    layouts.write_labelled_folder(tmp_path / "own", {f"day {n}": steady_actions(14) for n in range(4)}, stand_in)
    words = (f"data.root={tmp_path / 'own'}", *TINY, *SHORT_WINDOWS)
    tasks = {row["task"] for row in run("folder", *words, workspace=tmp_path / "workspace").metrics}
    assert tasks == {"order_agnostic", "order_specific", "boundary_free"}
    with (tmp_path / "own/labels.csv").open("a") as labels:
        labels.write("day 1.mp4,00:12:00,00:13:00,verb_0,noun_0\n")
    with pytest.raises(DataError, match="day 1 starts at 720 s"):
        run("folder", *words, workspace=tmp_path / "workspace")


@pytest.mark.acceptance
def test_full_size_mvit_trains_on_real_footage(real_data, tmp_path):
    words = ("encoder.name=mvit-b", "pretrain.method=mvp", "pretrain.steps=3", "pretrain.batch_size=1")
    result = run("folder", f"data.root={real_data / 'video'}", *words, workspace=tmp_path, until="pretrain")
    curves = json.loads((Path(result.stages[-1].path) / "curves.json").read_text())
    assert len(curves) == 3 and all(0 < point["loss"] < 20 for point in curves)
