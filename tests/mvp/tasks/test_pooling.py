"""`probe.features=best`."""

from unittest.mock import Mock

import numpy as np
import pytest

from mvp.heads import build_head
from mvp.heads.linear import head as linear
from mvp.heads.linear import pooling
from mvp.heads.probing import evaluate_probe, fit_probe
from tests.mvp.tasks.datasets import PROBE, Seen, features_of, scripted, task_for, values_of


def seen_with(task, split, telling):
    """Every pooling holds a noisy mean. One of them also holds a clear picture."""
    blurred, clear = features_of(task, split, noise=5), features_of(task, split)
    junk = np.random.default_rng(1).normal(size=clear.shape).astype(np.float32)
    features = {
        "averaged": clear if telling == "averaged" else blurred,
        "ordered": np.dstack([blurred, junk, junk**2, clear if telling == "ordered" else abs(junk)]),
        "both": np.dstack([blurred, clear if telling == "both" else junk]),
        "aggregated": junk,
    }
    return Seen(task.examples(split), **features)


def scored(task, head, telling):
    probe = fit_probe(task, head, seen_with(task, "train", telling), seed=0)
    return probe, evaluate_probe(task, head, probe.state, seen_with(task, "val", telling), seed=0)


@pytest.mark.parametrize("name", ["order_agnostic", "boundary_free_summary"])
@pytest.mark.parametrize("telling", ["averaged", "ordered", "both"])
def test_held_out_videos_choose_the_pooling_that_tells_most(name, telling):
    task, head = task_for(name, scripted()), build_head("linear", PROBE)
    probe, found = scored(task, head, telling)
    assert head.describe(probe.state) == {"pooling": telling}
    assert all(score.protocol.startswith(f"pooling {telling}; ") for score in found.scores)


def test_a_control_gets_its_best_where_the_method_is_probed_through_its_aggregator():
    task = task_for("order_agnostic", scripted())
    head = build_head("linear", PROBE.model_copy(update={"features": "aggregated"}))
    method, control = (scored(task, each, "ordered")[0] for each in (head, head.for_control()))
    assert [head.describe(probe.state)["pooling"] for probe in (method, control)] == ["aggregated", "ordered"]
    assert control.held_out_loss < method.held_out_loss


def test_a_control_with_the_methods_features_is_not_fitted_again(monkeypatch):
    task, head = task_for("order_agnostic", scripted()), build_head("linear", PROBE)
    monkeypatch.setattr(linear, "fit_layer", fits := Mock(wraps=linear.fit_layer))
    method, control = (scored(task, each, "ordered")[0] for each in (head, head.for_control()))
    assert fits.call_count == 1 and control.held_out_loss == method.held_out_loss

    noisier = Seen(task.examples("train"), averaged=features_of(task, "train", noise=9))
    fit_probe(task, head, noisier, seed=0)
    fit_probe(task, head, noisier, seed=1)
    assert fits.call_count == 3


def test_wide_features_lose_little_in_the_subspace_of_their_mean_and_main_changes(monkeypatch):
    task, head = task_for("order_agnostic", scripted()), build_head("linear", PROBE)

    def seen(split):
        """The clips share a scene. The last also shows the action, in a few of the directions."""
        rng, action = np.random.default_rng(2), features_of(task, split, width=30)
        clips = 3 * rng.normal(size=(len(action), 1, 96)) + 0.1 * rng.normal(size=(len(action), 4, 96))
        clips[:, -1:, :30] += action
        clips = clips.astype(np.float32)
        return Seen(
            task.examples(split), averaged=clips.mean(axis=1)[:, None], ordered=clips.reshape(len(clips), 1, -1)
        )

    def score():
        state = fit_probe(task, head, seen("train"), seed=0).state
        return values_of(evaluate_probe(task, head, state, seen("val"), seed=0).scores)["map_mean"]

    whole = score()
    monkeypatch.setattr(pooling, "CHEAP_WIDTH", 1)
    assert whole != score() > whole - 0.02 > 0.6
