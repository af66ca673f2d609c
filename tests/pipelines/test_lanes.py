import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest
import torch

from pipelines.models.lanes import MOST_LANES, in_lanes

CPU = torch.device("cpu")


@pytest.fixture(params=[1, 3, 19])
def cores(request):
    usual = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(usual)


def test_results_come_in_order_although_early_batches_take_longest(cores):
    def encode(batch):
        time.sleep(0.02 / (batch + 1))
        return -batch

    assert list(in_lanes(encode, range(25), CPU)) == [-batch for batch in range(25)]


def test_the_lanes_run_at_once_and_divide_the_cores_and_other_threads_keep_all(cores):
    lanes = min(cores, MOST_LANES)
    together = Barrier(lanes, timeout=30)

    def encode(batch):
        together.wait()
        with ThreadPoolExecutor(1) as fresh:
            return torch.get_num_threads(), fresh.submit(torch.get_num_threads).result()

    own, elsewhere = zip(*in_lanes(encode, range(lanes), CPU), strict=True)
    assert sum(own) == cores and max(own) - min(own) <= 1
    assert set(elsewhere) == {cores} == {torch.get_num_threads()}


def test_few_batches_are_made_ahead(cores):
    batches = iter(range(1000))
    with closing(in_lanes(abs, batches, CPU)) as encoded:
        next(encoded)
    assert next(batches) <= MOST_LANES + 1


def test_an_error_reaches_the_caller_after_the_batches_before_it(cores):
    found = []
    with pytest.raises(ZeroDivisionError):
        found.extend(in_lanes(lambda batch: 6 // batch, [1, 2, 0, 3], CPU))
    assert found == [6, 3]
