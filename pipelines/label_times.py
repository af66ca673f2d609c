"""Labels that lie after the end of their video, which only decoding reveals."""

import logging

import numpy as np

from data_specs.errors import DataError
from data_specs.reading import some
from mvp.requests import CLIP_FRAMES
from pipelines.overlap import Sharded

SLACK_SEC = 1.0  # for times rounded by hand

log = logging.getLogger(__name__)


def check_label_times(data: Sharded, fps: float) -> Sharded:
    """A published dataset, which states its videos' lengths, keeps its official windows; it gets a warning."""
    catalog, stored = data.dataset.catalog, data.shards.videos
    starts = catalog.segments.group_by("video_id").aggregate([("start_sec", "max")]).to_pydict()
    late = {
        video_id: (start, length)
        for video_id, start in zip(starts["video_id"], starts["start_sec_max"], strict=True)
        if video_id in stored and start > (length := (stored[video_id].clips + 1) * CLIP_FRAMES / fps) + SLACK_SEC
    }
    if late and np.isnan(catalog.videos["duration_sec"].to_numpy()).all():
        video_id, (start, length) = min(late.items())
        raise DataError(
            f"{data.dataset.name}: an action in {video_id} starts at {start:g} s, but the video ends before "
            f"{length:g} s. Correct the times of {some(late)}; a spreadsheet may have turned 1:15 into 01:15:00."
        )
    if late:
        log.warning("%s: actions start after the end of %s. Check these files.", data.dataset.name, some(late))
    return data
