import numpy as np
import pytest
from pydantic import ValidationError

from mvp.colour import BLUR, MATRIX, PARAMETERS, SOLARISE, ColourJitter, unchanged


def test_frames_share_one_draw_unless_asked_otherwise():
    shared = ColourJitter(probability=1).draw(np.random.default_rng(0), 8)
    apart = ColourJitter(probability=1, per_frame=True).draw(np.random.default_rng(0), 8)
    assert shared.shape == apart.shape == (8, PARAMETERS)
    assert shared.dtype == apart.dtype == np.float32
    assert (len(np.unique(shared, axis=0)), len(np.unique(apart, axis=0))) == (1, 8)


def test_a_draw_depends_on_the_generator_alone():
    first, again, other = (ColourJitter(probability=1).draw(np.random.default_rng(seed), 2) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_each_change_happens_with_its_probability():
    jitter = ColourJitter(probability=0.8, grey=0.3, blur=0.5, solarise=0.1, per_frame=True)
    drawn = jitter.draw(np.random.default_rng(0), 100_000)
    untouched = (drawn[:, MATRIX] == unchanged(1)[:, MATRIX]).all(axis=1)
    grey = np.ptp(drawn[:, MATRIX].reshape(-1, 3, 6), axis=1).max(axis=1) == 0
    sigmas = drawn[drawn[:, BLUR] > 0, BLUR]
    shares = [untouched.mean(), grey.mean(), len(sigmas) / len(drawn), drawn[:, SOLARISE].mean()]
    assert shares == pytest.approx([0.2 * 0.7, 0.3, 0.5, 0.1], abs=0.007)
    assert (sigmas.min(), sigmas.max()) == pytest.approx((0.1, 2), abs=0.01)


def test_a_strength_bounds_its_factor_on_both_sides_of_one():
    jitter = ColourJitter(brightness=0.3, contrast=0, saturation=0, hue=0, probability=1, per_frame=True)
    factors = jitter.draw(np.random.default_rng(0), 2000)[:, 0]
    assert (factors.min(), factors.max()) == pytest.approx((0.7, 1.3), abs=0.005)


def test_hue_comes_before_saturation_in_half_of_the_draws():
    jitter = ColourJitter(brightness=0, contrast=0, saturation=1, hue=0.5, probability=1, per_frame=True)
    matrices = jitter.draw(np.random.default_rng(0), 4000)[:, MATRIX].reshape(-1, 3, 6)[:, :, :3]
    # The rotation keeps a pixel's channel sum, so when it comes last, the sum is as saturation alone leaves it:
    # s + 3 (1 - s) luma, whose differences between channels are in proportion to those of the luma weights.
    red, green, blue = matrices.sum(axis=1).T
    hue_last = np.abs((red - green) * (0.587 - 0.114) - (green - blue) * (0.299 - 0.587)) < 1e-6
    assert hue_last.mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("wrong", [{"hue": 0.6}, {"brightness": -0.1}, {"grey": 1.5}])
def test_values_out_of_range_are_refused(wrong):
    with pytest.raises(ValidationError):
        ColourJitter(**wrong)
