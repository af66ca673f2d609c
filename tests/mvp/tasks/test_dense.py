"""Dense anticipation, against the benchmark's script written out frame by frame."""

import tarfile
from collections import Counter

import numpy as np
import pytest
import torch

from data_specs.readers import read_catalog
from data_specs.settings import DataSettings
from mvp.heads import build_head
from mvp.heads.sequence.inputs import ToldPast
from mvp.tasks import ProbeSettings, ProtocolSettings, build_task
from mvp.tasks.examples.tracks import Track, Tracks
from mvp.tasks.prediction.predictors import Predictor
from mvp.tasks.scoring.dense import chosen_classes
from pipelines.datasets.labels import labels_of
from tests.data_specs.mstcn import write_frames, write_mstcn
from tests.mvp.tasks.datasets import scripted, task_for, values_of

CELLS = [(observed, predicted) for observed in (0.2, 0.3) for predicted in (0.1, 0.2, 0.3, 0.5)]
NAMES = [f"moc_{observed * 100:.0f}_{predicted * 100:.0f}" for observed, predicted in CELLS]
RECIPES = (["SIL", "cut", "fry", "serve", "SIL"], ["SIL", "pour", "stir", "drink", "SIL"])


def dense_on(root, kind="breakfast", fold=1, **options):
    catalog = read_catalog(DataSettings(kind=kind, root=root, folds=[fold]), need_videos=False)
    return build_task("dense", labels_of(catalog, None, 10, 8), ProtocolSettings(), ProbeSettings(), options)


@pytest.fixture
def videos(tmp_path):
    rng = np.random.default_rng(0)
    found = {
        f"P{number:02}_cam01_tea": np.repeat(
            RECIPES[number // 4 % 2], rng.integers((5, 60, 30, 30, 5), (15, 90, 60, 60, 15))
        )
        for number in range(16)
    }
    write_mstcn(tmp_path, found)
    return list(found.values())[::4]


def script_moc(truths, predictions, observed):
    """A prediction has a label for each frame from the video's first on."""
    hits, frames = Counter(), Counter()
    for truth, prediction in zip(truths, predictions, strict=True):
        for frame in range(int(observed * len(truth)), min(len(truth), len(prediction))):
            frames[truth[frame]] += 1
            hits[truth[frame]] += truth[frame] == prediction[frame]
    return np.mean([hits[name] / frames[name] for name in frames])


def test_a_change_of_class_is_scored_as_the_script_scores_it(tmp_path, videos):
    """Certain of `cut` until the offset 0.12 and of `fry` from 0.16 on, so the change falls at 0.14."""
    task = dense_on(tmp_path)
    names = task.labels.names["verb"]
    classes = torch.tensor([names.index("cut" if offset < 0.14 else "fry") for offset in task.offsets])
    logits = torch.nn.functional.one_hot(classes, len(names) + 1).float().log()
    found = values_of(task.score(Predictor.of({"future": logits.expand(8, 1, -1, -1)}), task.class_frames(), 0).scores)
    for name, (observed, predicted) in zip(NAMES, CELLS, strict=True):
        predictions = [
            [
                "cut" if frame - int(observed * len(truth)) < 0.14 * len(truth) else "fry"
                for frame in range(int((observed + predicted) * len(truth)))
            ]
            for truth in videos
        ]
        assert found[name] == pytest.approx(script_moc(videos, predictions, observed))
    assert found["moc_mean"] == pytest.approx(np.mean([found[name] for name in NAMES]))


def test_the_balanced_rule_prefers_a_rare_class_unless_it_is_very_unlikely():
    probabilities = np.array([[[0.7, 0.3]] * 2, [[0.999, 0.001]] * 2])
    own = np.array([100.0, 100.0])
    assert chosen_classes(probabilities, None, own)[:, 0].tolist() == [0, 0]
    assert chosen_classes(probabilities, np.array([99.0, 1.0]), own)[:, 0].tolist() == [1, 0]


def test_a_row_of_labels_knows_no_frame_that_is_not_over():
    rng = np.random.default_rng(0)
    for _ in range(30):
        frames = np.repeat(rng.integers(4, size=8), rng.integers(1, 40, 8))
        cut = rng.integers(len(frames))
        other = np.r_[frames[:cut], (frames[cut:] + 1) % 4]
        tracks = [Track(np.arange(1, len(frames) + 1), labels) for labels in (frames, other)]
        first, second = map(ToldPast(Tracks(tracks, np.full(2, len(frames)), 50, 4, 15)).embeddings, range(2))
        known = first.known_by(np.array((cut + 0.99) / 15))
        assert np.array_equal(first.rows[:known], second.rows[:known]) and not np.array_equal(first.rows, second.rows)


def test_without_the_length_nothing_that_the_head_gets_depends_on_it(tmp_path, videos):
    def given(task):
        examples, seen = task.told_validation()["true-past"]
        return examples.step_sec[0], ToldPast(seen).embeddings(0).rows[:10].tolist()

    before = [given(dense_on(tmp_path, known_length=known)) for known in (True, False)]
    write_frames(tmp_path / "groundTruth/P00_cam01_tea.txt", [*videos[0], *["SIL"] * 50])
    after = [given(dense_on(tmp_path, known_length=known)) for known in (True, False)]
    assert before[0] != after[0] and before[1] == after[1]


def recognise_the_other_recipe(root, videos):
    swapped = dict(zip(*RECIPES, strict=True)) | dict(zip(*RECIPES[::-1], strict=True))
    for number, truth in enumerate(videos):
        for share in (0.2, 0.3):
            path = root / f"decoded/split1/obs-{share}/P{4 * number:02}_cam01_tea.txt"
            write_frames(path, [swapped[name] for name in truth[: int(share * len(truth))]])


@pytest.mark.parametrize("known_length", [True, False])
def test_labels_alone_give_every_control_and_a_wrong_recogniser_costs(tmp_path, videos, known_length):
    recognise_the_other_recipe(tmp_path, videos)
    task = dense_on(tmp_path, known_length=known_length)
    head = build_head("sequence", task.probe, {"width": 16, "members": 1, "updates": 50})
    controls = task.evaluate_controls(0) | head.evaluate_controls(task, 0, "cpu")
    found = {name: values_of(each.scores)["moc_mean"] for name, each in controls.items()}
    assert found.keys() == {control.name for control in task.controls + head.controls} - {"group-prior"}
    assert found["true-past"] > max(found["clock"], found["repeat-last"]) + 0.1
    assert found["recognised-past"] < 0.1 and found["repeat-last-recognised"] == 0


def test_mistakes_teach_recognised_past_to_doubt_and_leave_true_past_alone(tmp_path, videos):
    recognise_the_other_recipe(tmp_path, videos)

    def stated_for_the_truth(share):
        task = dense_on(tmp_path, mistaken_share=share)
        head = build_head("sequence", task.probe, {"width": 16, "members": 1, "updates": 50})
        controls, truth = head.told_past_controls(task, 0), task.examples("val").targets["future"][..., None]
        return {
            name: np.take_along_axis(each.predictions["probabilities"], truth, axis=2).mean()
            for name, each in controls.items()
        }

    trusting, doubting = stated_for_the_truth(0), stated_for_the_truth(0.6)
    assert doubting["true-past"] == trusting["true-past"]
    assert doubting["recognised-past"] > trusting["recognised-past"] + 0.1


def test_other_shares_have_names_and_other_labels_a_reason(tmp_path, videos):
    task = dense_on(tmp_path, observed_shares=[0.5], predicted_shares=[0.7])
    scores = task.evaluate_controls(0)["repeat-last"].scores
    predictions = [[truth[len(truth) // 2 - 1]] * len(truth) for truth in videos]
    assert values_of(scores)["moc_50_70"] == pytest.approx(script_moc(videos, predictions, 0.5))
    assert "50% seen and 70% predicted" in task.describe("moc_50_70_balanced").title
    assert "a label for every frame" in task_for("dense", scripted()).unsupported()


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("kind", "folds", "true", "recognised"),
    [
        (
            "breakfast",
            4,
            "63.69 50.29 43.79 34.70 68.35 54.21 44.29 36.03 49.42",
            "18.26 14.67 12.98 11.32 22.25 18.93 16.99 14.48 16.24",
        ),
        (
            "50salads",
            5,
            "37.21 24.33 18.51 8.27 39.32 18.76 11.44 5.56 20.43",
            "22.80 15.23 12.69 7.06 28.96 14.55 9.86 5.98 14.64",
        ),
    ],
)
def test_repeat_last_gives_the_reference_rows(real_data, tmp_path, kind, folds, true, recognised):
    with tarfile.open(real_data / f"datasets/{kind}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    controls = [dense_on(tmp_path / kind, kind, fold).evaluate_controls(0) for fold in range(1, folds + 1)]
    for control, expected in {"repeat-last": true, "repeat-last-recognised": recognised}.items():
        rows = [[values_of(each[control].scores)[name] for name in [*NAMES, "moc_mean"]] for each in controls]
        assert " ".join(f"{100 * value:.2f}" for value in np.mean(rows, axis=0)) == expected
