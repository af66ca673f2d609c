"""A stored clip: an MP4 file of 8 H.264 pictures, the first a keyframe, followed by a box with its checksum."""

import io
import struct
import zlib
from collections.abc import Iterable, Sequence
from fractions import Fraction

import av
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from mvp.requests import CLIP_FRAMES

SIZES = struct.Struct(f">{CLIP_FRAMES}I")
SEAL = struct.Struct(">I4sI")  # a `free` box, which players ignore
SIZES_AFTER_TAG = 16  # bytes from the `stsz` tag to the first picture's size
START_CODE = b"\0\0\1"


class ClipEncoder:
    """With a constant quantiser and no look-ahead, one encoder serves a video and yet no clip depends on another."""

    def __init__(self, width: int, height: int, rate: Fraction, quantiser: int, colour: tuple[int, int, int]) -> None:
        codec = self.codec = av.CodecContext.create("libx264", "w")
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.framerate, codec.time_base = rate, 1 / rate
        codec.colorspace, codec.color_primaries, codec.color_trc = colour
        codec.color_range = ColorRange.MPEG
        codec.thread_count = 1
        codec.flags |= av.codec.context.Flags.global_header
        codec.options = {
            "preset": "superfast",
            "tune": "fastdecode,zerolatency",
            "qp": str(quantiser),
            "x264-params": f"keyint={CLIP_FRAMES}:scenecut=0:sliced-threads=0:cpu-independent=1",
        }
        codec.open()
        self.tick = 1 / rate
        self.frames = 0
        self.wrapping: tuple[bytes, bytes, bytes] | None = None

    def encode(self, frames: Iterable[av.VideoFrame], clip_index: int) -> bytes:
        pictures = [self._encode_picture(frame) for frame in frames]
        before, between, after = self.wrapping = self.wrapping or self._mux_once(pictures)
        samples = b"".join(len(picture).to_bytes(4) + picture for picture in pictures)
        sizes = SIZES.pack(*(len(picture) + 4 for picture in pictures))
        clip = b"".join([before, (len(samples) + 8).to_bytes(4), b"mdat", samples, between, sizes, after])
        return clip + _seal(clip, clip_index)

    def _encode_picture(self, frame: av.VideoFrame) -> bytes:
        frame.pts, frame.time_base, frame.pict_type = self.frames, self.tick, PictureType.NONE
        self.frames += 1
        (packet,) = self.codec.encode(frame)
        return bytes(packet).rpartition(START_CODE)[2]  # the one slice, without x264's notes

    def _mux_once(self, pictures: Sequence[bytes]) -> tuple[bytes, bytes, bytes]:
        """What surrounds the pictures and their sizes, which is the same in every clip of a video."""
        file = io.BytesIO()
        with av.open(file, "w", format="mp4", options={"fflags": "bitexact", "write_btrt": "0"}) as container:
            stream = container.add_mux_stream("h264", 1 / self.tick, width=self.codec.width, height=self.codec.height)
            stream.time_base = self.tick
            for number, picture in enumerate(pictures):
                # The first picture is longest by its parameter sets, so the muxer lists the sizes one by one.
                packet = av.Packet((b"" if number else self.codec.extradata or b"") + START_CODE + picture)
                packet.stream, packet.time_base, packet.is_keyframe = stream, self.tick, number == 0
                packet.pts, packet.dts, packet.duration = number, number, 1
                container.mux(packet)
        clip = file.getvalue()
        start, end, sizes = _layout(clip)
        return clip[: start - 8], clip[end:sizes], clip[sizes + SIZES.size :]


def is_intact(clip: bytes, clip_index: int) -> bool:
    """Whether these bytes are the clip of that number, as it was written."""
    return clip[-SEAL.size :] == _seal(memoryview(clip)[: -SEAL.size], clip_index)


def unpack_clip(clip: bytes) -> tuple[bytes, list[bytes]]:
    """The decoder's configuration and the 8 coded pictures."""
    start, end, sizes = _layout(clip)
    tag = clip.index(b"avcC", end)
    configuration = clip[tag + 4 : tag - 4 + int.from_bytes(clip[tag - 4 : tag])]
    pictures = []
    for size in SIZES.unpack_from(clip, sizes):
        pictures.append(clip[start : start + size])
        start += size
    return configuration, pictures


def _layout(clip: bytes) -> tuple[int, int, int]:
    """Where the pictures start and end, and where their sizes are listed."""
    tag = clip.index(b"mdat")
    end = tag - 4 + int.from_bytes(clip[tag - 4 : tag])
    return tag + 4, end, clip.index(b"stsz", end) + SIZES_AFTER_TAG


def _seal(clip: bytes | memoryview, clip_index: int) -> bytes:
    return SEAL.pack(SEAL.size, b"free", zlib.crc32(clip, clip_index))
