"""MViT-B v1 (Fan et al., 2021): pytorchvideo's layers and weights, with a faster forward pass of our own.

Tokens stay as (clips, 1 + regions, channels) throughout, with the class token first. That is the layout of
fused attention, and the channels-last layout in which a CPU pools without transposing anything in memory.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from mvp.encoders.base import Encoder
from mvp.encoders.kernels import depthwise, speed_up_linear_layers

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about its use of torch.jit.script
    from pytorchvideo.models.vision_transformers import create_multiscale_vision_transformers

Grid = tuple[int, ...]  # time, height, width
TIME_TABLE = "cls_positional_encoding.pos_embed_temporal"
KERNEL = 3  # side of the pooling convolutions
CPU_PIXELS = 2 * 8 * 224 * 224  # at a time: larger tensors leave the cache, and each gets fresh pages from the system
GPU_PIXELS = 96 * 8 * 224 * 224  # bounds what checkpointing recomputes at once, and keeps within 32-bit indices


def stock_mvit(frames: int, size: int) -> Any:
    """pytorchvideo's `mvit_base_16x4` at any input shape, without its classifier."""
    doublings = [[1, 2.0], [3, 2.0], [14, 2.0]]
    return create_multiscale_vision_transformers(
        spatial_size=size,
        temporal_size=frames,
        embed_dim_mul=doublings,
        atten_head_mul=doublings,
        pool_q_stride_size=[[1, 1, 2, 2], [3, 1, 2, 2], [14, 1, 2, 2]],
        pool_kv_stride_adaptive=[1, 8, 8],
        pool_kvq_kernel=[KERNEL] * 3,
        droppath_rate_block=0.2,
        head=None,
    )


class MViT(Encoder):
    """8 x 224 x 224 becomes 4 x 7 x 7. Its `state_dict` is the stock model's."""

    width = 768

    def __init__(self, frames: int, size: int) -> None:
        super().__init__()
        self.frames, self.size = frames, size
        stock = stock_mvit(frames, size)
        self.patch_embed = stock.patch_embed
        self.cls_positional_encoding = stock.cls_positional_encoding
        self.blocks = stock.blocks
        self.norm_embed = stock.norm_embed
        speed_up_linear_layers(self)

    def encode(self, clips: Tensor) -> Tensor:
        count = max(1, (CPU_PIXELS if clips.is_cpu else GPU_PIXELS) // (self.frames * self.size**2))
        if len(clips) > count:
            return torch.cat([self.encode(few) for few in clips.split(count)])
        tokens = self.run_stage(self._embed, clips)
        grid = tuple(self.cls_positional_encoding.patch_embed_shape)
        for block in self.blocks:
            tokens, grid = self.run_stage(partial(_block, block), tokens, grid)
        return self.norm_embed(tokens[:, 1:]).unflatten(1, grid)

    def _embed(self, clips: Tensor) -> Tensor:
        return self.cls_positional_encoding(self.patch_embed(clips.contiguous(memory_format=torch.channels_last_3d)))

    def adapt(self, published: dict[str, Tensor]) -> dict[str, Tensor]:
        """Drops the classifier and resizes the time table, the only tensor that depends on the number of frames."""
        tensors = {name: tensor for name, tensor in published.items() if not name.startswith("head.")}
        if TIME_TABLE in tensors:
            tensors[TIME_TABLE] = F.interpolate(tensors[TIME_TABLE].mT, self.frames // 2, mode="linear").mT
        return tensors


def _block(block: Any, tokens: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
    attended = _attention(block.attn, _normed(block.norm1, tokens), grid)
    if block.attn.pool_q is not None:
        tokens, grid = _on_regions(tokens, grid, _max_pooled)
    tokens = _add_branch(tokens, attended, block.drop_path)
    normed = _normed(block.norm2, tokens)
    skip = tokens if block.dim == block.dim_out else block.proj(normed)
    return _add_branch(skip, _mlp(block.mlp, normed), block.drop_path), grid


def _attention(layer: Any, tokens: Tensor, grid: Grid) -> Tensor:
    def project(tokens: Tensor, grid: Grid, projection: nn.Linear, pool: Any, norm: Any, stride: int) -> Tensor:
        tokens = projection(tokens)
        if pool is not None:
            weight = pool.weight.repeat(layer.num_heads, 1, 1, 1, 1)
            tokens, _ = _on_regions(tokens, grid, partial(depthwise, weight=weight, stride=stride))
        heads = tokens.unflatten(2, (layer.num_heads, -1))
        return (heads if norm is None else _normed(norm, heads)).transpose(1, 2)

    queries = project(tokens, grid, layer.q, layer.pool_q, layer.norm_q, stride=2)
    stride = layer.pool_k.stride[-1]
    if stride > KERNEL:  # the kernel steps over most regions, which then need no keys or values
        tokens, grid = _on_regions(tokens, grid, partial(_under_kernel, stride=stride))
        stride = KERNEL
    keys = project(tokens, grid, layer.k, layer.pool_k, layer.norm_k, stride)
    values = project(tokens, grid, layer.v, layer.pool_v, layer.norm_v, stride)
    return layer.proj(F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2))


def _mlp(layer: Any, tokens: Tensor) -> Tensor:
    def narrow(hidden: Tensor) -> Tensor:
        return layer.fc2(F.gelu(hidden))

    hidden = layer.fc1(tokens)
    if not hidden.requires_grad:
        return narrow(hidden)
    # GELU's output is a fifth of all activations and cheap to recompute. The product after it is not run again.
    return checkpoint(narrow, hidden, use_reentrant=False, preserve_rng_state=False)


def _on_regions(tokens: Tensor, grid: Grid, change: Callable[[Tensor], Tensor]) -> tuple[Tensor, Grid]:
    """Changes the (clips, time, height, width, channels) map, and lets the class token pass."""
    class_token, regions = tokens.split([1, tokens.shape[1] - 1], dim=1)
    maps = change(regions.unflatten(1, grid))
    return torch.cat([class_token, maps.flatten(1, 3)], dim=1), tuple(maps.shape[1:4])


def _under_kernel(maps: Tensor, stride: int) -> Tensor:
    """The rows and columns that a padded convolution with this stride reads."""
    for axis in (2, 3):
        side = maps.shape[axis]
        count = sum(0 <= centre + offset < side for centre in range(0, side, stride) for offset in (-1, 0, 1))
        padded = torch.arange(1, count + 1, device=maps.device)
        maps = maps.index_select(axis, padded // KERNEL * stride + padded % KERNEL - 1)
    return maps


def _max_pooled(maps: Tensor) -> Tensor:
    planes = maps.flatten(0, 1).permute(0, 3, 1, 2)
    return F.max_pool2d(planes, KERNEL, 2, 1).permute(0, 2, 3, 1).unflatten(0, maps.shape[:2])


def _normed(norm: nn.LayerNorm, tokens: Tensor) -> Tensor:
    """CUDA's autocast would keep a float32 copy of the tokens, although the kernel sums in float32 by itself."""
    device = tokens.device.type
    if not torch.is_autocast_enabled(device):
        return norm(tokens)
    with torch.autocast(device, enabled=False):
        normed = F.layer_norm(tokens, norm.normalized_shape, norm.weight.to(tokens), norm.bias.to(tokens), norm.eps)
    return normed.to(torch.get_autocast_dtype(device))  # once, or each layer that reads it would keep its own copy


def _add_branch(skip: Tensor, branch: Tensor, drop_path: Any) -> Tensor:
    if isinstance(drop_path, nn.Identity) or not drop_path.training:
        return skip + branch
    keep = 1 - drop_path.drop_prob
    kept = (keep + torch.rand(len(skip), 1, 1, device=skip.device)).floor()
    return torch.addcmul(skip, branch, (kept / keep).to(skip.dtype))
