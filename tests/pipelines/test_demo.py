import numpy as np
import pytest

from mvp.objectives import OBJECTIVES
from pipelines.api import run
from pipelines.config.demo import DemoSettings
from pipelines.datasets.demo.activities import SHAPES, VERBS, render
from pipelines.datasets.demo.dataset import write_dataset


@pytest.mark.parametrize("verb", range(len(VERBS)))
def test_the_labelled_shape_moves_in_the_labelled_direction(verb):
    noun = 2 * verb
    clip = np.array(list(render(np.random.default_rng(verb), np.array([[verb, noun]]), fixed_scene=False)))[:8]
    first, last = (np.argwhere(frame.min(axis=2) >= 170) for frame in (clip[0], clip[-1]))
    shape = np.argwhere(SHAPES[noun])
    assert np.array_equal(first - first.min(0), shape - shape.min(0))
    assert tuple(np.sign(last[0] - first[0])[::-1]) == list(VERBS.values())[verb]


@pytest.mark.parametrize(("fixed", "scenes"), [(True, 1), (False, 6)])
def test_scenes_change_with_each_clip_unless_they_are_fixed(fixed, scenes):
    frames = render(np.random.default_rng(0), np.zeros((3, 2), int), fixed_scene=fixed)
    assert len({frame[0].tobytes() for frame in frames}) == scenes


def test_the_files_depend_on_the_seed_alone(tmp_path):
    def files(name, seed):
        write_dataset(tmp_path / name, DemoSettings(seed=seed, train_videos=2, val_videos=1, actions=8))
        return [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.*"))]

    assert files("a", 1) == files("b", 1) != files("c", 2)


def scores(result, task):
    return {(row["method"], row["metric"]): row["value"] for row in result.metrics if row["task"] == task}


@pytest.mark.acceptance
@pytest.mark.parametrize("seed", [101, 102, 103])
def test_mvp_beats_both_controls_and_the_joint_rule_beats_sampling(tmp_path, seed):
    result = run("demo", f"seed={seed}", f"demo.seed={seed}", workspace=tmp_path)
    precision, distance = scores(result, "order_agnostic"), scores(result, "order_specific")
    assert precision["mvp", "map_mean"] >= 0.10 + max(precision[name, "map_mean"] for name in ("random-init", "blind"))
    assert distance["mvp", "ed_action_joint"] < distance["mvp", "ed_action"]


@pytest.mark.acceptance
def test_centred_mvp_learns_with_fixed_scenes(tmp_path):
    gains = []
    for seed in (11, 12, 13):
        words = (f"seed={seed}", "pretrain.method=mvp-centred", "demo.scenes=fixed", "tasks=order_agnostic")
        precision = scores(run("demo", *words, workspace=tmp_path), "order_agnostic")
        gains.append(precision["mvp-centred", "map_mean"] - precision["random-init", "map_mean"])
    assert np.mean(gains) >= 0.10


@pytest.mark.acceptance
def test_centred_mvp_keeps_up_with_plain_mvp_where_scenes_vary(tmp_path):
    def precision(method, seed):
        words = (f"seed={seed}", f"pretrain.method={method}", "tasks=order_agnostic")
        return scores(run("demo", *words, workspace=tmp_path), "order_agnostic")[method, "map_mean"]

    assert np.mean([precision("mvp", seed) - precision("mvp-centred", seed) for seed in (11, 12, 13)]) <= 0.02


def test_edit_distance_leads_with_the_joint_rule(demo_run):
    leads = {verdict["task"]: verdict["metric"] for verdict in demo_run.result.verdicts}
    assert leads["order_specific"] == "ed_action_joint"


@pytest.mark.acceptance
@pytest.mark.parametrize("method", OBJECTIVES)
def test_every_method_learns_under_its_defaults(tmp_path, method):
    words = (f"pretrain.method={method}", "pretrain.steps=300", "seed=11")
    result = run("demo-methods", *words, workspace=tmp_path, until="pretrain")
    assert not [note for note in result.notes if "chance" in note or "collapsed" in note]
