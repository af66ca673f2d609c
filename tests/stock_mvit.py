"""pytorchvideo's MViT-B, which is the reference for ours."""

from unittest.mock import patch

import torch

# On import, its helper fvcore reaches for parts of TorchScript that torch has dropped. MViT uses none of them.
with patch.multiple(torch.jit, create=True, script=lambda code: code, _get_trace_graph=None, TracerWarning=Warning):
    from pytorchvideo.models.hub import mvit_base_16x4

__all__ = ["mvit_base_16x4"]
