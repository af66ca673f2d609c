"""Two operations, each routed to the quickest kernel that torch has for the device."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def _prefers_onednn(values: Tensor) -> bool:
    return (
        values.is_cpu
        and values.dtype == torch.float32
        and not torch.compiler.is_compiling()
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.mkldnn.is_available()
    )


class QuickLinear(nn.Linear):
    """On a CPU it runs as a 1 x 1 convolution: MKL's matrix products use half of a recent AMD core, oneDNN's all."""

    def forward(self, values: Tensor) -> Tensor:
        if not _prefers_onednn(values):
            return super().forward(values)
        column = values.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        # Dilation means nothing to a 1 x 1 kernel, but keeps torch from using its own convolution on a single thread.
        products = F.conv2d(column, self.weight[:, :, None, None], self.bias, dilation=2)
        return products.permute(0, 2, 3, 1).reshape(*values.shape[:-1], self.out_features)


def speed_up_linear_layers(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = QuickLinear


def depthwise(maps: Tensor, weight: Tensor, stride: int) -> Tensor:
    """A padded 3 x 3 x 3 convolution of each channel of (clips, time, height, width, channels), strided in space."""
    if maps.is_cuda:  # channels-last input would go to cuDNN, past the kernel that torch has for this very case
        return _depthwise(maps.movedim(4, 1).contiguous().movedim(1, 4), weight, stride)
    convolve = _DepthwiseByPlanes.apply if _prefers_onednn(maps) else _depthwise
    return convolve(maps.contiguous(), weight, stride)


def _depthwise(maps: Tensor, weight: Tensor, stride: int) -> Tensor:
    pooled = F.conv3d(maps.permute(0, 4, 1, 2, 3), weight, None, (1, stride, stride), 1, groups=len(weight))
    return pooled.permute(0, 2, 3, 4, 1)


class _DepthwiseByPlanes(torch.autograd.Function):
    """oneDNN has quick depthwise gradients in two dimensions only, so each time step of the kernel goes by itself."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.stride = stride
        return _depthwise(maps, weight, stride)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        maps, weight = ctx.saved_tensors
        planes = maps.flatten(0, 1).permute(0, 3, 1, 2)
        of_planes, of_weight = maps.new_empty(0), []
        for step in range(3):
            shifted = F.pad(gradient, (0, 0, 0, 0, 0, 0, step - 1, 1 - step)).contiguous()
            share, of_step, _ = torch.ops.aten.convolution_backward(
                shifted.flatten(0, 1).permute(0, 3, 1, 2),
                planes,
                weight[:, :, step].contiguous(),
                bias_sizes=None,
                stride=[ctx.stride] * 2,
                padding=[1, 1],
                dilation=[1, 1],
                transposed=False,
                output_padding=[0, 0],
                groups=len(weight),
                output_mask=[True, True, False],
            )
            of_planes = of_planes.add_(share) if step else share
            of_weight.append(of_step)
        return of_planes.permute(0, 2, 3, 1).reshape(maps.shape), torch.stack(of_weight, dim=2), None
