"""Follows a live source. A thread takes packets as they come, so that slow decoding never holds the sender up."""

import errno
import logging
import math
import os
import queue
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from fractions import Fraction

import av
from av.container import InputContainer

from data_specs.errors import DataError
from pipelines.config.shards import ShardSettings
from pipelines.cores import usable_cores
from pipelines.errors import Interrupted, StageError
from pipelines.processes import Worker, emit, heartbeat, watched
from pipelines.video.clock import JUMP_SEC, STEP_BACK_SEC
from pipelines.video.containers import demux, kind_of, main_stream, pixel_aspect_of, player_start, tick_of
from pipelines.video.faults import Unusable
from pipelines.video.footage import Passage
from pipelines.video.live_sources import Kind, LiveSource
from pipelines.video.streams import StreamCutter

MOST_DECODING_LAG_SEC = 4  # beyond which packets are dropped, until a keyframe that is at most half as late
MOST_DELAY_SEC = 60  # from decoding a picture to showing it; any longer is a garbled timestamp
QUEUED_PACKETS, QUEUED_RAW_PICTURES = 512, 32
ONE_THREAD_PIXELS = 1920 * 1088  # up to which one thread decodes; each further one delays pictures by one
UNTIMED = ("h264", "hevc", "mjpeg", "mpjpeg", "m4v", "mpegvideo", "obu", "jpeg_pipe", "png_pipe")  # containers
TRY = {
    Kind.PIPE: "Send MPEG-TS, Matroska or NUT, as in: ffmpeg -i FILE -c copy -f mpegts -",
    Kind.GROWING: "Record to MPEG-TS, Matroska or fragmented MP4; a plain MP4 cannot be read until it is closed.",
    Kind.CAMERA: "Check that it is a camera which no other program is using.",
    Kind.STREAM: "Check the address, the password and that the sender is running.",
}

log = logging.getLogger(__name__)


def follow(source: LiveSource, settings: ShardSettings, crop: Sequence[float] | None) -> Generator[Passage, None, None]:
    """Until the source ends. If it drops, that is an error."""
    descriptor, frames = source.descriptor(), 0
    try:
        with closing(Worker(settings.stall_sec, [] if descriptor is None else [descriptor])) as worker:
            for footage in worker.items(_follow, source, descriptor, settings, crop):
                frames = footage.frames
                yield footage
    except (Unusable, Interrupted) as error:
        if not frames:
            raise DataError(f"{source}: no video could be read ({error}). {TRY[source.kind]}") from None
        raise StageError(
            f"{source}: the {source.kind} dropped after {frames / settings.fps:.1f} s ({error}). "
            "Start the command again once it is back."
        ) from None
    finally:
        if descriptor is not None:
            os.close(descriptor)
    if not frames:
        raise DataError(f"{source}: it ended before any picture could be read. {TRY[source.kind]}")
    cause = {Kind.STREAM: ", closed by its sender", Kind.GROWING: f", unchanged for {source.silence_sec:g} s"}
    log.info("%s: the %s ended after %.1f s%s", source, source.kind, frames / settings.fps, cause.get(source.kind, ""))


def _follow(source: LiveSource, descriptor: int | None, settings: ShardSettings, crop: Sequence[float] | None) -> None:
    try:
        arrivals = _Arrivals(source, source.open(descriptor))
        with watched():
            for footage in _Decoding(arrivals, settings, crop):
                emit(footage)
        if arrivals.fault:
            raise arrivals.fault
    except av.FFmpegError as error:  # its own text would quote the URL
        if isinstance(error, av.ExitError):
            raise Interrupted(f"no answer for {source.silence_sec:g} s") from None
        closed = source.kind is Kind.STREAM and error.errno == errno.EIO
        raise Interrupted("the connection failed or was closed" if closed else error.strerror) from None


class _Arrivals:
    """The source's packets on one clock that runs straight through, and how late each is."""

    def __init__(self, source: LiveSource, container: InputContainer) -> None:
        self.source, self.container, self.stream = source, container, main_stream(container)
        self.tick = tick_of(self.stream)
        self.timed_on_arrival = kind_of(container) in UNTIMED
        if self.timed_on_arrival and source.kind is not Kind.STREAM:
            raise Unusable("a bare stream does not say when its pictures were taken")
        is_raw = self.stream.codec_context.name == "rawvideo"
        self._queue: queue.Queue[av.Packet | Exception | None]
        self._queue = queue.Queue(QUEUED_RAW_PICTURES if is_raw else QUEUED_PACKETS)
        self.fault: Exception | None = None  # that ended the packets
        self._origin: float | None = None  # the machine's time at the source's time zero
        threading.Thread(target=self._read, daemon=True).start()

    def due(self, seconds: Fraction) -> float:
        return self._origin + float(seconds) if self.source.paced and self._origin is not None else math.inf

    def __iter__(self) -> Iterator[av.Packet]:
        while True:
            caught_up = self._queue.empty()
            if not isinstance(packet := self._next(), av.Packet):
                self.fault = packet
                return
            # Whoever has to wait is not behind. This also absorbs a sender's drifting clock and the network's delays.
            if caught_up or self._origin is None:
                self._origin = time.monotonic() - float((packet.dts or 0) * self.tick)
            yield packet

    def _next(self) -> av.Packet | Exception | None:
        can_drop = self.source.kind in (Kind.STREAM, Kind.CAMERA)  # the others say when they end
        deadline = time.monotonic() + (self.source.silence_sec if can_drop else math.inf)
        while time.monotonic() < deadline:
            heartbeat()
            with suppress(queue.Empty):
                return self._queue.get(timeout=0.25)
        return Interrupted(f"nothing has arrived for {self.source.silence_sec:g} s")

    def _read(self) -> None:
        try:
            for packet in self._on_one_clock(demux(self.container, self.stream)):
                self._queue.put(packet)
            self._queue.put(None)
        except Exception as error:
            self._queue.put(error)

    def _on_one_clock(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """Where the source's clock leaps or starts again, the pictures follow on at once, as in a file."""
        shift, step, last, latest_shown = 0, 1, None, 0
        for packet in (packet for packet in packets if packet.size):
            if self.timed_on_arrival:
                packet.pts = packet.dts = round(time.monotonic() / self.tick)
            expected = (last or 0) + (packet.duration or step)
            stamp = next(stamp for stamp in (packet.dts, packet.pts, expected - shift) if stamp is not None)
            shown = stamp if packet.pts is None or abs(packet.pts - stamp) * self.tick > MOST_DELAY_SEC else packet.pts
            if last is not None:
                change = (stamp + shift - last) * self.tick
                if abs(change) > JUMP_SEC or (change < -STEP_BACK_SEC and packet.is_keyframe):
                    shift = latest_shown + step - shown
                elif change > 0:
                    step = packet.duration or stamp + shift - last
            packet.dts, packet.pts = stamp + shift, shown + shift
            last, latest_shown = packet.dts, packet.pts if last is None else max(latest_shown, packet.pts)
            yield packet


class _Decoding:
    def __init__(self, arrivals: _Arrivals, settings: ShardSettings, crop: Sequence[float] | None) -> None:
        self.arrivals, self.settings, self.crop = arrivals, settings, crop
        self.codec = arrivals.stream.codec_context
        self.codec.thread_type = "AUTO"
        self.codec.thread_count = 1 if self.codec.width * self.codec.height <= ONE_THREAD_PIXELS else usable_cores()
        self.cutter: StreamCutter | None = None
        self.zero = self.end = Fraction(0)  # on the source's clock
        self.skipped = False

    def __iter__(self) -> Iterator[Passage]:
        arrivals, dropping = self.arrivals, False
        for packet in arrivals:
            lag = time.monotonic() - arrivals.due((packet.dts or 0) * arrivals.tick)
            if dropping and packet.is_keyframe and lag < MOST_DECODING_LAG_SEC / 2:
                dropping, self.skipped = False, True
                self.codec.flush_buffers()
            dropping = dropping or lag > MOST_DECODING_LAG_SEC
            if not dropping:
                yield from self._decoded(packet)
        if not dropping:
            yield from self._decoded(None)
            yield from self.cutter.until(self.end - self.zero) if self.cutter else ()

    def _decoded(self, packet: av.Packet | None) -> Iterator[Passage]:
        try:
            pictures = self.codec.decode(packet)
        except av.FFmpegError:  # a live source cannot be read again, so the last sound picture stays on screen
            return
        for picture in pictures:
            seconds = self.end if picture.pts is None else picture.pts * self.arrivals.tick
            self.end = max(self.end, seconds + picture.duration * self.arrivals.tick)
            cutter = self.cutter = self.cutter or self._begin(picture, seconds)
            if self.skipped:
                cutter.skip_to(seconds - self.zero)
                self.skipped = False
            for footage in cutter.add(picture, seconds - self.zero):
                yield footage._replace(due=self.arrivals.due(self.zero + footage.frames / self.settings.rate))

    def _begin(self, first: av.VideoFrame, seconds: Fraction) -> StreamCutter:
        """Time starts where a player's clock does, as in a file."""
        start = player_start(self.arrivals.container)
        self.zero = start if start is not None and 1 / self.settings.rate < seconds - start < JUMP_SEC else seconds
        pixel_aspect = pixel_aspect_of(self.arrivals.stream)
        return StreamCutter(first, self.settings, self.crop, pixel_aspect, self.codec.field_order)
