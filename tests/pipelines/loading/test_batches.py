import time
from contextlib import closing
from itertools import count

import numpy as np
import psutil
import pytest

from mvp.requests import Crop, View
from pipelines.errors import StageError
from pipelines.loading.batches import BUFFERS, load_batches
from pipelines.loading.reader import ClipReader


@pytest.fixture
def reader(shards):
    return ClipReader(shards.index, ["tiny", "large"])


def batch(length, seed=0, frames=8):
    rng = np.random.default_rng(seed)
    return [View(n % 2, rng.integers(48, size=frames), Crop(n, 1, 40, 41, n % 3 == 0)) for n in range(length)]


def children():
    return set(psutil.Process().children())


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_batches_of_any_length_come_in_order_and_stay_valid(reader, workers):
    batches = [batch(length, seed, 4 + seed) for seed, length in enumerate([2, 7, 1, 11, 3, 20, 5])]
    for views, pixels in zip(batches, load_batches(reader, batches, 32, workers), strict=True):
        time.sleep(0.02)  # lets the workers run ahead
        assert np.array_equal(pixels, [reader.read(view, 32) for view in views])


def test_it_reads_a_bounded_way_ahead_and_closing_ends_the_workers(reader):
    before, drawn = children(), count()
    with closing(load_batches(reader, (batch(4, seed) for seed in drawn), 32, 2)) as loaded:
        next(loaded)
        assert next(drawn) == BUFFERS and len(children() - before) == 2
    assert not children() - before


def test_a_workers_error_reaches_the_caller(reader):
    loaded = load_batches(reader, [batch(2), [View(0, np.arange(44, 52), Crop(0, 0, 8, 8))]], 32, 1)
    assert len(next(loaded)) == 2
    with pytest.raises(IndexError, match="tiny has 6 clips"):
        next(loaded)


def test_a_killed_worker_stops_loading_with_an_error(reader):
    before = children()
    loaded = load_batches(reader, [batch(4)] * 20, 32, 1)
    next(loaded)
    (worker,) = children() - before
    worker.kill()
    with pytest.raises(StageError, match="crashed"):
        list(loaded)
