from itertools import permutations

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torchvision.transforms.v2 import functional as reference

from mvp import augmentation
from mvp.augmentation import prepare
from mvp.colour import BLUR, SOLARISE, ColourJitter, compose, unchanged

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
EVERYTHING = ColourJitter(grey=0.3, blur=0.5, solarise=0.5, per_frame=True)
OPERATIONS = (reference.adjust_brightness, reference.adjust_contrast, reference.adjust_saturation, reference.adjust_hue)


def random_pixels(*shape, low=0, high=256):
    return torch.from_numpy(np.random.default_rng(0).integers(low, high, (*shape, 3), np.uint8))


def ours(frames, parameters):
    """(frames, 3, height, width) from 0 to 1, as torchvision has them."""
    return prepare(frames[None], torch.from_numpy(parameters)[None], (0, 0, 0), (1, 1, 1))[0].transpose(0, 1)


def jittered(frames, changes, order=(0, 1, 2, 3), grey=False):
    count = len(frames)
    return ours(frames, compose(np.tile(changes, (count, 1)), np.tile(order, (count, 1)), np.full(count, grey)))


def as_floats(frames):
    return frames.permute(0, 3, 1, 2) / 255


@pytest.mark.parametrize("colour", [None, torch.from_numpy(np.stack([unchanged(4)] * 2))])
def test_without_colour_changes_pixels_are_only_normalised(colour):
    pixels = random_pixels(2, 4, 6, 5)
    expected = reference.normalize(pixels.permute(0, 1, 4, 2, 3) / 255, MEAN, STD).transpose(1, 2)
    assert_close(prepare(pixels, colour, MEAN, STD), expected)


@pytest.mark.parametrize("change", [-0.8, 0.8])
@pytest.mark.parametrize("operation", range(3))
def test_brightness_contrast_and_saturation_each_equal_torchvisions(operation, change):
    frames = random_pixels(2, 9, 7)
    frames[1] //= 3  # contrast turns about each frame's own mean
    expected = OPERATIONS[operation](as_floats(frames), 1 + change)
    assert_close(jittered(frames, np.eye(4)[operation] * change), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("order", list(permutations(range(4))))
def test_any_order_equals_torchvisions_while_nothing_clips_and_hue_turns_by_a_third(order):
    frames, changes = random_pixels(2, 9, 7, low=60, high=150), [0.2, 0.3, -0.4, 1 / 3]
    expected = as_floats(frames)
    for operation in order:
        expected = OPERATIONS[operation](expected, changes[operation] + (operation < 3))
    assert_close(jittered(frames, changes, order), expected, atol=2e-4, rtol=0)
    assert_close(
        jittered(frames, changes, order, grey=True), reference.rgb_to_grayscale(expected, 3), atol=2e-4, rtol=0
    )


@pytest.mark.parametrize("turn", [-0.25, -0.1, 0.05, 0.1, 0.2])
def test_hue_moves_by_torchvisions_angle_to_within_three_degrees(turn):
    def hue_degrees(frames):
        red, green, blue = frames.unbind(1)
        return torch.atan2(3**0.5 * (green - blue), 2 * red - green - blue).rad2deg()

    frames = random_pixels(1, 30, 30, low=80, high=170)
    frames[..., 0] += (frames[..., 0] == frames[..., 1]).byte()  # grey has no hue
    apart = hue_degrees(jittered(frames, [0, 0, 0, turn])) - hue_degrees(reference.adjust_hue(as_floats(frames), turn))
    assert ((apart + 180) % 360 - 180).abs().max() < 3


def test_blur_and_solarising_equal_torchvisions_and_touch_only_their_frames():
    frames, parameters = random_pixels(4, 64, 64), unchanged(4)
    parameters[:, BLUR], parameters[:, SOLARISE] = [0, 0.4, 2, 0], [0, 0, 1, 1]
    expected = as_floats(frames)
    expected[1] = reference.gaussian_blur(expected[1], 7, 0.4)
    expected[2] = reference.gaussian_blur(expected[2], 7, 2.0)
    expected[2:] = reference.solarize(expected[2:], 0.5)
    assert_close(ours(frames, parameters), expected)


def batch():
    rng = np.random.default_rng(0)
    return random_pixels(3, 4, 24, 24), torch.from_numpy(np.stack([EVERYTHING.draw(rng, 4) for _ in range(3)]))


def test_the_result_depends_on_neither_chunks_nor_autocast(monkeypatch):
    pixels, colour = batch()
    expected = torch.cat([prepare(pixels[[clip]], colour[[clip]], MEAN, STD) for clip in range(3)])
    monkeypatch.setattr(augmentation, "CACHED_VALUES", 5 * 24 * 24 * 3)
    with torch.autocast("cpu"):
        assert_close(prepare(pixels, colour, MEAN, STD), expected)


def test_no_value_is_read_back_from_the_device():
    pixels, colour = batch()
    assert prepare(pixels.to("meta"), colour, MEAN, STD).shape == (3, 3, 4, 24, 24)  # a meta tensor has none to read


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_equals_the_cpu_and_never_synchronises():
    pixels, colour = batch()
    on_device = pixels.cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        prepared = prepare(on_device, colour, MEAN, STD)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(prepared.cpu(), prepare(pixels, colour, MEAN, STD), atol=1e-2, rtol=0)  # TF32 convolutions
