"""Carries out a view: decodes its clips, crops, and only then scales and converts to RGB."""

from collections.abc import Callable
from functools import lru_cache

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from mvp.requests import CLIP_FRAMES, View
from pipelines.video.clips import unpack_clip
from pipelines.video.pictures import planes_of

TINY_CLIP_BYTES = 2**16  # decoded


class ViewRenderer:
    """For one thread. `fetch` gives the MP4 file of a video's clip."""

    def __init__(self, fetch: Callable[[int, int], bytes]) -> None:
        self.fetch = fetch
        self.decoder = lru_cache(16)(_open_decoder)
        self.reformatter = VideoReformatter()

    def render(self, view: View, size: int, out: np.ndarray | None = None) -> np.ndarray:
        left, top, width, height, flip = view.crop
        if out is None:
            out = np.empty((len(view.frames), size, size, 3), np.uint8)
        clips = {}
        cropped = av.VideoFrame(width, height, "yuv420p")
        targets = planes_of(cropped)
        for number, target in zip(view.frames.tolist(), out, strict=True):
            clip, place = divmod(number, CLIP_FRAMES)
            if clip not in clips:
                configuration, pictures = unpack_clip(self.fetch(view.video, clip))
                decoder = self.decoder(configuration)
                clips[clip] = [decoder.decode(av.Packet(picture))[0] for picture in pictures]
            frame = clips[clip][place]
            for source, plane, step in zip(planes_of(frame), targets, (1, 2, 2), strict=True):
                box = source[top // step :, left // step :][: plane.shape[0], : plane.shape[1]]
                plane[:] = box[:, ::-1] if flip else box
            cropped.colorspace, cropped.color_range = frame.colorspace, ColorRange.MPEG
            target[:] = self.reformatter.reformat(cropped, size, size, "rgb24", threads=1).to_ndarray()
        return out


def _open_decoder(configuration: bytes) -> av.VideoCodecContext:
    decoder = av.CodecContext.create("h264", "r")
    decoder.extradata, decoder.thread_count = configuration, 1
    return decoder
