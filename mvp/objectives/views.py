"""Augmentation options, and the views that several methods share.

The options are flat, so that overriding one of them leaves the method's own defaults for the others.
"""

from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field, PositiveFloat

from mvp.colour import ColourJitter, Share
from mvp.config import Settings
from mvp.crops import resized_crop, scale_jitter_crop
from mvp.requests import Corpus, Crop, View


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("give the lower bound first")
    return bounds


Hue = Annotated[float, Field(ge=0, le=0.5)]
Area = Annotated[float, Field(gt=0, le=1)]
AreaRange = Annotated[tuple[Area, Area], AfterValidator(_ascending)]
AspectRange = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_ascending)]


class ViewOptions(Settings):
    """The defaults are MVP's augmentation."""

    crop_area: AreaRange | None = None  # share of the picture; None gives MVP's square of 224 in 248 to 280 lines
    crop_aspect: AspectRange = (3 / 4, 4 / 3)  # used with crop_area
    brightness: Share = 0.4
    contrast: Share = 0.4
    saturation: Share = 0.4
    hue: Hue = 0.1
    colour_probability: Share = 0.8
    grey: Share = 0.0

    def crop(self, rng: np.random.Generator, corpus: Corpus, video: int) -> Crop:
        width, height = corpus.sizes[video].tolist()
        if self.crop_area is None:
            return scale_jitter_crop(rng, (width, height), corpus.may_flip)
        return resized_crop(rng, (width, height), corpus.may_flip, self.crop_area, self.crop_aspect)

    def jitter(self, *, blur: float = 0, solarise: float = 0, per_frame: bool = False) -> ColourJitter:
        return ColourJitter(
            brightness=self.brightness,
            contrast=self.contrast,
            saturation=self.saturation,
            hue=self.hue,
            probability=self.colour_probability,
            grey=self.grey,
            blur=blur,
            solarise=solarise,
            per_frame=per_frame,
        )


def clip_views(video: int, starts: np.ndarray, frames: int, crop: Crop, colour: np.ndarray | None) -> list[View]:
    """Clips of consecutive frames from each of `starts`, all augmented alike."""
    return [View(video, numbers, crop, colour) for numbers in starts[:, None] + np.arange(frames)]
