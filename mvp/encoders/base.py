"""The contract of every encoder."""

from torch import Tensor, nn


class Encoder(nn.Module):
    """Turns clips into maps of region features."""

    width: int
    frames: int
    size: int
    mean: tuple[float, float, float] = (0.45, 0.45, 0.45)
    std: tuple[float, float, float] = (0.225, 0.225, 0.225)
    centre_share: float = 224 / 256  # of the short side that an evaluation crop covers
    checkpoint_activations: bool = False  # recompute them in the backward pass, to save memory

    def forward(self, clips: Tensor) -> Tensor:
        """Normalised (clips, 3, frames, size, size) to (clips, time, height, width, channels)."""
        raise NotImplementedError
