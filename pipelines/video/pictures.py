"""Turns decoded frames into stored pictures: upright, cropped, small, with square pixels and limited-range 4:2:0."""

from collections.abc import Sequence
from fractions import Fraction

import av
import numpy as np
from av.sidedata.sidedata import Type
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

# The source's matrix is kept, since converting it is slow and loses precision. Untagged video is BT.601, as in FFmpeg.
BT601 = 6
MATRICES = {1: Colorspace.ITU709, BT601: Colorspace.ITU601, 9: Colorspace.BT2020}


def planes_of(frame: av.VideoFrame) -> list[np.ndarray]:
    """Views of the Y, U and V planes of an 8-bit frame."""
    return [np.ndarray((p.height, p.width), np.uint8, p, 0, (p.line_size, 1)) for p in frame.planes]  # type: ignore[arg-type]


class Shaper:
    """Gives all frames of a video the size and colour matrix that its first picture decides."""

    def __init__(
        self, first: av.VideoFrame, pixel_aspect: Fraction, crop: Sequence[float] | None, short_side: int
    ) -> None:
        self.transposed, self.row_step, self.column_step = _orientation(first)
        # Pixels are made square by shrinking one side, never by enlarging the other.
        width, height = first.width * min(float(pixel_aspect), 1), first.height / max(float(pixel_aspect), 1)
        if self.transposed:
            width, height = height, width
        left, top, share_wide, share_high = crop or (0, 0, 1, 1)
        scale = min(short_side / min(width * share_wide, height * share_high), 1)
        whole = _even(width * scale, width), _even(height * scale, height)
        self.width = _even(width * scale * share_wide, min(whole[0], width * share_wide))
        self.height = _even(height * scale * share_high, min(whole[1], height * share_high))
        self.left = min(2 * round(left * whole[0] / 2), whole[0] - self.width)
        self.top = min(2 * round(top * whole[1] / 2), whole[1] - self.height)
        self.scaled = whole[::-1] if self.transposed else whole
        self.only_scales = whole == (self.width, self.height) and _orientation(first) == (False, 1, 1)
        self.matrix = first.colorspace if first.colorspace in MATRICES else BT601
        self.reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        if frame.colorspace in (2, 5):  # unspecified, and BT.601's other name: retagging spares a conversion
            frame.colorspace = BT601
        if frame.color_range == ColorRange.UNSPECIFIED and frame.format.name == "yuv420p":
            frame.color_range = ColorRange.MPEG
        scaled = self.reformatter.reformat(
            frame, *self.scaled, "yuv420p", None, MATRICES[self.matrix], dst_color_range=ColorRange.MPEG, threads=1
        )
        if self.only_scales:
            return scaled
        shaped = av.VideoFrame(self.width, self.height, "yuv420p")
        for source, target, step in zip(planes_of(scaled), planes_of(shaped), (1, 2, 2), strict=True):
            upright = (source.T if self.transposed else source)[:: self.row_step, :: self.column_step]
            target[:] = upright[self.top // step :, self.left // step :][: target.shape[0], : target.shape[1]]
        return shaped


def _even(length: float, limit: float) -> int:
    return 2 * max(min(round(length / 2), int(limit / 2 + 1e-6)), 1)


def _orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Whether to transpose, then the directions of rows and columns. The display matrix can mirror as well as turn."""
    matrix = frame.side_data.get(Type.DISPLAYMATRIX)
    if matrix is None:
        return False, 1, 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    transposed = abs(b) > abs(a)
    down, across = (b, c) if transposed else (d, a)
    return transposed, -1 if down < 0 else 1, -1 if across < 0 else 1
