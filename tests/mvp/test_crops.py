import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from torchvision.transforms.v2 import RandomResizedCrop
from torchvision.transforms.v2 import functional as reference

from mvp.crops import evaluation_crop, resized_crop, scale_jitter_crop

sizes = st.tuples(st.integers(1, 3000), st.integers(1, 3000))


@given(sizes, st.integers(0, 2**32), st.integers(0, 9))
def test_every_crop_lies_inside_the_picture_and_none_flips_unless_allowed(size, seed, position):
    rng = np.random.default_rng(seed)
    drawn = [scale_jitter_crop(rng, size, False), resized_crop(rng, size, False, (0.3, 1), (0.5, 2))]
    assert not any(crop.flip for crop in drawn)
    for crop in [*drawn, evaluation_crop(size, position, 0.875)]:
        assert 0 <= crop.left < crop.left + crop.width <= size[0]
        assert 0 <= crop.top < crop.top + crop.height <= size[1]


@pytest.mark.parametrize("size", [(498, 280), (280, 498), (1920, 1080)])
def test_scale_jitter_is_224_of_248_to_280_lines_at_any_resolution(size):
    rng = np.random.default_rng(0)
    crops = [scale_jitter_crop(rng, size, True) for _ in range(4000)]
    lines = np.array([224 * min(size) / crop.width for crop in crops])
    assert all(crop.width == crop.height for crop in crops)
    assert (lines.min(), lines.mean(), lines.max()) == pytest.approx((248, 264, 280), abs=0.6)
    assert np.mean([crop.flip for crop in crops]) == pytest.approx(0.5, abs=0.03)
    assert min(crop.left for crop in crops) == 0
    assert max(crop.top + crop.height for crop in crops) == size[1]


def test_resized_crops_are_distributed_as_torchvisions():
    rng, area, aspect = np.random.default_rng(0), (0.3, 1), (0.5, 2)
    torch.manual_seed(0)
    ours = np.array([resized_crop(rng, (498, 280), True, area, aspect)[:4] for _ in range(2000)])
    theirs = np.array([RandomResizedCrop.get_params(torch.empty(3, 280, 498), area, aspect) for _ in range(2000)])
    assert ks_2samp(ours, theirs[:, [1, 0, 3, 2]]).pvalue.min() > 0.001


def test_a_box_that_cannot_fit_becomes_the_largest_of_an_allowed_aspect():
    crop = resized_crop(np.random.default_rng(0), (1000, 100), False, (0.9, 1), (0.5, 2))
    assert (crop.width, crop.height) == (200, 100)


def test_evaluation_crops_are_torchvisions_five_and_their_mirror_images():
    picture = torch.arange(256 * 340).view(1, 256, 340)
    *corners, centre = reference.five_crop(picture, [224, 224])
    for position, expected in enumerate([centre, *corners] * 2):
        left, top, width, height, flip = evaluation_crop((340, 256), position, 224 / 256)
        assert torch.equal(picture[:, top : top + height, left : left + width], expected)
        assert flip == (position >= 5)
    with pytest.raises(ValueError, match="10"):
        evaluation_crop((340, 256), 10, 1)
