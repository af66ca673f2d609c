"""When each picture of a video is shown, read from its packets. The frame rule and the damage check of all decoders."""

import math
import re
from array import array
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from mvp.requests import CLIP_FRAMES
from pipelines.video.faults import Unusable, reading_source
from pipelines.video.workers import heartbeat

MAX_SIDE = 8192
MAX_HOURS = 24
# Playlists and the like are left out: they would have FFmpeg open other files or addresses.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,ivf,nut"


@dataclass(frozen=True)
class Timeline:
    path: Path
    stream: int
    tick: Fraction  # seconds per timestamp
    times: np.ndarray  # timestamps of the pictures that a player shows, rising
    end: int  # timestamp at which the last picture ends
    keyframes: np.ndarray  # timestamps
    lag: int | None  # where timestamps are unreliable (AVI): packets that go in before the first picture comes out
    first: av.VideoFrame
    pixel_aspect: Fraction

    @property
    def origin_sec(self) -> float:
        """The file's own time for our time zero."""
        return float(int(self.times[0]) * self.tick)

    def count_clips(self, rate: Fraction) -> int:
        return math.ceil((self.end - int(self.times[0])) * self.tick * rate) // CLIP_FRAMES

    def pictures_shown(self, clips: range | list[int], rate: Fraction) -> np.ndarray:
        """For each frame k of these clips, the number of the last picture whose time is not later than k / rate."""
        ticks, frames = (1 / (rate * self.tick)).as_integer_ratio()
        numbers = (clip * CLIP_FRAMES + frame for clip in clips for frame in range(CLIP_FRAMES))
        moments = np.fromiter((number * ticks // frames for number in numbers), np.int64)
        return np.searchsorted(self.times, moments + self.times[0], side="right") - 1


def open_video(path: Path, **options: Any) -> InputContainer:
    limits = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
    return av.open(str(path.absolute()), "r", metadata_errors="ignore", container_options=limits, **options)


def read_timeline(path: Path) -> Timeline:
    """Read every packet, but decode only the first picture."""
    with reading_source():
        if path.stat().st_size == 0:
            raise Unusable("empty file")
        with open_video(path) as container:
            return _scan(path, container, _main_stream(container))


def check_picture_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise Unusable(f"too large: {width} x {height} pixels, and the limit is {MAX_SIDE} a side")


def _check_length(seconds: Fraction) -> None:
    if seconds > MAX_HOURS * 3600:
        raise Unusable(f"too long: {float(seconds) / 3600:.1f} hours, and the limit is {MAX_HOURS}")


def _main_stream(container: InputContainer) -> av.VideoStream:
    """The largest moving picture, which leaves out cover art and previews."""
    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if stream.codec_context and not stream.disposition & stills]
    if not streams:
        raise Unusable("no video stream that can be decoded")
    stream = max(streams, key=lambda stream: (stream.frames != 1, stream.width * stream.height))
    check_picture_size(stream.width, stream.height)
    return stream


def _scan(path: Path, container: InputContainer, stream: av.VideoStream) -> Timeline:
    tick = Fraction(stream.time_base or 1)
    _check_length((stream.duration or 0) * tick)
    stream.thread_count = 1
    shown, stored, keyframes = array("q"), array("q"), array("q")
    timed = container.format.name != "avi"
    first, lag, packets, latest, last_duration = None, 0, 0, -math.inf, 0
    for packet in container.demux(stream):
        heartbeat()
        if packet.is_corrupt:
            raise Unusable("damaged: a packet is corrupt or cut short")
        if first is None:
            first, lag = next(iter(packet.decode()), None), packets
        if not packet.size:
            continue
        packets += 1
        pts, dts = packet.pts, packet.dts
        if dts is not None:
            stored.append(dts)
        if pts is None:
            timed = False
            continue
        if packet.is_keyframe:
            keyframes.append(pts)
        if not packet.is_discard:
            shown.append(pts)
            if pts >= latest:
                latest, last_duration = pts, packet.duration or 0
    if first is None:
        raise Unusable("damaged: no picture can be decoded")

    if timed and first.pts is not None:
        times = np.unique(shown)
        times = times[times >= first.pts]  # pictures before the first keyframe are never shown
    elif len(stored) == packets and np.all(np.diff(stored) > 0):
        timed = False
        # DivX begins with filler packets that hold no picture.
        times = np.array(stored)[: packets - max(lag - stream.codec_context.reorder_depth, 0)]
    else:
        times = np.array([])
    if not len(times):
        raise Unusable("its pictures have no usable timestamps")
    if len(times) > 1 and (last_duration <= 0 or not timed):
        # An AVI packet always lasts one tick, also where every picture is followed by empty slots.
        last_duration = int(np.diff(times).min())
    end = int(times[-1]) + last_duration
    _check_length((end - int(times[0])) * tick)
    if not _is_complete(path, container, stream, packets, end if timed else stored[-1] + last_duration):
        raise Unusable(f"damaged: cut short after {float((end - int(times[0])) * tick):.1f} s")
    aspect = Fraction(stream.sample_aspect_ratio or 1)
    return Timeline(path, stream.index, tick, times, end, np.unique(keyframes), None if timed else lag, first, aspect)


def _is_complete(path: Path, container: InputContainer, stream: av.VideoStream, packets: int, end: int) -> bool:
    """Catch a file that is cut between two packets, by what its kind of header promises."""
    kind = container.format.name.split(",")[0]
    if kind == "mov":
        return packets >= len(stream.index_entries) or packets >= sum(e.size > 0 for e in stream.index_entries)
    if kind == "avi":
        return end >= stream.frames - 1
    if kind == "matroska":
        clock = re.fullmatch(r"(\d+):(\d+):(\d+)\.\d*", stream.metadata.get("DURATION", ""))
        whole_seconds = int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3]) if clock else 0
        return path.stat().st_size >= _matroska_size(path) and end * (stream.time_base or 0) >= whole_seconds - 1
    return True


def _matroska_size(path: Path) -> int:
    """The length in bytes that the file's Segment element states, or 0 for a live recording, which states none."""
    with path.open("rb") as file:
        before, segment_id, after = file.read(256).partition(b"\x18\x53\x80\x67")
    if not after:
        return 0
    width = 9 - after[0].bit_length()  # the first set bit tells the width of the number
    unknown = 2 ** (7 * width) - 1
    size = int.from_bytes(after[:width]) & unknown
    return 0 if size == unknown else len(before + segment_id) + width + size
