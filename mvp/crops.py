"""Where to cut a stored picture. Every `size` is (width, height) in pixels."""

import math

import numpy as np

from mvp.requests import Crop

CROP_SIDE = 224
JITTERED_SHORT_SIDES = (248, 280)
ATTEMPTS = 10  # to draw a box that fits, as in torchvision's RandomResizedCrop


def scale_jitter_crop(rng: np.random.Generator, size: tuple[int, int], may_flip: bool) -> Crop:
    """MVP's crop: what 224 pixels would cover if the short side were scaled to between 248 and 280."""
    side = _side(size, CROP_SIDE / rng.uniform(*JITTERED_SHORT_SIDES))
    return _placed_anywhere(rng, size, side, side, may_flip)


def resized_crop(
    rng: np.random.Generator,
    size: tuple[int, int],
    may_flip: bool,
    area: tuple[float, float],
    aspect: tuple[float, float],
) -> Crop:
    """A box with a uniform share of the picture's area and a log-uniform ratio of width to height."""
    for _ in range(ATTEMPTS):
        pixels = int(size[0]) * int(size[1]) * rng.uniform(*area)
        ratio = math.exp(rng.uniform(math.log(aspect[0]), math.log(aspect[1])))
        width, height = round(math.sqrt(pixels * ratio)), round(math.sqrt(pixels / ratio))
        if 0 < width <= size[0] and 0 < height <= size[1]:
            return _placed_anywhere(rng, size, width, height, may_flip)
    largest_width = min(int(size[0]), max(1, round(size[1] * aspect[1])))
    largest_height = min(int(size[1]), max(1, round(size[0] / aspect[0])))
    return _placed_anywhere(rng, size, largest_width, largest_height, may_flip)


def evaluation_crop(size: tuple[int, int], position: int, share: float) -> Crop:
    """A square over `share` of the short side: 0 is the centre, 1 to 4 the corners, 5 to 9 the same mirrored."""
    if not 0 <= position < 10:
        raise ValueError(f"A crop position is from 0 to 9, not {position}.")
    side = _side(size, share)
    right, bottom = int(size[0]) - side, int(size[1]) - side
    left, top = [(right // 2, bottom // 2), (0, 0), (right, 0), (0, bottom), (right, bottom)][position % 5]
    return Crop(left, top, side, side, flip=bool(position >= 5))


def _side(size: tuple[int, int], share: float) -> int:
    return max(1, round(int(min(size)) * share))


def _placed_anywhere(rng: np.random.Generator, size: tuple[int, int], width: int, height: int, may_flip: bool) -> Crop:
    left = int(rng.integers(size[0] - width + 1))
    top = int(rng.integers(size[1] - height + 1))
    return Crop(left, top, width, height, flip=bool(may_flip and rng.random() < 0.5))
