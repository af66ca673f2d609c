"""Turns a batch of uint8 pixels into the encoder's input, on the device that holds it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mvp.colour import BLUR, MATRIX, SOLARISE

CACHED_VALUES = 620_000  # a CPU takes this many at a time through all steps, so that they stay in its cache


def prepare(pixels: Tensor, colour: Tensor | None, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """uint8 (clips, frames, height, width, 3) to normalised float32 (clips, 3, frames, height, width).

    `colour` is (clips, frames, parameters) from `mvp.colour`. It stays on the CPU, so that choosing which frames to
    blur never waits for a GPU.
    """
    frames = pixels.flatten(0, 1).permute(0, 3, 1, 2)
    prepared = _allocate(frames.shape, pixels.device)
    centre, spread = _sent(torch.tensor([mean, std], dtype=torch.float32), pixels.device)[:, :, None, None]
    gain = 1 / spread
    count = max(1, CACHED_VALUES // frames.shape[1:].numel() if pixels.is_cpu else len(frames))
    parameters = None if colour is None else colour.flatten(0, 1).float()
    with torch.autocast("cuda" if pixels.is_cuda else "cpu", enabled=False):
        for start in range(0, len(frames), count):
            part = slice(start, start + count)
            if parameters is None:
                prepared[part].copy_(frames[part]).mul_(1 / 255)
            else:
                _recolour(frames[part], parameters[part], prepared[part])
            prepared[part].sub_(centre).mul_(gain)
    return prepared.unflatten(0, pixels.shape[:2]).transpose(1, 2)


def _allocate(shape: torch.Size, device: torch.device) -> Tensor:
    if device.type == "cpu":  # NumPy asks for huge pages; first touching small ones costs more than all the arithmetic
        return torch.from_numpy(np.empty(shape, np.float32))
    return torch.empty(shape, dtype=torch.float32, device=device)


def _recolour(frames: Tensor, colour: Tensor, out: Tensor) -> None:
    """Writes values from 0 to 1 to `out`. Like `frames`, it is (frames, 3, height, width)."""
    planes = frames.to(torch.float32, memory_format=torch.contiguous_format).flatten(2)
    of_pixel, of_mean = _sent(colour[:, MATRIX] / 255, out.device).view(-1, 3, 6).split(3, dim=2)
    torch.baddbmm(of_mean @ planes.mean(2, keepdim=True), of_pixel, planes, out=out.flatten(2)).clamp_(0, 1)
    if len(blurred := colour[:, BLUR].nonzero()[:, 0]):
        rows = _sent(blurred, out.device)
        out[rows] = _blur(out[rows], _sent(colour[blurred, BLUR], out.device))
    if len(solarised := colour[:, SOLARISE].nonzero()[:, 0]):
        rows = _sent(solarised, out.device)
        values = out[rows]
        out[rows] = torch.minimum(values, 1 - values)


def _blur(frames: Tensor, sigmas: Tensor) -> Tensor:
    """A Gaussian whose kernel covers a tenth of the side."""
    radius = min(frames.shape[2:]) // 20
    offsets = torch.arange(-radius, radius + 1, device=frames.device)
    kernels = (-0.5 * (offsets / sigmas[:, None]) ** 2).softmax(1).repeat_interleave(3, dim=0)
    planes = F.pad(frames.flatten(0, 1)[None], [radius] * 4, mode="reflect")
    if planes.is_cpu:  # on a GPU this layout calls cuDNN, which plans anew for each number of blurred frames
        planes = planes.contiguous(memory_format=torch.channels_last)
    planes = F.conv2d(planes, kernels[:, None, :, None], groups=len(kernels))
    return F.conv2d(planes, kernels[:, None, None, :], groups=len(kernels)).reshape(frames.shape)


def _sent(values: Tensor, device: torch.device) -> Tensor:
    return values.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else values.to(device)
