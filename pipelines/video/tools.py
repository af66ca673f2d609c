"""The other decoders: the ffmpeg program and decord. They give every picture in order, or refuse the file."""

import os
import subprocess
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import IO

import av
import numpy as np

from data_specs.formats import DEMUXERS
from mvp.requests import CLIP_FRAMES
from pipelines.errors import Interrupted
from pipelines.processes import heartbeat
from pipelines.video.clips import ClipEncoder
from pipelines.video.containers import UNKNOWN_COUNT
from pipelines.video.decoders import QUIET_CODECS, Pictures, Request
from pipelines.video.faults import Refused, ToolFault
from pipelines.video.pictures import BT601, UNSPECIFIED, Shaper, black_picture
from pipelines.video.timeline import Timeline

MAX_DISAGREEMENT = 4  # mean difference between two decoders, in 8-bit levels; rounding stays below it
COMPARED_SIDE = 280
SHOWN_LINES, SHOWN_CHARACTERS = 3, 600  # of FFmpeg's messages


class _FfmpegFailed(Exception):
    def __init__(self, status: int, messages: str) -> None:
        super().__init__(f"it ended with status {status}: {messages}")
        self.was_killed = status < 0


def ffmpeg_pictures(request: Request) -> Pictures:
    timeline, count = request.timeline, 0
    try:
        for frame in _ffmpeg_frames(timeline.packets.path, timeline.packets.stream, request):
            frame.colorspace, frame.color_range = timeline.first.colorspace, timeline.first.color_range
            if not count:
                _check_first_picture("ffmpeg", frame, timeline)
            yield count, frame
            count += 1
    except _FfmpegFailed as failure:
        _check_ffmpeg(request)
        if failure.was_killed:
            raise Interrupted(f"ffmpeg crashed: {failure}") from None
        raise Refused.by("ffmpeg", str(failure)) from None
    if count != len(timeline.times):
        _check_ffmpeg(request)
        raise Refused.by("ffmpeg", f"it finds {count} pictures of {len(timeline.times)}")


def _check_ffmpeg(request: Request) -> None:
    """Tells a program or device that fails on any video from one that fails on this."""
    size = 256  # hardware decoders refuse tiny pictures
    encoder = ClipEncoder(size, size, Fraction(10), 23, (BT601, UNSPECIFIED, UNSPECIFIED))
    with tempfile.NamedTemporaryFile(suffix=".mp4", buffering=0) as sample:
        sample.write(encoder.encode([black_picture(size, size)] * CLIP_FRAMES, 0))
        try:
            if (count := len(list(_ffmpeg_frames(Path(sample.name), 0, request)))) != CLIP_FRAMES:
                raise _FfmpegFailed(0, f"{count} pictures of {CLIP_FRAMES}")
        except _FfmpegFailed as failure:
            setting = f"unset shards.hardware={request.hardware}" if request.hardware else "use shards.decoder=pyav"
            raise ToolFault(
                f"No video is usable with this ffmpeg program, which fails even on a sound test video: {failure}. "
                f"The videos are not at fault. Repair it, or {setting}."
            ) from None


def _ffmpeg_frames(path: Path, stream: int, request: Request) -> Generator[av.VideoFrame, None, None]:
    import ffmpeg

    options = {"noautorotate": None, "threads": request.effort.threads, "format_whitelist": DEMUXERS}
    if request.hardware:
        options["hwaccel"] = request.hardware
    if request.effort.card is not None:
        options["hwaccel_device"] = request.effort.card
    if request.timeline.packets.codec in QUIET_CODECS:
        options["err_detect"] = "explode"
    # Every picture comes through once, as it is. Its new timestamp is its number, so that none is dropped as late.
    raw = {"vcodec": "rawvideo", _rate_option(): "passthrough", "enc_time_base": 1, "bsf:v": "setts=ts=N"}
    source = ffmpeg.input(str(path.absolute()), **options)[str(stream)]
    output = source.output("pipe:", format="nut", map_metadata=-1, **raw)
    command = output.global_args("-nostdin", "-v", "error", "-xerror").compile()
    # Messages go to a file, since ffmpeg would block on a full pipe.
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
        assert process.stdout
        try:
            with suppress(av.FFmpegError), av.open(process.stdout, "r", format="nut", buffer_size=1 << 20) as pipe:
                pipe.streams.video[0].codec_context.thread_count = 1
                for frame in pipe.decode(video=0):
                    heartbeat()
                    yield frame
            status = process.wait()
        finally:
            process.kill()
        if status:
            log.seek(max(log.seek(0, os.SEEK_END) - SHOWN_CHARACTERS, 0))
            raise _FfmpegFailed(status, "; ".join(log.read().decode(errors="replace").splitlines()[-SHOWN_LINES:]))


@cache
def _rate_option() -> str:
    """FFmpeg 5.1 brought the new name, and 9 dropped the old."""
    listing = subprocess.run(["ffmpeg", "-h", "long"], capture_output=True, stdin=subprocess.DEVNULL).stdout
    return "vsync" if b"-vsync" in listing and b"-fps_mode" not in listing else "fps_mode"


def decord_pictures(request: Request) -> Pictures:
    # Only on standard error does decord tell of decoding errors, and of the pictures that it repeats to hide them.
    os.environ["DECORD_DUPLICATE_WARNING_THRESHOLD"] = "0"
    try:
        import decord
    except (ImportError, OSError, RuntimeError) as error:
        raise ToolFault(f"decord cannot be loaded: {error}. Install it again, or use shards.decoder=pyav.") from error

    timeline, wanted = request.timeline, set(request.wanted.tolist())
    if timeline.packets.stated_count >= UNKNOWN_COUNT:  # it would reserve memory for them all
        raise Refused.by("decord", "the header states no true count of pictures")
    with _captured_stderr() as log:
        try:
            reader = decord.VideoReader(str(timeline.packets.path.absolute()), num_threads=request.effort.threads)
            for number in range(len(timeline.times)):  # never by index: decord's seeks can land on other pictures
                heartbeat()
                pixels = reader.next()
                if log.tell():
                    raise Refused.by("decord", "it meets decoding errors")
                if number in wanted or not number:
                    stored = np.rot90(pixels.asnumpy(), -round(timeline.first.rotation / 90))  # decord has turned it
                    if stored.shape != (timeline.first.height, timeline.first.width, 3):
                        raise Refused.by("decord", "its pictures have the wrong shape")
                    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(stored), format="rgb24")
                    if not number:
                        _check_first_picture("decord", frame, timeline)
                    yield number, frame
        except (decord.DECORDError, decord.DECORDLimitReachedError, RuntimeError, StopIteration) as error:
            raise Refused.by("decord", "it fails to decode it") from error
        finally:
            reader = None  # stops its thread, whose messages would be held against the next video


def _check_first_picture(decoder: str, frame: av.VideoFrame, timeline: Timeline) -> None:
    """Catch a decoder that takes another stream, start, orientation or colour range than the file states."""
    shaper = Shaper(timeline.first, Fraction(1), None, COMPARED_SIDE)
    theirs, ours = (shaper(each).to_ndarray(format="rgb24", threads=1) for each in (frame, timeline.first))
    if np.abs(theirs.astype(np.int16) - ours).mean() > MAX_DISAGREEMENT:
        raise Refused.by(decoder, "its first picture is wrong")


@contextmanager
def _captured_stderr() -> Iterator[IO[bytes]]:
    original = os.dup(2)
    try:
        with tempfile.TemporaryFile(buffering=0) as log:
            os.dup2(log.fileno(), 2)
            yield log
    finally:
        os.dup2(original, 2)
        os.close(original)
