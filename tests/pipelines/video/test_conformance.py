"""One suite for all decoders: each gives exactly the frames of the rule, or says by name that it cannot."""

import numpy as np
import pytest

from mvp.config import SettingsError
from pipelines.store import Artifact
from pipelines.video.settings import ShardSettings, check_decoder
from tests.pipelines.video.cases import COLOURS
from tests.videos import make_shards, stored_numbers, stored_pictures

REFUSED = {
    "pyav": set(),
    "ffmpeg": {"no change"},
    "decord": {"late.ts", "libsvtav1.mp4", "libsvtav1.webm", "turn 90", "turn -90", "turn both", "no change"},
}


@pytest.fixture(scope="module", params=list(REFUSED))
def decoder(request):
    try:
        check_decoder(ShardSettings(decoder=request.param))
    except SettingsError as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture(scope="module")
def shards(suite, decoder, tmp_path_factory):
    healthy, patches, damaged = suite
    videos = {name: case.path for name, case in healthy.items()} | patches | damaged
    return make_shards(tmp_path_factory.mktemp(decoder), videos, decoder=decoder, damaged_share=1)


def test_frames_follow_the_rule(suite, shards):
    expected = {name: case.numbers for name, case in suite[0].items() if name in shards.videos}
    assert len(expected) > 35
    assert {name: stored_numbers(shards.videos[name]) for name in expected} == expected


def test_pictures_are_upright_square_and_never_enlarged(suite, shards):
    expected = {name: case.size for name, case in suite[0].items() if name in shards.videos}
    assert {name: (shards.videos[name].width, shards.videos[name].height) for name in expected} == expected
    assert stored_pictures(shards.videos["portrait"])[0].shape == (560, 280, 3)


def test_a_decoder_that_cannot_read_a_file_says_so_by_name(suite, shards, decoder):
    refused = {skip["video_id"]: skip["reason"] for skip in shards.skipped if skip["video_id"] not in suite[2]}
    assert set(refused) <= REFUSED[decoder], refused
    assert all(reason.startswith(f"{decoder} cannot read") for reason in refused.values())


def test_colours_follow_the_tags(suite, shards):
    # Taking BT.709 for BT.601, or full range for limited, moves these patches by 15 levels or more.
    errors = {
        name: np.abs(stored_pictures(shards.videos[name])[3][16, 8::16] - COLOURS.astype(int)).max()
        for name in suite[1]
    }
    assert max(errors.values()) <= 6, errors


def test_damage_is_found(suite, shards, decoder):
    reasons = {skip["video_id"]: skip["reason"] for skip in shards.skipped}
    assert set(suite[2]) <= set(reasons)
    assert all(reasons[name].startswith(("damaged", "decord cannot")) for name in suite[2]), reasons
    assert "decoding errors" in reasons["garbled"] or decoder == "ffmpeg"


def test_time_zero_is_recorded(shards):
    assert Artifact.open(shards.videos["late.mp4"].path).facts["origin_sec"] == pytest.approx(301 / 30, abs=1e-3)
    assert Artifact.open(shards.videos["edit list"].path).facts["origin_sec"] == 0
