"""What pretraining leaves behind: an encoder and the aggregator that was trained with it."""

import torch
from torch import Tensor, nn

from mvp.aggregators import AGGREGATORS
from mvp.config import SettingsError
from mvp.encoders.base import Encoder


class Backbone(nn.Module):
    def __init__(self, encoder: Encoder, aggregator: str) -> None:
        super().__init__()
        if aggregator not in AGGREGATORS:
            raise SettingsError(f"There is no aggregator {aggregator!r}. Use one of: {', '.join(AGGREGATORS)}.")
        self.encoder = encoder
        self.width = encoder.width
        self.aggregator = AGGREGATORS[aggregator](encoder.width)

    def encode(self, clips: Tensor) -> Tensor:
        """(B, views, 3, T, H, W) to region maps (B, views, L, H, W, D)."""
        return self.encoder(clips.flatten(0, 1)).unflatten(0, clips.shape[:2])

    def pool(self, regions: Tensor) -> Tensor:
        """The maps (B, clips, L, H, W, D) of any number of clips, oldest first, to the probe feature (B, D).

        It is float32 under autocast too: features can differ between clips by less than bfloat16 resolves.
        """
        return self.aggregator(regions).mean((1, 2, 3), dtype=torch.float32)
