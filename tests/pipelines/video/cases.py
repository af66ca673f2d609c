"""The files of the conformance suite, each with the picture numbers that the frame rule asks for."""

import shutil
import subprocess
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
import pytest

from tests.videos import numbered_picture, write_video

NTSC = Fraction(30000, 1001)
GAPS = [0, 1, 2, 3, 10, 11, 12, 14, 16, 18, 19, 20, 21, 22, 23, 24, 33, *range(35, 55)]
COLOURS = np.array([[200, 30, 30], [30, 200, 30], [30, 30, 200], [235, 235, 235], [20, 20, 20], [200, 180, 40]], "u1")

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")


@dataclass(frozen=True)
class Case:
    path: object
    numbers: list
    size: tuple = (64, 48)


def rule(times, end, fps=10):
    """The frame rule, written out plainly."""
    numbers = []
    while (moment := times[0] + len(numbers) / Fraction(fps)) < end:
        numbers.append(max(number for number, time in enumerate(times) if time <= moment))
    return numbers[: len(numbers) // 8 * 8]


def steady(rate, ticks):
    return rule([tick / Fraction(rate) for tick in ticks], (ticks[-1] + 1) / Fraction(rate))


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-nostdin", "-y", *map(str, arguments)], check=True)


def tagged(**tags):
    def prepare(stream):
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)

    return prepare


def patches(number, width, height):
    return np.broadcast_to(COLOURS[np.arange(width) * len(COLOURS) // width], (height, width, 3))


def panning(number, width, height):
    texture = np.roll(np.random.default_rng(0).integers(0, 30, (height, width, 1), np.uint8), number // 8, axis=1)
    return numbered_picture(number, width, height) + texture


def timing_cases(folder):
    for name, rate in {"25": 25, "29.97": NTSC, "30": 30, "50": 50, "59.94": 2 * NTSC, "4": 4}.items():
        frames = int(rate * 3.3)
        yield f"rate {name}", Case(write_video(folder / f"{name}.mp4", frames, rate), steady(rate, range(frames)))
    for name, codec in {"gaps.mp4": "libx264", "gaps.avi": "mpeg4", "gaps-hevc.mp4": "libx265"}.items():
        options = {"bf": "0", "b": "2M"} if codec == "mpeg4" else None
        yield name, Case(write_video(folder / name, times=GAPS, codec=codec, options=options), steady(30, GAPS))
    for name in ["late.mp4", "late.ts"]:
        yield name, Case(write_video(folder / name, times=range(301, 351)), steady(30, range(50)))
    # Pictures with negative times are stored, and hidden by an edit list.
    edited = write_video(folder / "edit.mp4", times=range(-7, 50))
    yield "edit list", Case(edited, [number + 7 for number in steady(30, range(50))])
    yield "no change", Case(with_unchanged_pictures(folder), [{9: 8, 21: 19}.get(n, n) for n in steady(30, range(48))])


def with_unchanged_pictures(folder):
    """Xvid stores a dropped picture as a header that says "not coded", for which decoders give no frame."""
    source = write_video(folder / "intra.avi", codec="mpeg4", options={"g": "1", "b": "2M"})
    with av.open(str(source)) as whole, av.open(str(folder / "unchanged.avi"), "w") as output:
        stream = output.add_stream_from_template(whole.streams.video[0])
        for number, packet in zip(range(48), whole.demux(video=0), strict=False):
            if number in (9, 20, 21):
                packet = av.Packet(b"\0\0\1\xb6" + int(f"0101{number:05b}1001111", 2).to_bytes(2))
                packet.pts, packet.dts, packet.time_base = number, number, Fraction(1, 30)
            packet.stream = stream
            output.mux(packet)
    return folder / "unchanged.avi"


def format_cases(folder):
    containers = {
        "libx264": ["mov", "mkv", "avi"],
        "libx265": ["mp4", "mkv"],
        "libvpx": ["webm"],
        "libvpx-vp9": ["webm", "mp4"],
        "libsvtav1": ["mp4", "webm"],
        "mpeg4": ["mp4", "avi"],
    }
    numbers = steady(25, range(42))
    for codec, suffixes in containers.items():
        for name in [f"{codec}.{suffix}" for suffix in suffixes]:
            yield name, Case(write_video(folder / name, 42, 25, size=(96, 64), codec=codec), numbers, (96, 64))
    if shutil.which("ffmpeg"):
        # In two passes, VP8 stores hidden reference frames as packets of their own.
        source = write_video(folder / "pan.mp4", 42, 25, size=(96, 64), picture=panning)
        vp8 = ["-i", source, "-c:v", "libvpx", "-b:v", "150k", "-auto-alt-ref", 1, "-passlogfile", folder / "vp8"]
        for number in (1, 2):
            ffmpeg(*vp8, "-pass", number, folder / "hidden.webm")
        yield "hidden frames", Case(folder / "hidden.webm", numbers, (96, 64))
        ffmpeg("-i", folder / "mpeg4.mp4", "-c", "copy", folder / "padded.avi")
        yield "empty slots", Case(folder / "padded.avi", numbers, (96, 64))
        ffmpeg("-i", folder / "libx264.avi", "-c", "copy", folder / "from-avi.mp4")
        yield "copied from AVI", Case(folder / "from-avi.mp4", numbers, (96, 64))
        ffmpeg("-i", source, "-flags", "+ildct", "-x264-params", "interlaced=1", folder / "interlaced.mp4")
        yield "interlaced", Case(folder / "interlaced.mp4", numbers, (96, 64))
    layers = {"x265-params": "log-level=none:pools=none:bframes=3:b-adapt=0:temporal-layers=3"}
    yield "temporal layers", Case(write_video(folder / "layers.mp4", 42, 25, codec="libx265", options=layers), numbers)
    yield "mpeg2", Case(write_video(folder / "a.mpg", 42, 25, codec="mpeg2video", options={"bf": "2"}), numbers)
    for pix_fmt in ["yuv420p10le", "yuv444p", "yuv422p", "gray"]:
        yield pix_fmt, Case(write_video(folder / f"{pix_fmt}.mp4", 42, 25, pix_fmt=pix_fmt), numbers)
    for number, name in enumerate(["a.b c é.mp4", "-i.mp4", "concat:x|%03d[1].mp4"]):
        yield f"name {number}", Case(write_video(folder / name, 42, 25), numbers)


def shape_cases(folder):
    numbers = steady(30, range(48))
    turns = {"90": (90, False), "180": (180, False), "-90": (-90, False), "mirror": (0, True), "both": (90, True)}
    for name, (degrees, mirrored) in turns.items():
        upright = (48, 64) if degrees % 180 else (64, 48)

        def stored(number, width, height, upright=upright, degrees=degrees, mirrored=mirrored):
            return np.rot90(numbered_picture(number, *upright)[:, :: -1 if mirrored else 1], -degrees // 90)

        def flag(stream, degrees=degrees, mirrored=mirrored):
            stream.set_display_rotation(degrees, hflip=mirrored)

        yield f"turn {name}", Case(write_video(folder / f"t{name}.mp4", picture=stored, prepare=flag), numbers, upright)
    yield "portrait", Case(write_video(folder / "portrait.mp4", size=(300, 600)), numbers, (280, 560))
    yield "odd size", Case(write_video(folder / "odd.mp4", size=(67, 51), pix_fmt="yuv444p"), numbers, (66, 50))
    wide = write_video(folder / "wide.mp4", size=(64, 96), prepare=tagged(sample_aspect_ratio=Fraction(2)))
    yield "wide pixels", Case(wide, numbers)

    # Transport streams can simply be joined.
    halves = [
        write_video(folder / f"{start}.ts", times=range(start + 9, start + 33), first_number=start, size=size)
        for start, size in [(0, (64, 48)), (24, (128, 96))]
    ]
    yield "size change", Case(remux(folder / "change.mkv", halves, joined=True), steady_in_milliseconds(48))
    decoy = write_video(folder / "decoy.mp4", size=(32, 24), first_number=999)
    yield "two streams", Case(remux(folder / "two.mp4", [decoy, write_video(folder / "main.mp4")]), numbers)
    if shutil.which("ffmpeg"):
        art = ["-f", "lavfi", "-i", "color=red:s=128x128:d=0.04", "-f", "lavfi", "-i", "sine=d=3"]
        maps = ["-map", "2", "-map", "1", "-map", "0", "-c:v:0", "mjpeg", "-c:v:1", "copy"]
        ffmpeg("-i", folder / "main.mp4", *art, *maps, "-disposition:v:0", "attached_pic", folder / "art.mp4")
        yield "cover art and longer sound", Case(folder / "art.mp4", numbers)


def steady_in_milliseconds(frames):
    return rule([Fraction(round(1000 * n / 30), 1000) for n in range(frames)], Fraction(frames, 30))


def remux(path, sources, joined=False):
    """The sources as streams side by side, or one after the other in one stream."""
    inputs = [av.open(str(source)) for source in sources]
    with av.open(str(path), "w") as output:
        streams = [output.add_stream_from_template(each.streams.video[0]) for each in inputs[: 1 if joined else None]]
        for number, each in enumerate(inputs):
            with each:
                for packet in each.demux(video=0):
                    if packet.size:
                        packet.stream = streams[0 if joined else number]
                        output.mux(packet)
    return path


def colour_cases(folder):
    kinds = {
        "untagged": {},
        "601": {"colorspace": 6, "color_range": 1},
        "709": {"colorspace": 1, "color_range": 1},
        "601 full": {"colorspace": 5, "color_range": 2},
        "709 full": {"colorspace": 1, "color_range": 2},
        "2020": {"colorspace": 9, "color_range": 1},
    }
    for name, tags in kinds.items():
        for codec, pix_fmt in [("libx264", "yuv420p"), ("libx264", "yuv420p10le"), ("libvpx-vp9", "yuv420p")]:
            path = folder / f"{name} {codec} {pix_fmt}.mp4"
            write_video(
                path, 8, 10, size=(96, 32), picture=patches, codec=codec, pix_fmt=pix_fmt, prepare=tagged(**tags)
            )
            yield path.stem, path


def flip_bytes(path, start_share, count=40):
    """Garble the middle of the packet at that share of the video, leaving the container intact."""
    with av.open(str(path)) as container:
        packets = [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]
    start, size = packets[int(len(packets) * start_share)]
    data = bytearray(path.read_bytes())
    data[start + size // 2 : start + size // 2 + count] = b"\xff\x00\x00\x02" * (count // 4)
    path.write_bytes(data)
    return path


def noise(number, width, height):
    return np.random.default_rng(number).integers(0, 256, (height, width, 3), np.uint8)


def damaged_cases(folder):
    """Each whole file is followed by its cuts: within a packet, and exactly between two."""
    kinds = {"a.mp4": "libx264", "a.mkv": "libx264", "a.webm": "libvpx-vp9", "a.avi": "mpeg4"}
    for name, codec in kinds.items():
        muxer = {"movflags": "faststart"} if name == "a.mp4" else {}
        path = write_video(folder / name, 90, picture=noise, codec=codec, muxer_options=muxer)
        with av.open(str(path)) as container:
            starts = [packet.pos for packet in container.demux(video=0) if packet.size]
        header = 8 if name == "a.avi" else 0
        for kind, length in {"within": starts[60] + 50, "between": starts[60] - header, "late": starts[-8]}.items():
            cut = folder / f"{kind} {name}"
            cut.write_bytes(path.read_bytes()[:length])
            yield cut.name, cut
    yield "garbled", flip_bytes(write_video(folder / "garbled.mp4", 90, picture=panning), 48 / 90)
    yield "garbled avi", flip_bytes(write_video(folder / "garbled.avi", 90, picture=panning, codec="mpeg4"), 46 / 90)
    indexed_last = write_video(folder / "no index.mp4", 90, picture=noise)
    indexed_last.write_bytes(indexed_last.read_bytes()[:-3000])
    yield "no index", indexed_last
    (folder / "text.mp4").write_text("<html>Access denied</html>")
    yield "text", folder / "text.mp4"
