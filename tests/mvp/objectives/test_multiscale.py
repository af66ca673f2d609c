from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch

from mvp.config import SettingsError
from tests.mvp.objectives.cases import (
    assert_same_loss_and_gradients,
    batch,
    build,
    corpus_of,
    draw,
    first_clips,
    nce_against_all,
)

SMALL = {"observed": 2, "predictions": 3, "stride": 2}


def by_region(objective, clips, target_of):
    """Predictions and targets under (sample, horizon, l, h, w). `target_of(future maps, horizon)` gives a map."""
    predictions, targets = {}, {}
    for b, sample in enumerate(clips):
        maps = objective.backbone.encoder(sample)
        context = objective.backbone.aggregator(maps[None, :2])[0]
        for j, head in enumerate(objective.heads):
            target = target_of(maps[2:], j + 1)
            for region in product(*map(range, maps.shape[1:4])):
                predictions[b, j, *region], targets[b, j, *region] = head(context[region]), target[region]
    return predictions, targets


def running_mean(future, j):
    return sum(future[: 2 * j]) / (2 * j)


@pytest.mark.parametrize(
    ("options", "horizons", "target_of"),
    [
        ({}, 3, running_mean),
        ({"aggregation": "single"}, 1, lambda future, j: sum(future) / 6),
        ({"aggregation": "none"}, 3, lambda future, j: future[j - 1]),
        ({"stop_gradient": True}, 3, lambda future, j: running_mean(future, j).detach()),
    ],
)
def test_loss_and_gradients_equal_a_loop_over_equation_4(options, horizons, target_of):
    objective = build("mvp", **SMALL, **options)
    clips, _ = batch(objective, 2)
    assert len(objective.heads) == horizons
    reference = nce_against_all(*by_region(objective, clips, target_of), 0.1)
    assert_same_loss_and_gradients(objective, objective(clips, {}).loss, reference)


@pytest.mark.parametrize("stop_gradient", [False, True])
def test_attention_targets_attend_up_to_their_horizon_and_are_trained(stop_gradient):
    objective = build("mvp", **SMALL, targets="attention", stop_gradient=stop_gradient)
    clips, _ = batch(objective, 2)

    def target_of(future, j):
        return objective.target_attention((future.detach() if stop_gradient else future)[None, : 2 * j])[0]

    reference = nce_against_all(*by_region(objective, clips, target_of), 0.1)
    assert_same_loss_and_gradients(objective, objective(clips, {}).loss, reference)


@pytest.mark.parametrize("targets", ["mean", "attention"])
def test_targets_do_not_depend_on_later_clips(targets):
    objective = build("mvp", targets=targets)
    future = torch.randn(2, 8, 2, 2, 3, 12)
    for clip in range(8):
        changed = future.clone()
        changed[:, clip] = torch.randn(2, 2, 2, 3, 12)
        moved = (objective.future_targets(changed) != objective.future_targets(future)).transpose(0, 1).flatten(1)
        assert moved.any(1).tolist() == [clip < 2 * j for j in (1, 2, 3, 4)]


@pytest.mark.parametrize(("centring", "plain_weight"), [(1, 0), (0.5, 0.3)])
def test_centred_loss_takes_each_videos_mean_out_of_its_targets(centring, plain_weight):
    objective = build("mvp-centred", **SMALL, samples_per_video=2, centring=centring, plain_weight=plain_weight)
    clips, _ = batch(objective, 4)
    predictions, targets = by_region(objective, clips, running_mean)
    centred = {}
    for b, j, *region in targets:
        of_video = [targets[c, k, *region] for c in range(4) if c // 2 == b // 2 for k in range(3)]
        centred[b, j, *region] = targets[b, j, *region] - centring * sum(of_video) / len(of_video)
    reference = nce_against_all(predictions, centred, 0.1) + plain_weight * nce_against_all(predictions, targets, 0.1)
    assert_same_loss_and_gradients(objective, objective(clips, {}).loss, reference)


@pytest.mark.parametrize("name", ["mvp", "mvp-centred"])
def test_trains_on_cached_maps_of_a_frozen_encoder(name):
    objective = build(name)
    objective.backbone.encoder = torch.nn.Identity()
    objective(torch.randn(8, 12, 1, 1, 1, 12), {}).loss.backward()
    assert all(weight.grad.any() for weight in objective.parameters())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"offset": 1}, list(range(12))),
        ({"offset": 4, **SMALL}, [0, 1, 5, 6, 7, 8, 9, 10]),
        ({"offset": 4, **SMALL, "aggregation": "single"}, [0, 1, 5, 6, 7, 8, 9, 10]),
        ({"offset": 4, **SMALL, "aggregation": "none"}, [0, 1, 6, 8, 10]),
        ({"offset": 2, **SMALL, "frames": 16}, [0, 2, 6, 8, 10, 12, 14, 16]),
    ],
)
def test_which_clips_a_sample_holds(options, expected):
    for sample in draw(build("mvp", **options), 8):
        assert [clip - first_clips(sample)[0] for clip in first_clips(sample)] == expected
        assert all(view.frames[0] % 8 == 0 and (np.diff(view.frames) == 1).all() for view in sample.views)


@pytest.mark.parametrize(
    ("offset", "clips", "weights"),
    [("random", 200, [1] * 16), ("random", 14, [1] * 3), ("geometric", 200, 0.75 ** np.arange(16))],
)
def test_offsets_follow_their_distribution_within_what_fits(offset, clips, weights):
    samples = draw(build("mvp", corpus_of([clips] * 4), offset=offset), 1500)
    counts = Counter(first_clips(sample)[4] - first_clips(sample)[3] for sample in samples)
    assert sorted(counts) == list(range(1, len(weights) + 1))
    np.testing.assert_allclose([counts[k] / 1500 for k in sorted(counts)], weights / np.sum(weights), atol=0.03)


def test_a_fixed_offset_is_never_shortened():
    with pytest.raises(SettingsError, match=r"needs 216 unbroken frames.* has 208"):
        build("mvp", corpus_of([26]), offset=16)


@pytest.mark.parametrize("name", ["mvp", "mvp-centred"])
def test_past_and_future_share_their_crop_but_not_their_colour(name):
    for sample in draw(build(name, colour_probability=1), 8):
        colours = [view.colour.tobytes() for view in sample.views]
        assert len({view.crop for view in sample.views}) == 1
        assert len(set(colours[:4])) == len(set(colours[4:])) == 1 and colours[0] != colours[4]


def test_centred_batches_hold_distant_samples_of_each_video_under_one_crop():
    samples = draw(build("mvp-centred"), 16)
    assert len({sample.views[0].video for sample in samples}) == 4
    for first in range(0, 16, 4):
        group = samples[first : first + 4]
        assert len({(sample.views[0].video, sample.views[0].crop) for sample in group}) == 1
        assert np.diff([first_clips(sample)[0] for sample in group]).min() >= 27


def test_fixed_scenes_show_as_the_shortcut():
    objective = build("mvp")
    scenes = torch.randn(64, 1, 12, 12).expand(-1, 4, -1, -1)
    predictions = torch.nn.functional.normalize(scenes, dim=-1)
    step = objective.compare(predictions, scenes + 0.01 * torch.randn(64, 4, 12, 12))
    metrics = {key: value.item() for key, value in step.metrics.items()}
    assert "mvp-centred" in objective.warning(metrics)
    assert objective.warning(metrics | {"accuracy_horizons": 0.5}) is None
    assert objective.warning(metrics | {"accuracy_videos": 0.4}) is None
    assert build("mvp", aggregation="single").warning(metrics | {"accuracy_horizons": 1.0}) is None
    assert "centring" in build("mvp-centred", centring=0.2, predictions=4).warning(metrics)
    assert build("mvp-centred", predictions=4).warning(metrics) is None
