"""Dense Predictive Coding (Han et al., 2019): a GRU rolls each region forward, fed with its own predictions.

The original averages a block's map over time; we keep every region, as MVP does.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from mvp.aggregators import RegionGRU, orthogonal
from mvp.backbone import Backbone
from mvp.colour import Share
from mvp.objectives.next_clips import NextClips, NextClipsOptions
from mvp.objectives.views import Hue
from mvp.requests import Corpus, View


class DPCOptions(NextClipsOptions):
    brightness: Share = 0.5
    contrast: Share = 0.5
    saturation: Share = 0.5
    hue: Hue = 0.25
    colour_probability: Share = 1.0
    grey: Share = 0.5


class DPC(NextClips):
    Options = DPCOptions
    aggregator = "gru"

    def __init__(self, backbone: Backbone, options: DPCOptions, corpus: Corpus) -> None:
        super().__init__(backbone, options, corpus)
        self.jitter = options.jitter(per_frame=True)
        first, second = (orthogonal(nn.Linear(backbone.width, backbone.width)) for _ in range(2))
        self.predictor = nn.Sequential(first, nn.ReLU(), second)

    def views(self, rng: np.random.Generator, video: int, starts: np.ndarray) -> list[View]:
        crop = self.options.crop(rng, self.corpus, video)
        clips = starts[:, None] + np.arange(self.frames)
        colours = self.jitter.draw(rng, clips.size).reshape(*clips.shape, -1)
        return [View(video, numbers, crop, colour) for numbers, colour in zip(clips, colours, strict=True)]

    def predict(self, observed: Tensor, future: Tensor) -> tuple[Tensor, Tensor]:
        gru = cast(RegionGRU, self.backbone.aggregator)
        state = gru(observed)
        predictions = [self.predictor(state)]
        while len(predictions) < self.options.predictions:
            state = gru.advance(state, predictions[-1])
            predictions.append(self.predictor(state))
        return torch.stack(predictions, 1).flatten(2, 4), future.flatten(2, 4)
