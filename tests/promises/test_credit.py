"""No score or verdict gives credit that was not earned."""

import csv
import functools
import itertools
import json
import math
import re
import shutil
import statistics

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from tests.layouts import ego4d_video, steady_actions, write_ego4d
from tests.promises.user import by_prefix, cycles, film, numbered

pytestmark = pytest.mark.acceptance

NO_LEARNING = ("pretrain.steps=1", "pretrain.learning_rate=1e-12")
FOLDER = ("folder", "data.root=videos", "shards.workers=1", "tasks=boundary_free", "pretrain.batch_size=4")
FOLDER += ("encoder.name=conv", "encoder.size=16", "encoder.width=16", "probe.futures=20", "probe.tuning_windows=20")
AT_ANY_MOMENT = ("tiny.yaml", "tasks=boundary_free", "encoder.frozen=true", "protocol.observed=4", "probe.epochs=10")
RUNS = {"folder": (*FOLDER, "protocol.horizon=2", "protocol.agnostic_horizon=2"), "own": AT_ANY_MOMENT}
RUNS["aggregated"] = (*AT_ANY_MOMENT, "probe.features=aggregated")


@pytest.fixture(scope="module")
def unlearnt(new_user):
    """Runs that learn nothing on a cycle of five steps, where the order of the clips tells what comes next."""
    user, names = new_user(), numbered(train=6, val=4)
    user.film(cycles(names, 20), 3.2, split=by_prefix(names))
    start = user.mvp("pretrain", "tiny.yaml", "pretrain.method=none").checkpoint
    save_file(load_file(start / "backbone.safetensors"), user.folder / "theirs.safetensors", {"by": "someone else"})
    words = (*NO_LEARNING, f"encoder.weights={user.folder / 'theirs.safetensors'}", "pretrain.method=mvp-centred")
    return functools.cache(lambda name: user.mvp("run", *RUNS[name], *words))


@pytest.mark.parametrize("name", RUNS)
def test_a_method_that_learns_nothing_does_not_outscore_the_encoder_as_loaded(unlearnt, name):
    ours, loaded, blind = map(unlearnt(name).scores("map_mean").get, ("mvp-centred", "as-loaded", "blind"))
    assert ours > blind + 0.1
    assert ours <= loaded + 0.005, f"{ours:.3f} against {loaded:.3f} for as-loaded"


def test_the_report_does_not_credit_a_pretraining_that_learns_nothing(unlearnt):
    (verdict,) = unlearnt("folder").verdicts
    assert "better" not in verdict, verdict


def test_the_default_pooling_is_not_worse_than_averaging(user):
    (user.folder / "own.yaml").write_text(
        "{demo: {}, data: {kind: ego4d, name: demo, generated: true, flip: false}, encoder: {name: conv, size: 32},"
        " pretrain: {batch_size: 16, learning_rate: 0.001, checkpoints: 1}}"
    )
    small = ("demo.train_videos=30", "demo.val_videos=10", "shards.workers=1", "tasks=order_agnostic")
    default, averaged = (
        user.mvp("run", "own.yaml", *small, "pretrain.steps=20", *words).scores("map_mean")["mvp"]
        for words in ([], ["probe.features=averaged"])
    )
    assert default > averaged - 0.02, f"{default:.3f} by default, and {averaged:.3f} averaged"


CELLS = """
import itertools, json, sys
from pipelines.api import load_recipe
cells = [
    load_recipe(sys.argv[1], [f"{key}={value}" for key, value in zip(grid, values)]).model_dump(mode="json")
    for grid in load_recipe(sys.argv[1]).sweep or [{}]
    for values in itertools.product(*grid.values())
]
print(json.dumps(cells))
"""


def test_the_demo_has_the_default_pooling_and_the_papers_tables_keep_theirs(user):
    names = ("demo", "ego4d", "mvp-table1")
    poolings = {name: {cell["probe"]["features"] for cell in user.python(CELLS, name)} for name in names}
    assert poolings == {"demo": {"best"}, "ego4d": {"best"}, "mvp-table1": {"aggregated"}}, poolings


def guess(user, validation_videos):
    """A run that learns nothing, on videos that do not show their labels."""
    names = numbered(train=6, val=validation_videos)
    for name in names:
        film(user.videos / f"{name}.mp4", 16)
    steps = np.random.default_rng(0).integers(0, 5, (len(names), 10))
    user.label(dict(zip(names, steps, strict=True)), split=by_prefix(names))
    return user.mvp("run", "tiny.yaml", *NO_LEARNING, "tasks=order_agnostic,order_specific,boundary_free")


@pytest.fixture(scope="module")
def guessing(new_user):
    return guess(new_user(), 6)


def test_differences_are_paired_on_the_same_resamples(unlearnt):
    reply = unlearnt("own")
    assert "differences" in reply.data, f"the reply has only {sorted(reply.data)}"
    found = {row["control"]: row for row in reply.data["differences"] if row["metric"] == "map_mean"}
    value, low, high = (reply.scores("map_mean", field) for field in ("value", "low", "high"))
    assert found["blind"]["value"] == pytest.approx(value["mvp-centred"] - value["blind"])
    assert found["as-loaded"]["high"] - found["as-loaded"]["low"] < (high["as-loaded"] - low["as-loaded"]) / 2
    assert all(row["outcome"] != "better" or row["low"] * row["high"] > 0 for row in reply.data["differences"])


def test_a_gain_that_is_luck_is_not_called_better(guessing):
    assert len(guessing.verdicts) == 3
    credited = [verdict for verdict in guessing.verdicts if "better" in verdict]
    assert not credited, credited[0]


def test_one_validation_video_gets_no_verdict(user):
    verdicts = guess(user, 1).verdicts
    assert [verdict.partition(":")[0] for verdict in verdicts] == ["No verdict"] * 3, " ".join(verdicts)


def test_the_report_leads_with_the_edit_distance_of_the_joint_rule(guessing):
    rows = (row for row in guessing.data["metrics"] if (row["task"], row["method"]) == ("order_specific", "mvp"))
    shown = {row["metric"]: f"{row['value']:.3f}" for row in rows}
    joint, sampled = shown["ed_action_joint"], shown["ed_action"]
    assert joint != sampled
    lead = re.search(r'lower is better.*?"number lead">([\d.]+)<', guessing.page, re.DOTALL)[1]
    assert lead == joint, f"it leads with {lead}, where joint is {joint} and sampled is {sampled}"


@pytest.fixture(scope="module")
def dead(new_user):
    """A run whose weight decay wipes out its weights."""
    user, names = new_user(), numbered(train=4, val=2)
    user.film(cycles(names), split=by_prefix(names))
    words = ("pretrain.steps=20", "pretrain.learning_rate=1e-9", "pretrain.weight_decay=1e9")
    return user.mvp("run", "tiny.yaml", "pretrain.method=cvrl", *words)


def last_loss(reply):
    """Over the last fifth of the training."""
    points = json.loads((reply.checkpoint / "curves.json").read_text())
    return statistics.fmean(point["loss"] for point in points[-math.ceil(len(points) / 5) :])


# With each method's batch of 192 clips, the loss of a model that scores all candidates alike.
BATCH_AND_CHANCE = {
    "cpc": (16, math.log(16 * 8)),
    "lstcl": (16, 4 * 0.2 * math.log(16)),
    "cvrl": (96, math.log(2 * 96 - 1)),
    "cvrl-sequence": (16, math.log(2 * 16 - 1)),
    "constcl": (16, 2 * math.log(2 * 16 - 1)),  # its region term adds under 0.1%
}


@pytest.fixture(scope="module")
def baselines(new_user):
    return new_user()


@pytest.mark.parametrize("method", BATCH_AND_CHANCE)
def test_a_baseline_learns_its_task_on_the_demo_with_its_defaults(baselines, method):
    batch, chance = BATCH_AND_CHANCE[method]
    words = (f"pretrain.method={method}", f"pretrain.batch_size={batch}", "pretrain.steps=300", "seed=11")
    loss = last_loss(baselines.mvp("pretrain", "demo", *words, "pretrain.checkpoints=1", "shards.workers=1"))
    assert loss < 0.98 * chance, f"the loss ends at {loss:.2f}, and chance is {chance:.2f}"


def test_a_loss_that_ends_at_chance_is_stated(dead):
    assert last_loss(dead) == pytest.approx(math.log(2 * 4 - 1), abs=0.01)
    assert "and chance is 1.95" in dead.notes, f"the loss is {last_loss(dead):.2f}, and the notes are {dead.notes!r}"
    assert "and chance is 1.95" in dead.page


def test_collapsed_features_are_stated(dead):
    assert load_file(dead.checkpoint / "backbone.safetensors")["encoder.layers.3.0.weight"].abs().max() < 1e-6
    assert "collapsed" in dead.notes, f"the last layer's weights are zero, and the notes are {dead.notes!r}"
    assert "collapsed" in dead.page


def test_the_table_recipes_give_methods_that_contrast_whole_samples_enough_negatives(user):
    sizes = {cell["pretrain"]["method"]: cell["pretrain"]["batch_size"] for cell in user.python(CELLS, "mvp-table1")}
    few = {method: sizes[method] for method in ("cvrl", "cvrl-sequence", "lstcl", "constcl") if sizes[method] < 100}
    assert not few, f"samples in a batch: {few}"


def test_every_cell_of_the_ablation_figure_trains_for_the_same_steps(user):
    cells = user.python(CELLS, "mvp-figure5")
    (length,) = {tuple(cell["pretrain"][key] for key in ("steps", "clip_budget", "epochs")) for cell in cells}
    assert length[1:] == (None, None), f"a budget of {length[1]:,} clips decides the steps, and samples differ in clips"


def test_the_encoders_of_the_recognition_table_see_about_the_same_span(user):
    cells = user.python(CELLS, "equivariant-table1")
    spans = {c["encoder"]["name"]: (c["encoder"]["frames"] - 1) * c["protocol"]["frame_stride"] + 1 for c in cells}
    assert max(spans.values()) < 1.1 * min(spans.values()), f"frames spanned: {spans}"


def test_a_video_shorter_than_the_span_is_not_scored_on_its_last_frame_repeated(user):
    for split, step, number in itertools.product(("train", "val"), (1, 2), range(10)):
        film(user.videos / f"{split}/{step}/{number}.mp4", 1.6, lambda sec, step=step: step * (0.2 < sec < 1.4))
    words = ("tasks=recognition", "pretrain.method=none", "protocol.frame_stride=16", "probe.epochs=10")
    top1 = user.mvp("run", "tiny.yaml", *words).scores("top1")["none"]
    assert top1 == 1, f"top-1 is {top1:.2f} on two classes that differ in all but their first and last frames"


@pytest.fixture(scope="module")
def quoted(new_user):
    """The tasks with a published figure beside them: on a whole stand-in for Ego4D v1, then with one video missing."""
    user = new_user()
    splits = by_prefix(numbered(train=2, val=2))
    videos = [ego4d_video(uid, split, steady_actions(16)) for uid, split in splits.items()]
    write_ego4d(user.videos, videos, film, version="v1", verbs=115, nouns=478)

    def tasks():
        words = ("data.kind=ego4d", "tasks=order_agnostic,remainder", "protocol.observed=4")
        sheet = user.mvp("run", "tiny.yaml", *words, "protocol.agnostic_horizon=8").beside_report("scores.csv")
        rows = (row for row in csv.DictReader(sheet.splitlines()) if row["metric"] == "map_mean" and row["paper_value"])
        return {row["task"]: row["paper_value"] for row in rows}

    whole = tasks()
    shutil.rmtree(user.workspace)  # or its shards would stand in for the file
    (user.videos / "v1/full_scale/val1.mp4").unlink()
    return {"whole": whole, "partial": tasks()}


def test_a_published_figure_is_quoted_for_its_own_task_alone(quoted):
    assert quoted["whole"] == {"order_agnostic": "0.3125"}, f"quoted: {quoted['whole']}"


def test_no_published_figure_is_quoted_beside_a_partial_download(quoted):
    assert not quoted["partial"], f"quoted with half of the validation videos: {quoted['partial']}"
