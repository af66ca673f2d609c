"""Turns decoded frames into stored pictures: upright, cropped, small, progressive SDR in limited-range 4:2:0."""

from collections.abc import Sequence
from fractions import Fraction

import av
import numpy as np
from av.sidedata.sidedata import Type
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from pipelines.video.hdr import HLG, PQ, tone_map

# The source's matrix is kept, since converting it is slow and loses precision. Untagged video is BT.601, as in FFmpeg.
BT709, UNSPECIFIED, BT601 = 1, 2, 6
MATRICES = {BT709: Colorspace.ITU709, BT601: Colorspace.ITU601, 9: Colorspace.BT2020}
CONVERTED = (0, 4, 7)  # RGB, FCC and SMPTE 240M. FFmpeg's scaler knows no others
BAND_ROWS = 32  # tone-mapped at a time, so that the work stays in the cache
BOTTOM_FIELD_FIRST = (3, 5)  # field orders


def planes_of(frame: av.VideoFrame) -> list[np.ndarray]:
    """Views of the Y, U and V planes of an 8-bit frame."""
    return [np.ndarray((p.height, p.width), np.uint8, p, 0, (p.line_size, 1)) for p in frame.planes]


def black_picture(width: int, height: int) -> av.VideoFrame:
    picture = av.VideoFrame(width, height, "yuv420p")
    for plane, level in zip(planes_of(picture), (16, 128, 128), strict=True):
        plane[:] = level
    return picture


class Shaper:
    """Gives all frames of a video the size and colour that its first picture decides. Each is shaped on its own."""

    def __init__(
        self,
        first: av.VideoFrame,
        pixel_aspect: Fraction,
        crop: Sequence[float] | None,
        short_side: int,
        field_order: int = 0,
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
        self.interlaced, self.first_field = first.interlaced_frame, int(field_order in BOTTOM_FIELD_FIRST)
        self.hdr = (first.color_trc, first.color_primaries) if first.color_trc in (HLG, PQ) else None
        self.matrix = BT709 if self.hdr else first.colorspace if first.colorspace in MATRICES else BT601
        # The tags of the stored pictures: matrix, primaries and transfer.
        self.colour = (BT709, BT709, BT709) if self.hdr else (self.matrix, first.color_primaries, first.color_trc)
        self.reformatter, self.hdr_scaler, self.hdr_converter = (VideoReformatter() for _ in range(3))

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        if frame.colorspace not in (*MATRICES, *CONVERTED):  # mostly BT.601 by another name, or untagged
            frame.colorspace = BT601
        if frame.color_range == ColorRange.UNSPECIFIED and frame.format.name == "yuv420p":
            frame.color_range = ColorRange.MPEG
        if self.interlaced or frame.interlaced_frame:
            frame = _field(frame, self.first_field)
        if self.hdr:
            frame = self._tone_mapped(frame, *self.hdr)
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

    def _tone_mapped(self, frame: av.VideoFrame, transfer: int, primaries: int) -> av.VideoFrame:
        """At the stored size, where it costs little."""
        small = self.hdr_scaler.reformat(frame, *self.scaled, threads=1)
        deep = self.hdr_converter.reformat(small, format="gbrp16le", dst_color_range=ColorRange.JPEG, threads=1)
        green, blue, red = (_rows(plane).view("<u2")[:, : plane.width] for plane in deep.planes)
        mapped = av.VideoFrame(*self.scaled, "gbrp")
        new_green, new_blue, new_red = planes_of(mapped)
        for top in range(0, mapped.height, BAND_ROWS):
            band = slice(top, top + BAND_ROWS)
            colours = np.stack([red[band], green[band], blue[band]])
            new_red[band], new_green[band], new_blue[band] = tone_map(colours, transfer, primaries)
        return mapped


def _rows(plane: av.video.plane.VideoPlane) -> np.ndarray:
    """The bytes of a plane of any format, with their padding."""
    return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)


def _field(frame: av.VideoFrame, first_line: int) -> av.VideoFrame:
    """Every second line. The lines between are from another moment, and would comb whatever moves."""
    field = av.VideoFrame(frame.width, max(frame.height // 2, 1), frame.format.name)
    field.colorspace, field.color_range = frame.colorspace, frame.color_range
    for source, target in zip(map(_rows, frame.planes), map(_rows, field.planes), strict=True):
        lines = np.minimum(first_line + 2 * np.arange(len(target)), len(source) - 1)
        width = min(source.shape[1], target.shape[1])
        target[:, :width] = source[lines, :width]
    return field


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
