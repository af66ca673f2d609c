import numpy as np
import pytest

from mvp.tasks import ProtocolSettings
from tests.data_specs.reading import read
from tests.layouts import Ego4dClip, Ego4dVideo, steady_actions, write_ego4d
from tests.mvp.tasks.datasets import task_for

START_SEC, END_SEC = 80, 240  # of each clip in its video; the start is that of a stored clip


@pytest.mark.parametrize(("split", "shares"), [("train", [30, 40, 50, 60]), ("val", [50])])
def test_ego4d_is_cut_alike_in_whole_videos_and_in_clip_files(tmp_path, split, shares):
    actions = steady_actions(20, start=110.5, every=4, nouns=16)
    videos = [
        Ego4dVideo(uid, 400, [Ego4dClip(f"{uid}-clip", uid, START_SEC, END_SEC, actions)], offset=0)
        for uid in ("train", "val")
    ]
    found = []
    for source in ("full_scale", "clips"):
        write_ego4d(tmp_path / source, videos, source=source, nouns=16)
        found.append(
            task_for("remainder", read("ego4d", tmp_path / source), ProtocolSettings(), clips=500).examples(split)
        )
    whole, clips = found
    assert whole.keys == clips.keys == [f"{split}-clip@{share}%" for share in shares]
    np.testing.assert_equal(whole.targets, clips.targets)
    np.testing.assert_equal(whole.first_frames, clips.first_frames + 10 * START_SEC)
    assert clips.first_frames[:, 0, -1].tolist() == [16 * share - 8 for share in shares]
