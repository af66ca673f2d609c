"""Long-Short Temporal Contrastive Learning (Wang et al., CVPR 2022) in MoCo v3: a short view must match a long one.

This is the sequence variant that the MVP paper reports. Its heads are MoCo v3's, unconfirmed for LSTCL.
"""

import copy
import math
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from mvp.aggregators import scaled
from mvp.backbone import Backbone
from mvp.colour import Share
from mvp.contrastive import contrast
from mvp.distributed import joint_rows
from mvp.objectives.base import Step, joint_count
from mvp.objectives.heads import batch_norm_mlp
from mvp.objectives.two_views import TwoViewOptions, TwoViews
from mvp.requests import Corpus


class LSTCLOptions(TwoViewOptions):
    temperature: PositiveFloat = 0.2
    long_stride: PositiveInt = 4  # the long view takes every fourth clip
    momentum: Share = 0.5  # it rises to 1 on a cosine. At MoCo's 0.99, a short training's targets stay nearly random
    # Through a random predictor, what the two views share does not feed back into the targets. Where they share little,
    # the loss then stays at chance.
    predictor_start: Literal["identity", "random"] = "identity"


class LSTCL(TwoViews):
    Options = LSTCLOptions
    aggregator = "attention"
    options: LSTCLOptions

    def __init__(self, backbone: Backbone, options: LSTCLOptions, corpus: Corpus) -> None:
        super().__init__(backbone, options, corpus, second_stride=options.long_stride)
        hidden = scaled(4096, backbone.width)
        self.projector = batch_norm_mlp([backbone.width, hidden, hidden, 256], norm_output=True)
        self.predictor = batch_norm_mlp([256, hidden, 256], norm_output=True)
        if options.predictor_start == "identity":
            first, last = (layer.weight.data for layer in self.predictor if isinstance(layer, nn.Linear))
            last.copy_(first.T)
        self.momentum_backbone = copy.deepcopy(backbone).requires_grad_(False)
        self.momentum_projector = copy.deepcopy(self.projector).requires_grad_(False)

    def forward(self, clips: Tensor, targets: dict[str, Tensor]) -> Step:
        views = self.by_view(clips)
        with torch.no_grad():
            keys = self.momentum_projector(self.momentum_backbone.pool(self.momentum_backbone.encode(views)))
        queries = self.predictor(self.projector(self.backbone.pool(self.backbone.encode(views))))
        rows, temperature = joint_rows(clips), self.options.temperature
        short_to_long = contrast(queries[0::2], keys[1::2], rows, temperature)
        long_to_short = contrast(queries[1::2], keys[0::2], rows, temperature)
        loss = 2 * temperature * (short_to_long.loss + long_to_short.loss)
        step = Step(loss, {"accuracy": (short_to_long.accuracy + long_to_short.accuracy) / 2})
        return step.beside_chance(4 * temperature * math.log(joint_count(clips)))

    @torch.no_grad()
    def after_step(self, progress: float) -> None:
        rate = (1 - self.options.momentum) * (1 + math.cos(math.pi * progress)) / 2
        online = nn.ModuleList([self.backbone, self.projector]).parameters()
        averaged = nn.ModuleList([self.momentum_backbone, self.momentum_projector]).parameters()
        torch._foreach_lerp_(list(averaged), list(online), rate)
