"""MViT-B v1 (Fan et al., 2021): pytorchvideo's layers and weights, with a faster forward pass of our own."""


from pytorchvideo.models.vision_transformers import create_multiscale_vision_transformers
from torch import Tensor, nn

from mvp.encoders.base import Encoder

Grid = tuple[int, ...]  # time, height, width


def stock_mvit(frames: int, size: int) -> nn.Module:
    """pytorchvideo's `mvit_base_16x4` at any input shape, without its classifier."""
    doublings = [[1, 2.0], [3, 2.0], [14, 2.0]]
    return create_multiscale_vision_transformers(
        spatial_size=size,
        temporal_size=frames,
        embed_dim_mul=doublings,
        atten_head_mul=doublings,
        pool_q_stride_size=[[1, 1, 2, 2], [3, 1, 2, 2], [14, 1, 2, 2]],
        pool_kv_stride_adaptive=[1, 8, 8],
        pool_kvq_kernel=[3, 3, 3],
        droppath_rate_block=0.2,
        head=None,
    )


class MViT(Encoder):
    width = 768

    def __init__(self, frames: int, size: int) -> None:
        super().__init__()
        self.frames, self.size = frames, size
        stock = stock_mvit(frames, size)
        for name, child in stock.named_children():
            self.add_module(name, child)

    def encode(self, clips: Tensor) -> Tensor:
        tokens = self.cls_positional_encoding(self.patch_embed(clips))
        grid = self.cls_positional_encoding.patch_embed_shape
        for block in self.blocks:
            tokens, grid = self.run_stage(block, tokens, grid)
        return self.norm_embed(tokens[:, 1:]).unflatten(1, grid)
