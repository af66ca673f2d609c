from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvp.config import SettingsError
from mvp.sampling import Footage, sequence_starts
from tests.mvp.objectives.cases import corpus_of


def footage_of(stretches, shortest):
    return Footage(corpus_of(stretches=np.array(stretches, np.int32).reshape(-1, 3)), shortest, "ask for less")


def test_every_possible_start_is_equally_likely():
    footage = footage_of([(2, 10, 3), (0, 4, 6), (1, 0, 2), (2, 0, 5)], 24)
    rng = np.random.default_rng(0)
    counts = Counter((spot.video, spot.start(24)) for _ in range(2000) for spot in footage.draw(rng, 1))
    assert sorted(counts) == [(0, 32), (0, 40), (0, 48), (0, 56), (2, 0), (2, 8), (2, 16), (2, 80)]
    np.testing.assert_allclose(list(counts.values()), 250, rtol=0.2)


@given(st.lists(st.integers(1, 500), min_size=1, max_size=12), st.integers(1, 30), st.integers(0, 1000))
def test_videos_repeat_no_more_than_they_must(lengths, count, seed):
    spots = Footage(corpus_of(lengths), 8, "").draw(np.random.default_rng(seed), count)
    assert len(spots) == count
    assert max(Counter(spot.video for spot in spots).values()) == -(-count // len(lengths))


def test_spots_of_one_video_are_spread_over_all_its_stretches():
    footage = footage_of([(0, 0, 20), (0, 100, 20)], 8)
    for seed in range(10):
        starts = [spot.start(8) // 8 for spot in footage.draw(np.random.default_rng(seed), 1, per_video=4)]
        assert np.diff(starts).tolist() == [10, 90, 10]


@pytest.mark.parametrize(("stretches", "longest"), [([], 0), ([(0, 0, 2), (0, 3, 2)], 16)])
def test_too_little_footage_is_explained(stretches, longest):
    with pytest.raises(SettingsError, match=f"needs 24 unbroken frames.* has {longest}.*ask for less"):
        footage_of(stretches, 17)


@given(st.sampled_from([4, 8, 16, 32]), st.integers(1, 6), st.integers(1, 4), st.integers(0, 800), st.integers(0, 99))
def test_sequences_advance_evenly_within_their_room(frames, clips, stride, spare, seed):
    room = frames + clips - 1 + spare
    starts = sequence_starts(np.random.default_rng(seed), room, frames=frames, clips=clips, stride=stride)
    steps, wanted = set(np.diff(starts)), stride * max(frames, 8)
    assert len(starts) == clips and starts[0] >= 0 and starts[-1] + frames <= room
    assert len(steps) <= 1 and all(0 < step <= wanted for step in steps)
    if room >= wanted * (clips - 1) + frames:
        assert steps <= {wanted} and not (starts % 8).any()
