"""Carries out a view: decodes its clips, crops, and only then scales and converts to RGB."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from mvp.requests import CLIP_FRAMES, Crop, View
from pipelines.video.clips import unpack_clip
from pipelines.video.pictures import planes_of

TINY_PIXELS = 96 * 96  # clips of such pictures are kept decoded, since a dataset of them can fit in memory
KEPT_BYTES = 320 * 2**20
ARRAY_BYTES = 200  # that Python needs beside the pixels

Place = tuple[int, int]  # a video and one of its clips


class Picture(NamedTuple):
    planes: Sequence[np.ndarray]  # Y, U and V
    matrix: int


class ViewRenderer:
    """For one thread. `fetch` gives the MP4 file of a video's clip."""

    def __init__(self, fetch: Callable[[int, int], bytes]) -> None:
        self.fetch = fetch
        self.decoder = lru_cache(16)(_open_decoder)
        self.kept: dict[Place, dict[int, Picture]] = {}
        self.room = KEPT_BYTES
        # Two steps are three times quicker than FFmpeg's one step from YUV to scaled RGB, which also darkens a little.
        self.scaler, self.converter = VideoReformatter(), VideoReformatter()

    def render(self, view: View, size: int) -> np.ndarray:
        out = np.empty((1, len(view.frames), size, size, 3), np.uint8)
        self.render_into([view], out)
        return out[0]

    def render_into(self, views: Sequence[View], out: np.ndarray) -> None:
        """Each clip is decoded once, no further than its last wanted picture, and dropped after its last view."""
        wanted: dict[Place, set[int]] = defaultdict(set)
        last_use: dict[Place, int] = {}
        frames = [[divmod(number, CLIP_FRAMES) for number in view.frames.tolist()] for view in views]
        for number, view in enumerate(views):
            for clip, position in frames[number]:
                wanted[view.video, clip].add(position)
                last_use[view.video, clip] = number
        decoded: dict[Place, dict[int, Picture]] = {}
        for number, view in enumerate(views):
            places = dict.fromkeys((view.video, clip) for clip, _ in frames[number])
            for place in places:
                decoded[place] = decoded.get(place) or self.kept.get(place) or self._decode(place, wanted[place])
            pictures = [decoded[view.video, clip][position] for clip, position in frames[number]]
            self._draw(pictures, view.crop, out[number])
            for place in places:
                if last_use[place] == number:
                    del decoded[place]

    def _draw(self, pictures: list[Picture], crop: Crop, out: np.ndarray) -> None:
        _check_inside(crop, *pictures[0].planes[0].shape)
        cropped, size = av.VideoFrame(crop.width, crop.height, "yuv420p"), out.shape[1]
        cropped.color_range, cropped.colorspace = ColorRange.MPEG, pictures[0].matrix
        y, u, v = (plane[:, ::-1] if crop.flip else plane for plane in planes_of(cropped))
        luma, chroma = _box(crop.left, crop.top, y), _box(crop.left // 2, crop.top // 2, u)
        for (planes, _), target in zip(pictures, out, strict=True):
            y[:], u[:], v[:] = planes[0][luma], planes[1][chroma], planes[2][chroma]
            scaled = self.scaler.reformat(cropped, size, size, threads=1)
            rgb = self.converter.reformat(scaled, format="rgb24", threads=1).planes[0]
            target[:] = np.ndarray(target.shape, np.uint8, rgb, 0, (rgb.line_size, 3, 1))

    def _decode(self, place: Place, wanted: set[int]) -> dict[int, Picture]:
        """By position in the clip."""
        configuration, packets = unpack_clip(self.fetch(*place))
        decoder, pictures, keeps = self.decoder(configuration), {}, False
        for position, packet in enumerate(packets):
            (frame,) = decoder.decode(av.Packet(packet))
            if not position:
                keeps = frame.width * frame.height <= TINY_PIXELS and self.room > 0
            if keeps:  # copied, since the decoder's buffers are mostly padding
                pictures[position] = Picture([plane.copy() for plane in planes_of(frame)], frame.colorspace)
            elif position in wanted:
                pictures[position] = Picture(planes_of(frame), frame.colorspace)
                if len(pictures) == len(wanted):
                    break
        if keeps:  # draws are uniform, so evicting would gain nothing
            self.kept[place] = pictures
            self.room -= sum(plane.nbytes + ARRAY_BYTES for picture in pictures.values() for plane in picture.planes)
        return pictures


def _box(left: int, top: int, plane: np.ndarray) -> tuple[slice, slice]:
    return slice(top, top + plane.shape[0]), slice(left, left + plane.shape[1])


def _check_inside(crop: Crop, height: int, width: int) -> None:
    if not (0 <= crop.left <= width - crop.width and 0 <= crop.top <= height - crop.height):
        raise ValueError(f"{crop} reaches outside a picture of {width} x {height}")


def _open_decoder(configuration: bytes) -> av.VideoCodecContext:
    decoder = av.CodecContext.create("h264", "r")
    decoder.extradata, decoder.thread_count = configuration, 1
    return decoder
