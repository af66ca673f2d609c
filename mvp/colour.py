"""Draws colour changes, which `mvp.augmentation.prepare` carries out. Free of torch, like the loader's workers.

Each operation is linear in a pixel's colour and its frame's mean colour, so it is a 6 x 6 matrix over those six
numbers, and any sequence of operations is one product. The pixels are then touched once.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from mvp.config import Settings

# The columns of a frame's parameters.
MATRIX = slice(0, 18)  # 3 x 6: the new colour from the pixel's colour and the frame's mean colour
BLUR = 18  # sigma in pixels; 0 for none
SOLARISE = 19  # 1 or 0
PARAMETERS = 20

BLUR_SIGMAS = (0.1, 2.0)

_SAME = np.eye(6)
_LUMA = np.tile([0.299, 0.587, 0.114], (3, 1))
_TO_GREY = np.kron(np.eye(2), _LUMA)
_TO_MEAN_GREY = np.kron([[0, 1], [0, 1]], _LUMA)
_ALONG_GREY_AXIS = np.kron(np.eye(2), np.full((3, 3), 1 / 3))
_AROUND_GREY_AXIS = np.kron(np.eye(2), [[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)

Share = Annotated[float, Field(ge=0, le=1)]


class ColourJitter(Settings):
    """The defaults are those of MVP pretraining. Strengths mean what they do in torchvision's ColorJitter."""

    brightness: Share = 0.4
    contrast: Share = 0.4
    saturation: Share = 0.4
    hue: float = Field(0.1, ge=0, le=0.5)  # in full turns
    probability: Share = 0.8  # of the four operations above, together and in random order
    grey: Share = 0.0  # this and the next two are probabilities, applied in this order
    blur: Share = 0.0
    solarise: Share = 0.0
    per_frame: bool = False  # otherwise all frames share one draw

    def draw(self, rng: np.random.Generator, frames: int) -> np.ndarray:
        """(frames, PARAMETERS) in float32."""
        draws = frames if self.per_frame else 1
        chances = [[self.probability], [self.grey], [self.blur], [self.solarise]]
        jittered, greyed, blurred, solarised = rng.random((4, draws)) < chances
        strengths = np.array([self.brightness, self.contrast, self.saturation, self.hue])
        changes = rng.uniform(-1, 1, (draws, 4)) * strengths * jittered[:, None]
        orders = rng.random((draws, 4)).argsort(axis=1)
        parameters = compose(changes, orders, greyed)
        parameters[:, BLUR] = blurred * rng.uniform(*BLUR_SIGMAS, draws)
        parameters[:, SOLARISE] = solarised
        return parameters.repeat(frames // draws, axis=0)

    @staticmethod
    def unchanged(frames: int) -> np.ndarray:
        return unchanged(frames)


def unchanged(frames: int) -> np.ndarray:
    """The parameters that leave `frames` frames as they are."""
    return _parameters(np.broadcast_to(_SAME, (frames, 6, 6)))


def compose(changes: np.ndarray, orders: np.ndarray, greyed: np.ndarray) -> np.ndarray:
    """The parameters of given changes in brightness, contrast, saturation and hue, where 0 is no change.

    `changes` is (frames, 4), each row of `orders` lists those columns first to last, and `greyed` is (frames,).
    """
    brightness, contrast, saturation, hue = changes.T[:, :, None, None]
    angle = 2 * np.pi * hue
    operations = _SAME + np.stack(
        [
            brightness * _SAME,
            contrast * (_SAME - _TO_MEAN_GREY),
            saturation * (_SAME - _TO_GREY),
            (np.cos(angle) - 1) * (_SAME - _ALONG_GREY_AXIS) + np.sin(angle) * _AROUND_GREY_AXIS,
        ]
    )
    first, second, third, fourth = operations[orders.T, np.arange(len(orders))]
    return _parameters(np.where(greyed[:, None, None], _TO_GREY, _SAME) @ fourth @ third @ second @ first)


def _parameters(matrices: np.ndarray) -> np.ndarray:
    parameters = np.zeros((len(matrices), PARAMETERS), np.float32)
    parameters[:, MATRIX] = matrices[:, :3].reshape(len(matrices), 18)
    return parameters
