"""Takes the place of a frozen encoder whose maps are already cached."""

from torch import Tensor

from mvp.encoders.base import Encoder


class Precomputed(Encoder):
    def __init__(self, like: Encoder) -> None:
        super().__init__()
        self.width, self.frames, self.size = like.width, like.frames, like.size
        self.mean, self.std, self.centre_share = like.mean, like.std, like.centre_share
        self.freeze()

    def forward(self, maps: Tensor) -> Tensor:
        return maps
