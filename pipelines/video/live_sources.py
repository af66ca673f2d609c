"""Sources that can be read only once and from the front: a pipe, a camera, a growing file, or a stream's URL."""

import io
import os
import stat
import time
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import av
from av.container import InputContainer

from data_specs.errors import DataError
from mvp.config import SettingsError
from mvp.urls import is_url, without_secrets

STANDARD_INPUT = "-"
SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt", "udp", "tcp")
PROTOCOLS = ",".join([*SCHEMES, "tls", "rtp", "crypto", "httpproxy"])  # so that no playlist can name a local file
SILENCE_SEC = 15  # after which a stream or a camera has dropped, and a growing file is finished
SETTLED_SEC = 3  # a file that has not changed for this long is taken for whole
POLL_SEC = 0.05


class Kind(StrEnum):
    PIPE = "pipe"
    CAMERA = "camera"
    GROWING = "growing file"
    STREAM = "stream"


@dataclass(frozen=True)
class LiveSource:
    kind: Kind
    place: str
    paced: bool  # it goes on whether or not we keep up
    silence_sec: float = SILENCE_SEC

    def __repr__(self) -> str:
        """Safe to show."""
        return "standard input" if self.place == STANDARD_INPUT else without_secrets(self.place)

    def descriptor(self) -> int | None:
        """A pipe is opened here, since its name means nothing to a worker. The caller closes it."""
        if self.kind is not Kind.PIPE:
            return None
        return os.dup(0) if self.place == STANDARD_INPUT else os.open(self.place, os.O_RDONLY)

    def open(self, descriptor: int | None) -> InputContainer:
        if self.kind is Kind.CAMERA:
            return av.open(self.place, "r", format="v4l2")
        if self.kind is Kind.STREAM:
            limits = {"protocol_whitelist": PROTOCOLS, "rtsp_flags": "prefer_tcp"}  # over UDP, pictures get lost
            return av.open(self.place, "r", container_options=limits, timeout=(self.silence_sec, None))
        file = _GrowingFile(self.place, self.silence_sec) if descriptor is None else io.FileIO(descriptor)
        file.name = "stream"  # FFmpeg would guess the format from it
        return av.open(file, "r", container_options={"protocol_whitelist": "none"})


class _GrowingFile(io.FileIO):
    """Waits for more at its end."""

    def __init__(self, path: str, patience_sec: float) -> None:
        super().__init__(path)
        self.patience_sec = patience_sec

    def seekable(self) -> bool:
        return False

    def read(self, size: int | None = -1, /) -> bytes:
        deadline = time.monotonic() + self.patience_sec
        while not (found := super().read(size)) and time.monotonic() < deadline:
            time.sleep(POLL_SEC)
        return found


def live_source(video: str | Path, live: bool | None = None) -> LiveSource | None:
    """None for a finished file. `live` overrules what the source appears to be."""
    place = os.fspath(video)
    if is_url(place):
        scheme, _, rest = place.partition(":")
        if scheme.lower() not in SCHEMES:
            raise SettingsError(f"{without_secrets(place)}: a stream's URL starts with one of {', '.join(SCHEMES)}.")
        return LiveSource(Kind.STREAM, f"{scheme.lower()}://{rest.lstrip('/')}", live is not False, SILENCE_SEC)
    if place == STANDARD_INPUT:
        if os.isatty(0):
            raise DataError("Nothing is piped in. Send video, as in: ffmpeg -i CAMERA -f mpegts - | mvp forecast ...")
        return LiveSource(Kind.PIPE, place, not stat.S_ISREG(os.fstat(0).st_mode) if live is None else live)
    path = Path(place).expanduser()
    if path.is_fifo():
        return LiveSource(Kind.PIPE, str(path), live is not False)
    if path.is_char_device():
        return LiveSource(Kind.CAMERA, str(path), True)
    return LiveSource(Kind.GROWING, str(path), True, SILENCE_SEC) if live and path.is_file() else None


def is_growing(path: Path) -> bool:
    """Takes a moment if the file has only just changed."""
    if not path.is_file():
        return False
    before = path.stat()
    age = time.time() - before.st_mtime
    deadline = time.monotonic() + (SETTLED_SEC - age if age > -SETTLED_SEC else 0)
    while path.stat().st_size == before.st_size and time.monotonic() < deadline:
        time.sleep(POLL_SEC)
    return path.stat().st_size != before.st_size
