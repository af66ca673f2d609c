import math
from itertools import product

import pytest
import torch
from torch import nn

from mvp.aggregators import AGGREGATORS, TimeAttention, scaled
from mvp.backbone import Backbone
from mvp.config import SettingsError
from tests.mvp.objectives.cases import Patches


def stock_layer(ours, width):
    layer = nn.TransformerEncoderLayer(width, 1, scaled(2048, width), norm_first=True)
    layer.norm1, layer.self_attn.out_proj = ours.norm, ours.output
    layer.norm2, layer.linear1, _, _, layer.linear2 = ours.feed_forward
    layer.self_attn.in_proj_weight.data = torch.cat([ours.query.weight, ours.key_value.weight]).detach()
    layer.self_attn.in_proj_bias.data = torch.cat([ours.query.bias, ours.key_value.bias]).detach()
    return layer.eval()


@pytest.mark.parametrize("clips", [1, 4])
def test_h_equals_torchs_transformer_layer_at_each_position(clips):
    torch.manual_seed(0)
    h, regions = TimeAttention(12).eval(), torch.randn(2, clips, 2, 2, 3, 12)
    codes = [
        [wave(age / 10000 ** (channel / 12)) for channel in range(0, 12, 2) for wave in (math.sin, math.cos)]
        for age in reversed(range(2 * clips))
    ]
    layer, ours = stock_layer(h, 12), h(regions)
    for b, y, x in product(range(2), range(2), range(3)):
        tokens = regions[b, :, :, y, x].flatten(0, 1) + torch.tensor(codes)
        torch.testing.assert_close(ours[b, :, y, x], layer(tokens)[-2:])


def test_h_has_the_stock_layers_size_at_mvit_width():
    ours, stock = TimeAttention(768), nn.TransformerEncoderLayer(768, 1, 2048)
    assert sum(weight.numel() for weight in ours.parameters()) == sum(weight.numel() for weight in stock.parameters())


@pytest.mark.parametrize("aggregator", AGGREGATORS)
@pytest.mark.parametrize("count", [1, 5])
def test_the_feature_depends_on_every_clip_of_its_sample_and_no_other(aggregator, count):
    torch.manual_seed(0)
    backbone, clips = Backbone(Patches(), aggregator).eval(), torch.randn(2, count, 3, 8, 6, 6, requires_grad=True)
    features = backbone.pool(backbone.encode(clips))
    assert features.shape == (2, backbone.width)
    (reach,) = torch.autograd.grad(features[1].square().sum(), clips)
    assert reach.flatten(2).any(2).tolist() == [[False] * count, [True] * count]


def test_the_mean_has_no_weights():
    backbone, regions = Backbone(Patches(), "mean"), torch.randn(2, 3, 2, 2, 3, 12)
    assert not list(backbone.aggregator.parameters())
    torch.testing.assert_close(backbone.pool(regions), regions.flatten(1, 4).mean(1))


def test_an_unknown_aggregator_is_refused():
    with pytest.raises(SettingsError, match="attention"):
        Backbone(Patches(), "lstm")


@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_the_feature_is_float32_under_autocast(aggregator):
    with torch.autocast("cpu", torch.bfloat16):
        assert Backbone(Patches(), aggregator).pool(torch.randn(2, 3, 2, 2, 3, 12).bfloat16()).dtype == torch.float32


def test_averaging_keeps_differences_that_bfloat16_would_round_away():
    regions = (10 + torch.randn(2, 3, 2, 2, 3, 12)).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        features = Backbone(Patches(), "mean").pool(regions)
    torch.testing.assert_close(features, regions.float().flatten(1, 4).mean(1))
