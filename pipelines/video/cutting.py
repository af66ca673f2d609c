"""Cuts a video into clips: the one path from a source to stored pixels, for shards and excerpts alike."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from data_specs.formats import is_read, parts_of
from mvp.requests import CLIP_FRAMES
from pipelines.config.shards import ShardSettings
from pipelines.processes import heartbeat
from pipelines.video.clips import ClipEncoder
from pipelines.video.decoders import Effort
from pipelines.video.faults import Irregular, Lack, NotRead, TooShort, Unusable, reading_source
from pipelines.video.frame_folders import FrameFolder
from pipelines.video.orders import Timing
from pipelines.video.pictures import Shaper, black_picture
from pipelines.video.recordings import Files, Recording

MAX_LOST_SHARE = Fraction(1, 10)


class Gap(NamedTuple):
    start_sec: Fraction
    end_sec: Fraction
    reason: Lack


def open_recording(path: Path, settings: ShardSettings, timing: Timing) -> Recording:
    with reading_source():
        names = parts_of(path) if path.is_dir() else None
    if names is None:
        return Files.one(path, settings, timing.from_first_picture)
    if any(map(is_read, names.values())):
        return Files.chunks({start: path / name for start, name in names.items()}, settings)
    if not names or not timing.frame_rate:
        raise NotRead("not read: a folder must hold chunks, or numbered frames whose rate is set in data.frame_rate")
    return FrameFolder(path, names, timing.frame_rate, settings.rate, timing.from_first_picture)


def count_of_clips(recording: Recording, settings: ShardSettings) -> int:
    return math.ceil(recording.seconds * settings.rate) // CLIP_FRAMES


class Cutter:
    def __init__(
        self, path: Path, settings: ShardSettings, crop: Sequence[float] | None, timing: Timing | None = None
    ) -> None:
        self.settings = settings
        source = self.recording = open_recording(path, settings, timing or Timing())
        self.shaper = Shaper(source.first, source.pixel_aspect, crop, settings.short_side, source.field_order)
        self.gaps: list[Gap] = []  # of the last cut, whose frames are black there
        self.lost_sec = Fraction(0)  # in those gaps, for damage
        self._check_length()

    @property
    def count(self) -> int:
        """Of clips. An inspection lowers it if the last pictures are damaged."""
        return count_of_clips(self.recording, self.settings)

    def cut[Result](self, clips: list[int] | None, effort: Effort, use: Callable[[Iterator[bytes]], Result]) -> Result:
        """Hands `use` the MP4 files of some clips, whose numbers must rise, or of all.

        Most videos are decoded once. Where that goes amiss, the video is inspected and `use` is called afresh.
        """
        while True:
            numbers = range(self.count) if clips is None else [clip for clip in clips if clip < self.count]
            try:
                with closing(self._clips(numbers, effort, whole=clips is None)) as files:
                    return use(files)
            except Irregular:
                if not effort.may_jump:  # decoding cannot start at every packet that is flagged as a keyframe
                    self.recording.inspect()
                    self._check_length()
                effort = replace(effort, may_jump=False)

    def _clips(self, clips: Sequence[int], effort: Effort, whole: bool) -> Generator[bytes, None, None]:
        settings, shaper, source = self.settings, self.shaper, self.recording
        encoder = ClipEncoder(shaper.width, shaper.height, settings.rate, settings.quantiser, shaper.colour)
        frames = (np.array(clips, np.int64)[:, None] * CLIP_FRAMES + np.arange(CLIP_FRAMES)).ravel()
        self.gaps, self.lost_sec = [], Fraction(0)
        with closing(self._pictures(frames, effort, whole)) as pictures:
            for clip in clips:
                yield encoder.encode(islice(pictures, CLIP_FRAMES), clip)
            if whole:
                next(pictures, None)  # lets the decoder check the rest of the file
        if whole and source.lost_end_sec:
            self._add_gap(Gap(source.seconds, source.seconds + source.lost_end_sec, Lack.CUT_SHORT))
            self._check_loss(self.lost_sec)

    def _pictures(self, frames: np.ndarray, effort: Effort, whole: bool) -> Generator[av.VideoFrame, None, None]:
        rate, black = self.settings.rate, black_picture(self.shaper.width, self.shaper.height)
        with closing(self.recording.on_screen(frames, effort)) as shown:
            for number, frame in zip(frames.tolist(), shown, strict=True):
                heartbeat()
                if isinstance(frame, Lack):
                    self._add_gap(Gap(number / rate, (number + 1) / rate, frame))
                    if whole:
                        self._check_loss(self.lost_sec)
                    yield black
                else:
                    yield self.shaper(frame)

    def _add_gap(self, gap: Gap) -> None:
        self.lost_sec += (gap.end_sec - gap.start_sec) * gap.reason.is_loss
        if self.gaps and (self.gaps[-1].end_sec, self.gaps[-1].reason) == (gap.start_sec, gap.reason):
            gap = gap._replace(start_sec=self.gaps.pop().start_sec)
        self.gaps.append(gap)

    def _check_length(self) -> None:
        self.gaps = []
        self._check_loss(self.recording.lost_end_sec)
        if not self.count:
            raise TooShort(f"too short: a clip takes {CLIP_FRAMES} frames at {self.settings.fps:g} per second")

    def _check_loss(self, lost_sec: Fraction) -> None:
        whole_sec = self.recording.seconds + self.recording.lost_end_sec
        if lost_sec > MAX_LOST_SHARE * whole_sec:
            end = Gap(self.recording.seconds, whole_sec, Lack.CUT_SHORT)
            first = next((gap for gap in self.gaps if gap.reason.is_loss), end)
            raise Unusable(
                f"damaged: more than a tenth of its {float(whole_sec):.1f} s is lost, "
                f"first at {float(first.start_sec):.1f} s ({first.reason})"
            )
