"""Opens a video file, hands out its packets, and tells what its header promises."""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from data_specs.formats import DEMUXERS, raw_stream_advice, why_not_read
from pipelines.processes import heartbeat
from pipelines.video.faults import NotRead, Unusable, is_about_data, reading_source

MAX_SIDE = 8192
MAX_HOURS = 24
MAX_FAULTS_IN_A_ROW = 100_000  # of a demuxer that looks for its way back into a damaged file
UNKNOWN_COUNT = 2**30  # of pictures, in an AVI file that was written to a pipe
STILLS = Disposition.attached_pic | Disposition.timed_thumbnails
TS_PACKET_BYTES = (188, 192, 204)
RAW_OPENINGS = [b"\0\0\0\1" + bytes([unit]) for unit in (0x09, 0x27, 0x67, 0x40, 0x46)]  # of H.264 and HEVC streams


def open_video(path: Path, **options: Any) -> InputContainer:
    with path.open("rb") as file:
        opening = file.read(5)
    if not opening:
        raise Unusable("empty file")
    if reason := why_not_read(path) or (opening in RAW_OPENINGS and raw_stream_advice(path)):
        raise NotRead(reason)
    limits = {"format_whitelist": DEMUXERS, "protocol_whitelist": "file"}
    return av.open(str(path.absolute()), "r", container_options=limits, **options)


def kind_of(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


def main_stream(container: InputContainer) -> av.VideoStream:
    """The largest moving picture, which leaves out cover art and previews."""
    streams = [stream for stream in container.streams.video if stream.codec_context and not stream.disposition & STILLS]
    if not streams:
        raise Unusable("no video stream that can be decoded")
    stream = max(streams, key=lambda each: (each.frames != 1, each.codec_context.width * each.codec_context.height))
    check_picture_size(stream.codec_context.width, stream.codec_context.height)
    if kind_of(container) == "mov" and len(index := stream.index_entries):
        check_length((index[len(index) - 1].timestamp - index[0].timestamp) * tick_of(stream))
    return stream


def tick_of(stream: av.stream.Stream) -> Fraction:
    """Seconds per timestamp."""
    return _ratio_or_one(stream.time_base)


def pixel_aspect_of(stream: av.VideoStream) -> Fraction:
    return _ratio_or_one(stream.sample_aspect_ratio)


def _ratio_or_one(ratio: av.AVRational) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(1)


def check_picture_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise Unusable(f"too large: {width} x {height} pixels, and the limit is {MAX_SIDE} a side")


def check_length(seconds: Fraction) -> None:
    if seconds > MAX_HOURS * 3600:
        raise Unusable(f"too long: {float(seconds) / 3600:.1f} hours, and the limit is {MAX_HOURS}")


def demux(
    container: InputContainer, stream: av.stream.Stream, on_fault: Callable[[], None] = lambda: None
) -> Iterator[av.Packet]:
    """All packets of a stream, also those behind a stretch that cannot be parsed. Some may be empty."""
    faults = 0
    while faults < MAX_FAULTS_IN_A_ROW:
        try:
            for packet in container.demux(stream):
                heartbeat()
                faults = 0
                yield packet
            return
        except IndexError:  # PyAV raises it after the last packet, if a stream has turned up since the file was opened
            return
        except av.FFmpegError as error:
            # MPEG-TS says "try again" after each 64 kB of junk, and a garbled packet size asks for too much memory.
            if not is_about_data(error) and error.errno not in (errno.EAGAIN, errno.ENOMEM):
                raise
            faults += 1
            on_fault()


@contextmanager
def error_messages() -> Iterator[list[tuple[int, str, str]]]:
    """FFmpeg's messages as (level, source, text). Only there does a demuxer tell that it has passed over bytes.

    Not for decoders with threads, which can deadlock in a callback to Python.
    """
    level, skips_repeats = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as messages:
            yield messages
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips_repeats)


def player_start(container: InputContainer) -> Fraction | None:
    """The file's time in seconds at which a player's clock starts: that of its first sound or picture."""
    streams = [each for each in (*container.streams.audio, *container.streams.video) if not each.disposition & STILLS]
    return min((each.start_time * tick_of(each) for each in streams if each.start_time is not None), default=None)


def sound_times(path: Path) -> np.ndarray:
    """The time in seconds of each packet of sound."""
    with reading_source(), open_video(path) as container:
        packets = demux(container, container.streams.audio[0]) if container.streams.audio else ()
        return np.array([float(packet.pts * packet.time_base) for packet in packets if packet.pts is not None])


def promised_seconds(container: InputContainer, stream: av.VideoStream) -> Fraction | None:
    """How long the header says that the pictures last. Healthy files get this wrong too."""
    kind = kind_of(container)
    if kind == "avi":
        return stream.frames * tick_of(stream) if 0 < stream.frames < UNKNOWN_COUNT else None
    start = (stream.start_time or 0) * tick_of(stream)
    if clock := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", "")):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + Fraction(clock[3]) - start
    if kind in ("matroska", "flv", "asf") and container.duration:
        return Fraction(container.duration, av.time_base) - start
    return stream.duration * tick_of(stream) if kind in ("mxf", "ivf") and stream.duration else None


def is_cut_short(path: Path, kind: str) -> bool:
    """Whether the file has fewer bytes than it states, or ends in the zeros of an unfinished download."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if not any(os.pread(file.fileno(), 512, max(size - 512, 0))):
            return True
        if kind == "mpegts":
            return all(size % length for length in TS_PACKET_BYTES)
        if kind == "matroska":
            return size < _matroska_size(file.read(256))
        end = 0
        while kind == "avi" and (header := os.pread(file.fileno(), 8, end)).startswith(b"RIFF"):
            if (length := int.from_bytes(header[4:], "little")) == 2**32 - 1:
                return False
            end += 8 + length
        return size < end


def _matroska_size(opening: bytes) -> int:
    """The length in bytes that the file's Segment element states, or 0 for a live recording, which states none."""
    before, segment_id, after = opening.partition(b"\x18\x53\x80\x67")
    if not after:
        return 0
    width = 9 - after[0].bit_length()  # the first set bit tells the width of the number
    unknown = 2 ** (7 * width) - 1
    size = int.from_bytes(after[:width]) & unknown
    return 0 if size == unknown else len(before + segment_id) + width + size
