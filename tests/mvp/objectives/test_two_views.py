from itertools import product

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torchvision.ops import roi_align

from mvp.colour import BLUR, SOLARISE
from mvp.config import SettingsError
from mvp.objectives.constcl import box_features, random_boxes
from pipelines.config.recipe_files import load_recipe
from tests.mvp.objectives.cases import (
    assert_same_loss_and_gradients,
    batch,
    build,
    corpus_of,
    draw,
    first_clips,
    mean,
    nce,
)

TWO_VIEW_METHODS = ["cvrl", "cvrl-sequence", "lstcl", "constcl"]


def view_maps(backbone, clips):
    """(clips, L, H, W, D) under (sample, view)."""
    return {(b, v): backbone.encoder(clips[b].chunk(2)[v]) for b, v in product(range(len(clips)), range(2))}


def embeddings(backbone, head, clips):
    return {key: head(backbone.pool(maps[None]))[0] for key, maps in view_maps(backbone, clips).items()}


def cvrl_loss(objective, clips):
    z = embeddings(objective.backbone, objective.head, clips)
    return mean(nce(z[b, v], z[b, 1 - v], [z[key] for key in z if key[0] != b], 0.5) for b, v in z)


@pytest.mark.parametrize("name", ["cvrl", "cvrl-sequence"])
def test_cvrl_equals_a_plain_loop(name):
    objective = build(name)
    clips, _ = batch(objective, 3)
    assert_same_loss_and_gradients(objective, objective(clips, {}).loss, cvrl_loss(objective, clips))


def disturb(*modules):
    for weight in torch.nn.ModuleList(modules).parameters():
        weight.data += 0.1 * torch.randn_like(weight)


def test_lstcl_equals_a_plain_loop():
    objective = build("lstcl", temperature=0.2)
    disturb(objective.backbone, objective.projector)
    clips, _ = batch(objective, 3)
    q = embeddings(objective.backbone, torch.nn.Sequential(objective.projector, objective.predictor), clips)
    k = embeddings(objective.momentum_backbone, objective.momentum_projector, clips)
    reference = sum(
        0.4 * mean(nce(q[b, v], k[b, 1 - v], [k[c, 1 - v] for c in range(3) if c != b], 0.2) for b in range(3))
        for v in range(2)
    )
    assert_same_loss_and_gradients(objective, objective(clips, {}).loss, reference)


@pytest.mark.parametrize(("start", "least", "most"), [("identity", 0.25, 1), ("random", -0.1, 0.1)])
def test_how_much_of_its_input_the_predictor_keeps_at_first(start, least, most):
    predictor = build("lstcl", predictor_start=start).predictor
    projections = torch.randn(64, 256, generator=torch.Generator().manual_seed(0))
    assert least < torch.cosine_similarity(predictor(projections), projections).mean() < most


@pytest.mark.parametrize(("progress", "momentum"), [(0, 0.99), (0.5, 0.995), (1, 1)])
def test_the_momentum_branch_follows_on_a_cosine(progress, momentum):
    objective = build("lstcl", momentum=0.99)
    disturb(objective.backbone, objective.projector)
    before = {name: weight.detach().clone() for name, weight in objective.named_parameters()}
    objective.after_step(progress)
    averaged = {name: weight for name, weight in objective.named_parameters() if not weight.requires_grad}
    assert "momentum_backbone.aggregator.query.weight" in averaged
    for name, weight in averaged.items():
        expected = momentum * before[name] + (1 - momentum) * before[name.removeprefix("momentum_")]
        torch.testing.assert_close(weight, expected)


def torchvision_boxes(picture, boxes):
    height, width, _ = picture.shape
    cells = boxes * torch.tensor([width, height, width, height])
    return roi_align(picture.permute(2, 0, 1)[None], [cells], 4, sampling_ratio=1, aligned=True).mean((2, 3))


@pytest.mark.parametrize("grid", [(7, 7), (4, 6), (1, 1)])
def test_box_features_equal_torchvisions_roi_align(grid):
    picture, boxes = torch.randn(*grid, 5), torch.from_numpy(random_boxes(np.random.default_rng(0), (50,)))
    torch.testing.assert_close(box_features(picture[None], boxes[None])[0], torchvision_boxes(picture, boxes))


def plain_context_head(head, region, maps):
    tokens = []
    for (slot, step), y, x in product(enumerate([0, 3, 6, 8, 11]), range(2), range(3)):
        when, where = torch.tensor([(slot - 2) / 5]), torch.tensor([(y - 0.5) / 2, (x - 1) / 3])
        tokens.append(torch.cat([maps[step, y, x], head.time_code(when), head.space_code(where)]))
    for layer in head.layers:
        outputs = []
        for unit in layer:
            query, (keys, values) = unit.query(region), unit.key_value(torch.stack(tokens)).chunk(2, -1)
            outputs.append(unit.mlp(query + F.scaled_dot_product_attention(query[None], keys, values)[0]))
        region = torch.cat(outputs)
    return head.output(region)


def test_constcl_equals_a_plain_loop():
    objective = build("constcl", boxes=3, region_weight=0.5)
    clips, targets = batch(objective, 2)
    maps = {key: F.normalize(m.flatten(0, 1), dim=-1) for key, m in view_maps(objective.backbone, clips).items()}
    regions = {key: torchvision_boxes(maps[key][6], targets["boxes"][key]) for key in maps}
    losses = []
    for b, v in maps:
        for region in regions[b, v]:
            positive = regions[b, 1 - v][F.cosine_similarity(region, regions[b, 1 - v], dim=-1).argmax()]
            query = plain_context_head(objective.context_head, region, maps[b, 1 - v])
            losses.append(nce(query, positive, [*regions[1 - b, 0], *regions[1 - b, 1]], 0.2))
    reference = 2 * cvrl_loss(objective, clips) + 0.5 * mean(losses)
    assert_same_loss_and_gradients(objective, objective(clips, targets).loss, reference)


@pytest.mark.parametrize(("name", "steps"), [("cvrl-sequence", (1, 1)), ("constcl", (1, 1)), ("lstcl", (1, 4))])
def test_sequence_views_are_six_clips_of_one_window(name, steps):
    for clips in map(first_clips, draw(build(name), 30)):
        assert [np.diff(view).tolist() for view in (clips[:6], clips[6:])] == [[step] * 5 for step in steps]
        assert max(clips) - min(clips) < 27


def test_cvrl_gaps_fall_linearly_and_its_views_differ_in_blur_and_solarising():
    samples = draw(build("cvrl", **load_recipe("ego4d").objectives["cvrl"]), 1000)
    gaps = np.array([abs(first - second) for first, second in map(first_clips, samples)])
    for gap in (3, 9, 18, 26):
        assert (gaps <= gap).mean() == pytest.approx(1 - (26 - gap) * (27 - gap) / 27**2, abs=0.04)
    used = np.array([[view.colour[0, [BLUR, SOLARISE]] > 0 for view in sample.views] for sample in samples])
    np.testing.assert_allclose(used.mean(0), [[1, 0], [0.1, 0.2]], atol=0.04)


@pytest.mark.parametrize("name", TWO_VIEW_METHODS)
def test_each_view_has_one_augmentation_of_its_own(name):
    for sample in draw(build(name), 8):
        looks = [(view.crop, view.colour.tobytes()) for view in sample.views]
        (first,), (second,) = set(looks[: len(looks) // 2]), set(looks[len(looks) // 2 :])
        assert first[0] != second[0] and first[1] != second[1]


@pytest.mark.parametrize("name", TWO_VIEW_METHODS)
def test_short_videos_are_used_without_looping(name):
    lengths = [2, 3, 7, 12]
    samples = draw(build(name, corpus_of(lengths)), 16)
    assert {sample.views[0].video for sample in samples} == {0, 1, 2, 3}
    for sample in samples:
        frames = np.stack([view.frames for view in sample.views]).reshape(2, -1, 8)
        assert (np.diff(frames, axis=1) > 0).all() and (np.diff(frames, axis=2) == 1).all()
        assert frames.min() >= 0 and frames.max() < 8 * lengths[sample.views[0].video]


def test_a_view_longer_than_its_window_is_refused():
    with pytest.raises(SettingsError, match="spans 41 clips"):
        build("lstcl", long_stride=8)
