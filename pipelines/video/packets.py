"""One pass over a video's packets, which decodes only as far as the first picture. Packets are numbered from 0."""

from array import array
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.frame import PictureType

from pipelines.video import containers
from pipelines.video.faults import Unusable, is_about_data, reading_source
from pipelines.video.h264 import FrameCounter, Picture

UNTIMED = -(2**63)
AVI_CHUNK_HEADER = 8
NOT_COUNTED = Picture()  # of other codecs than H.264


class Decoded(NamedTuple):
    frame: av.VideoFrame
    packet: int | None  # that holds it
    pusher: int | None  # the packet that pushed it out of the decoder, whatever the number of threads; None at the end


def decode(codec: av.VideoCodecContext, packet: av.Packet | None, number: int) -> list[Decoded]:
    """The packet's number stands in for its timestamps, which may repeat or be absent. None drains the decoder."""
    if packet is not None:
        if packet.is_discard:  # the timeline decides what is shown, and this mark cannot be taken off
            packet = av.Packet(packet)
        packet.pts = packet.dts = number
    frames = codec.decode(packet)
    for frame in frames:
        containers.check_picture_size(frame.width, frame.height)
    return [Decoded(frame, frame.pts, frame.dts) for frame in frames]


@dataclass
class Opening:
    """How decoding begins."""

    first: av.VideoFrame | None = None  # the first sound picture that is shown
    packet: int = 0  # that holds it
    start: int | None = None  # the keyframe at which decoding begins
    delay: int | None = None  # packets from there until a picture comes out
    damaged: bool = False  # between the first keyframe and the first sound picture


@dataclass
class Packets:
    """Arrays have a row for each packet that is not empty, in the order of the file."""

    path: Path
    kind: str  # of container
    stream: int
    codec: str
    tick: Fraction
    pixel_aspect: Fraction
    field_order: int
    stated_count: int  # of pictures, in the header; 0 if there is none
    depth: int  # how many pictures the decoder holds back, to put them in order
    player_start: Fraction | None  # the file's time in seconds at which a player's clock starts
    opening: Opening
    pts: np.ndarray
    dts: np.ndarray
    durations: np.ndarray
    places: np.ndarray  # in playing order, as H.264 counts them
    keyframe: np.ndarray
    stamped: np.ndarray  # it begins a packet of the container; the times of others are FFmpeg's guesses
    hidden: np.ndarray  # by an edit list
    corrupt: np.ndarray
    needed: np.ndarray  # other pictures are known to refer to it
    last_repeat: int  # the timestamp of the last empty packet, with which Theora repeats a picture
    skips: list[int]  # packets before which the demuxer passed over bytes; 0 if it did so while opening the file
    miscounts: dict[int, bool]  # packets before which a reference is missing; whether the count may just begin anew
    absent: int = 0  # packets that the index lists after the last one
    cut_short: bool = False
    promised_sec: Fraction | None = None  # set only if the file is cut short
    unindexed: list[int] = field(default_factory=list)  # packets at which the file and its index part ways

    def __len__(self) -> int:
        return len(self.pts)


def read_packets(path: Path) -> Packets:
    with reading_source(), containers.error_messages() as messages, containers.open_video(path) as container:
        return _Scan(path, container, messages).run()


class _Scan:
    def __init__(self, path: Path, container: InputContainer, messages: list[tuple[int, str, str]]) -> None:
        self.path, self.container, self.messages = path, container, messages
        self.stream = containers.main_stream(container)
        self.codec = self.stream.codec_context
        self.codec.thread_count = 1
        self.indexed = len(self.stream.index_entries)  # before reading adds to them
        self.counter = FrameCounter(self.codec.extradata or b"") if self.codec.name == "h264" else None
        self.numbers, self.flags = array("q"), array("b")  # the rows of two tables
        self.count, self.last_repeat = 0, UNTIMED
        self.opening = Opening()
        self.skips: list[int] = []
        self.miscounts: dict[int, bool] = {}

    def run(self) -> Packets:
        self._note_messages()
        for packet in containers.demux(self.container, self.stream, lambda: self.skips.append(self.count)):
            if self.messages:
                self._note_messages()
            if packet.size:
                self._add(packet)
            elif packet.pts is not None:
                self.last_repeat = packet.pts
        if self.opening.first is None:
            self._open_with(None)
        if self.opening.first is None:
            raise Unusable("damaged: no picture can be decoded")
        return self._table()

    def _note_messages(self) -> None:
        if any(source == self.container.format.name for _, source, _ in self.messages):
            self.skips.append(self.count)
        self.messages.clear()

    def _add(self, packet: av.Packet) -> None:
        pts, dts = packet.pts, packet.dts
        picture = self.counter.read(memoryview(packet)) if self.counter else NOT_COUNTED
        if not picture.follows:
            self.miscounts[self.count] = picture.counts_afresh
        timestamps = UNTIMED if pts is None else pts, UNTIMED if dts is None else dts
        self.numbers.extend((*timestamps, packet.duration or 0, packet.pos or 0, picture.place))
        is_keyframe = packet.is_keyframe or picture.is_first
        self.flags.extend((is_keyframe, packet.is_discard, packet.is_corrupt, picture.is_reference))
        if self.opening.first is None:
            self._open_with(packet)
        self.count += 1

    def _open_with(self, packet: av.Packet | None) -> None:
        opening = self.opening
        if opening.start is None and packet is not None and packet.is_keyframe:
            opening.start = self.count
        try:
            pictures = decode(self.codec, packet, self.count)
        except av.FFmpegError as error:
            if not is_about_data(error):
                raise
            opening.damaged |= opening.start is not None
            return
        for frame, number, _ in pictures:
            number = number or 0
            if opening.start is None or number < opening.start:
                # Older decoders paint over grey where a file opens between keyframes. That of H.264 waits.
                if not (frame.key_frame or frame.pict_type == PictureType.I or self.counter):
                    continue
                opening.start = number if frame.key_frame else 0
            if frame.is_corrupt:
                opening.damaged = True
                continue
            if opening.delay is None:
                opening.delay = self.count - opening.start
            if not self.flags[4 * number + 1]:
                opening.first, opening.packet = frame, number
                return

    def _table(self) -> Packets:
        container, stream, codec = self.container, self.stream, self.codec
        pts, dts, durations, positions, places = np.reshape(self.numbers, (-1, 5)).T.copy()
        keyframe, hidden, corrupt, needed = np.reshape(self.flags, (-1, 4)).T.astype(bool)
        packets = Packets(
            self.path,
            containers.kind_of(container),
            stream.index,
            codec.name,
            containers.tick_of(stream),
            containers.pixel_aspect_of(stream),
            codec.field_order,
            stream.frames,
            codec.reorder_depth,
            containers.player_start(container),
            self.opening,
            *(pts, dts, durations, places, keyframe, positions > 0, hidden, corrupt, needed),
            last_repeat=self.last_repeat,
            skips=sorted(set(self.skips)),
            miscounts=self.miscounts,
        )
        if packets.kind == "mov" and self.count < len(stream.index_entries):
            packets.absent = max(sum(entry.size > 0 for entry in stream.index_entries) - self.count, 0)
        if packets.kind == "avi" and self.count < self.indexed:
            self._time_by_index(packets, positions)
        packets.cut_short = corrupt[-1] or self.count in self.skips or containers.is_cut_short(self.path, packets.kind)
        if packets.cut_short:
            packets.promised_sec = containers.promised_seconds(container, stream)
        return packets

    def _time_by_index(self, packets: Packets, positions: np.ndarray) -> None:
        """AVI's timestamps are counts, so all would be early after a lost packet. Its index has the true ones."""
        entries = np.array([(entry.pos + AVI_CHUNK_HEADER, entry.timestamp) for entry in self.stream.index_entries])
        rows = np.minimum(np.searchsorted(entries[:, 0], positions), len(entries) - 1)
        listed = entries[rows, 0] == positions
        if listed.mean() > 0.5:  # otherwise the index itself is wrong
            packets.dts = np.where(listed, entries[rows, 1], UNTIMED)
            packets.unindexed = np.flatnonzero(~listed | (np.diff(rows, prepend=-1) > 1)).tolist()
            packets.absent = len(entries) - 1 - int(rows[-1])
