"""A narrow network for small generated video, quick enough to pretrain on a laptop's CPU."""

from torch import Tensor, nn

from mvp.encoders.base import Encoder


class Conv(Encoder):
    """Four strided convolutions. 8 x 32 x 32 becomes 1 x 2 x 2."""

    def __init__(self, frames: int, size: int, width: int) -> None:
        super().__init__()
        self.width, self.frames, self.size = width, frames, size
        self.stages = nn.Sequential(
            nn.Sequential(nn.Conv3d(3, 16, (2, 4, 4), 2, (0, 1, 1)), nn.ReLU(inplace=True)),
            nn.Sequential(nn.Conv3d(16, 32, 3, 2, 1), nn.GroupNorm(4, 32), nn.ReLU(inplace=True)),
            nn.Sequential(nn.Conv3d(32, 64, 3, 2, 1), nn.GroupNorm(4, 64), nn.ReLU(inplace=True)),
            nn.Sequential(nn.Conv3d(64, width, (1, 3, 3), (1, 2, 2), (0, 1, 1)), nn.GroupNorm(1, width)),
        )

    def encode(self, clips: Tensor) -> Tensor:
        for stage in self.stages:
            clips = self.run_stage(stage, clips)
        return clips.permute(0, 2, 3, 4, 1)
