import json
import subprocess
import sys
from importlib.util import find_spec

import av
import numpy as np
import pytest

from tests.videos import make_shards, stored_pictures

# Clips, width and height, worked out from what ffprobe says of each file.
EXPECTED = {
    "bbb_800x640_768kbps_30fps_avc_2b_firstpts_10_sec": (5, 498, 280),
    "bbb_800x640_768kbps_30fps_vp9": (5, 498, 280),
    "sample_edit_list": (3, 280, 498),
    "04x04": (12, 498, 280),
    "max-heromode": (13, 494, 280),
    "Turnk_r_Pippi_Michel_cartwheel_f_cm_np2_le_med_6": (3, 320, 240),
    "RATRACE_wave_f_nm_np1_fr_goo_37": (3, 560, 240),
    "SchoolRulesHowTheyHelpUs_wave_f_nm_np1_ba_med_0": (3, 320, 240),
    "TrumanShow_wave_f_nm_np1_fr_med_26": (2, 432, 240),
    "v_SoccerJuggling_g23_c01": (10, 320, 240),
    "v_SoccerJuggling_g24_c01": (10, 320, 240),
    "mmaction2_test": (8, 320, 240),
}
STOCK_READER = """
import io, json, sys, webdataset, decord
for sample in webdataset.WebDataset(sys.argv[1:], shardshuffle=False):
    reader = decord.VideoReader(io.BytesIO(sample["mp4"]), num_threads=1)
    pixels = reader.get_batch(range(len(reader))).asnumpy()
    print(json.dumps({**json.loads(sample["json"]), "shape": pixels.shape, "mean": pixels.mean((1, 2, 3)).tolist()}))
"""


@pytest.fixture(scope="module")
def files(real_data):
    return {path.stem: path for path in (real_data / "video").rglob("*") if path.suffix in (".mp4", ".avi")}


@pytest.fixture(scope="module")
def shards(files, tmp_path_factory):
    return make_shards(tmp_path_factory.mktemp("real"), files)


def test_every_file_is_handled(shards):
    assert {name: (video.clips, video.width, video.height) for name, video in shards.videos.items()} == EXPECTED
    assert [(skip["video_id"], skip["reason"][:9]) for skip in shards.skipped] == [
        ("h265_with_metadata_track", "too short")
    ]


@pytest.mark.skipif(not find_spec("decord"), reason="needs decord")
def test_stock_webdataset_and_decord_read_the_shards(shards):
    output = subprocess.run([sys.executable, "-c", STOCK_READER, *shards.files], check=True, capture_output=True).stdout
    samples = [json.loads(line) for line in output.splitlines()]
    for name, (clips, width, height) in EXPECTED.items():
        own = [sample for sample in samples if sample["video_id"] == name]
        assert [(sample["clip_index"], sample["shape"]) for sample in own] == [
            (n, [8, height, width, 3]) for n in range(clips)
        ]
        means = [pixels.mean() for pixels in stored_pictures(shards.videos[name])]
        assert np.ravel([sample["mean"] for sample in own]) == pytest.approx(means, abs=2)


@pytest.mark.parametrize(("name", "rate"), [("TrumanShow_wave_f_nm_np1_fr_med_26", 30), ("mmaction2_test", 25)])
def test_avi_files_follow_the_order_of_decoding(files, shards, name, rate):
    with av.open(str(files[name])) as container:
        source = np.array([frame.to_ndarray(format="rgb24")[::4, ::4] for frame in container.decode(video=0)], "f4")
    for number, pixels in enumerate(stored_pictures(shards.videos[name])):
        errors = np.mean((source - pixels[::4, ::4]) ** 2, axis=(1, 2, 3))
        assert errors[number * rate // 10] < 1.1 * errors.min()  # films repeat pictures, so there can be ties


@pytest.mark.acceptance
@pytest.mark.parametrize("decoder", ["decord", "ffmpeg"])
def test_the_other_decoders_agree(files, shards, decoder, tmp_path):
    theirs = make_shards(tmp_path, files, decoder=decoder)
    for name, video in shards.videos.items():
        pairs = zip(stored_pictures(video), stored_pictures(theirs.videos[name]), strict=True)
        assert max(np.abs(a.astype(int) - b).mean() for a, b in pairs) < 5, name
