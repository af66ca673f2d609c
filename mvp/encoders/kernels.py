"""Two operations, each routed to the quickest kernel that torch has for the device."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mvp.processor import cpu_is_intel


def _prefers_onednn(values: Tensor) -> bool:
    return (
        values.is_cpu
        and values.dtype == torch.float32
        and not torch.compiler.is_compiling()
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.mkldnn.is_available()
        and not cpu_is_intel()  # for which MKL is tuned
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
    # On a card, channels-last input would go to cuDNN, past the kernel that torch has for this very case.
    layout = torch.contiguous_format if maps.is_cuda else torch.channels_last_3d
    planes = maps.movedim(4, 1).contiguous(memory_format=layout)
    return F.conv3d(planes, weight, None, (1, stride, stride), 1, groups=len(weight)).movedim(1, 4)
