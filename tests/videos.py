"""Small real videos whose pixels spell each picture's number, and ways to shard them and read the numbers back."""

import io
import tarfile
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa

from data_specs.schemas import VIDEOS
from pipelines.config.shards import ShardSettings
from pipelines.stages.shards import look_up_shards
from pipelines.store.artifacts import Store

GRID = 4  # the bits of a number are the cells of a 4 x 4 grid, row by row
QUICK = {
    "libx264": {"preset": "veryfast", "x264-params": "bframes=2:b-adapt=0:keyint=24:scenecut=0"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:keyint=24:pools=none"},
    "libvpx": {"cpu-used": "8", "b": "1M"},
    "libvpx-vp9": {"cpu-used": "8", "deadline": "realtime", "b": "1M"},
    "libsvtav1": {"preset": "12", "svtav1-params": "lp=1"},
    "mpeg4": {"bf": "2", "b": "2M"},
}


def numbered_picture(number, width=64, height=48):
    bits = (number >> np.arange(GRID * GRID) & 1).reshape(GRID, GRID)
    cells = bits[np.arange(height)[:, None] * GRID // height, np.arange(width) * GRID // width]
    return np.repeat((40 + 170 * cells).astype(np.uint8)[..., None], 3, axis=2)


def picture_number(pixels):
    """The number in an upright RGB picture of any size."""
    rows, columns = ((2 * np.arange(GRID) + 1) * side // (2 * GRID) for side in pixels.shape[:2])
    bits = pixels[rows[:, None], columns].mean(axis=2) > 125
    return int(bits.ravel() @ (1 << np.arange(GRID * GRID)))


def write_video(
    path,
    frames=48,
    rate=30,
    *,
    size=(64, 48),
    first_number=0,
    picture=numbered_picture,
    times=None,
    codec="libx264",
    pix_fmt="yuv420p",
    options=None,
    muxer_options=None,
    prepare=None,
):
    """`times` are in ticks of 1 / rate. `picture(number, width, height)` gives RGB. `prepare` may edit the stream."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer_options or {}) as container:
        stream = container.add_stream(codec, Fraction(rate), options=options or QUICK.get(codec, {}))
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt, encoder.thread_count = *size, pix_fmt, 1
        if prepare:
            prepare(stream)
        for number, time in enumerate(range(frames) if times is None else times, first_number):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture(number, *size)), format="rgb24")
            matrix = {1: "ITU709", 9: "BT2020"}.get(encoder.colorspace, "ITU601")
            frame = frame.reformat(
                format=pix_fmt, dst_colorspace=matrix, dst_color_range=encoder.color_range or 1, threads=1
            )
            frame.pts, frame.time_base = time, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def video_table(videos, crop=None):
    """A catalog of paths, named by their stems, or of a dict from ids to paths."""
    named = videos if isinstance(videos, dict) else {path.stem: path for path in videos}
    rows = [{"video_id": name, "path": path and str(path), "crop": crop} for name, path in named.items()]
    return pa.Table.from_pylist(rows, VIDEOS)


def make_shards(workspace, videos, crop=None, **settings):
    job = look_up_shards(Store(workspace), video_table(videos, crop), ShardSettings(**{"workers": 1, **settings}))
    return job.run()[0]


def decode_clip(clip):
    """The RGB pictures of an MP4 file, read with no code of ours."""
    with av.open(io.BytesIO(clip)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        return [frame.to_ndarray(format="rgb24", threads=1) for frame in container.decode(video=0)]


def stored_pictures(video):
    """All pictures of a StoredVideo, read with no code of ours."""
    pictures = []
    for shard in sorted(video.path.glob("*.tar")):
        with tarfile.open(shard) as tar:
            for member in tar:
                if member.name.endswith(".mp4"):
                    pictures += decode_clip(tar.extractfile(member).read())
    return pictures


def stored_numbers(video):
    return [picture_number(pixels) for pixels in stored_pictures(video)]
