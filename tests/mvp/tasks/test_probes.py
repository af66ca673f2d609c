from functools import partial

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import StandardScaler

from mvp.heads.linear.fitting import Rows, fit_layer, train
from mvp.heads.linear.layers import LinearLayer
from mvp.tasks import ProbeSettings, ProtocolSettings
from mvp.tasks.examples import held_out
from tests.mvp.tasks.datasets import evaluate, features_of, fit, scripted, task_for, values_of, with_column


def test_the_probe_reaches_the_optimum_of_penalised_logistic_regression():
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(400, 6)) * 0.4 ** np.arange(6) @ rng.normal(size=(6, 6)) * 50 + 7).astype(np.float32)
    standard = StandardScaler().fit_transform(features)
    classes = (standard[:, :3] + rng.gumbel(size=(400, 3))).argmax(axis=1)
    inputs, targets = (
        torch.tensor(features),
        {"step": torch.tensor(classes[:, None]), "set": torch.tensor(classes[:, None] == 0)},
    )
    head = LinearLayer.initial(inputs, targets, {"step": 3, "set": 1})
    head = train(head, Rows(head, inputs), targets, ProbeSettings(), 0.07, 0.02, 0)
    reference, logits = LogisticRegression(alpha=0.02 * 400), head(inputs)
    expected = reference.fit(standard, classes).predict_proba(standard)
    np.testing.assert_allclose(logits["step"][:, 0].softmax(dim=1).detach(), expected, atol=0.03)
    expected = reference.fit(standard, classes == 0).predict_proba(standard)[:, 1:]
    np.testing.assert_allclose(logits["set"].sigmoid().detach(), expected, atol=0.03)


@pytest.mark.parametrize(("telling", "decay"), [(True, 0.0001), (False, 1.0)])
def test_held_out_rows_choose_the_penalty(telling, decay):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 20)).astype(np.float32)
    targets = {"set": (features if telling else rng.normal(size=(300, 20)))[:, :4] > 0}
    initial, probe = partial(LinearLayer.initial, classes={"set": 4}), ProbeSettings(epochs=8)
    trial, final, settings = fit_layer(initial, features, targets, np.arange(300) < 100, probe, 0, "cpu")
    assert float(settings["weight_decay"]) == pytest.approx(decay)
    np.testing.assert_allclose(trial.feature_mean, features[100:].mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(final.feature_mean, features.mean(axis=0), atol=1e-6)


def test_whole_units_are_held_out_and_they_are_groups_when_the_dataset_is_split_by_group():
    by_video = scripted(train=20, val=4, test=0)
    by_group = with_column(by_video, "videos", "group", [f"g{n // 4}" for n in range(24)])
    for catalog, distinct in ((by_video, 20), (by_group, 5)):
        units = task_for("order_specific", catalog).examples("train").units
        held = held_out(units, 0.2, seed=0)
        assert (len(set(units)), len(set(units[held]))) == (distinct, distinct // 5)
        assert not set(units[held]) & set(units[~held])


def test_the_blind_control_scores_the_prevalence():
    task = task_for("order_agnostic", scripted())
    blind, prevalence = task.evaluate_controls(seed=0)["blind"], task.examples("val").targets["noun_set"].mean(axis=0)
    assert values_of(blind.scores)["map_noun"] == pytest.approx(prevalence[prevalence > 0].mean())
    frequencies = task.examples("train").targets["noun_set"].mean(axis=0)
    np.testing.assert_allclose(blind.predictions["noun_probabilities"][0], frequencies, atol=0.002)


def test_a_window_with_nothing_to_see_gets_the_blind_prediction_and_is_counted():
    task = task_for("order_agnostic", scripted(), clip_frames=40)  # the first two actions end at frame 32
    hidden = ~task.examples("val").visible
    found = evaluate(task, fit(task, features_of(task, "train")), features_of(task, "val"), seed=0)
    blind = task.evaluate_controls(seed=0)["blind"].predictions["verb_probabilities"]
    assert hidden.sum() == 12 and "; 12 blind fallbacks" in found.scores[0].protocol
    np.testing.assert_allclose(found.predictions["verb_probabilities"][hidden], blind[hidden], atol=0.03)
    assert abs(found.predictions["verb_probabilities"] - blind)[~hidden].mean() > 0.1


def test_recognition_averages_softmax_over_views_and_also_scores_the_centre_crop():
    task = task_for("recognition", scripted(val=60), ProtocolSettings(temporal_views=2, spatial_views=10))
    state, features = fit(task, features_of(task, "train")), features_of(task, "val", noise=6)
    found, truth = evaluate(task, state, features, seed=0), task.examples("val").targets["class"]
    inputs = (torch.tensor(features) - state["head.feature_mean"]) / state["head.feature_scale"]
    views = (inputs @ state["head.class_weight"].T + state["head.class_bias"]).softmax(dim=2).numpy()
    expected = {
        "top1": (views.mean(axis=1).argmax(axis=1) == truth[:, 0]).mean(),
        "top5": (views.mean(axis=1).argsort(axis=1)[:, -5:] == truth).any(axis=1).mean(),
        "top1_one_crop": (views[:, [0, 10]].mean(axis=1).argmax(axis=1) == truth[:, 0]).mean(),
    }
    assert expected["top1_one_crop"] < expected["top1"]
    assert {name: values_of(found.scores)[name] for name in expected} == pytest.approx(expected)


def test_retrieval_equals_a_plain_ranking_by_cosine_similarity():
    catalog = scripted(train=60, val=300, test=0, actions=24)
    catalog = with_column(catalog, "videos", "class_id", [n % (5 if n < 60 else 6) for n in range(360)])
    task = task_for("retrieval", catalog)
    gallery, queries = (
        features_of(task, split, noise=8) * np.arange(1, 49, dtype=np.float32) for split in ("train", "val")
    )
    scored = evaluate(task, fit(task, gallery), queries, seed=0)
    found = values_of(scored.scores)
    scaler = StandardScaler().fit(gallery.mean(axis=1))
    similarities = cosine_similarity(*(scaler.transform(each.mean(axis=1)) for each in (queries, gallery)))
    ranked = task.examples("train").targets["class"][:, 0][np.argsort(-similarities, axis=1)]
    nearest = np.array(task.examples("train").keys)[np.argsort(-similarities, axis=1)[:, :5]]
    assert (scored.predictions["nearest"] == nearest).all()
    assert scored.predictions["nearest_answer"].tolist() == [[f"class{n}" for n in row[:5]] for row in ranked]
    assert "recall_at_10" not in found  # there are six classes
    for k in (1, 5):
        assert found[f"recall_at_{k}"] == pytest.approx(
            (ranked[:, :k] == task.examples("val").targets["class"]).any(1).mean()
        )
