"""Keeps a processor's cores busy with several batches at once.

Cores that share one batch wait for each other after every operation, and for the decoder between batches.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Barrier

import torch
from torch import Tensor

MOST_LANES = 8  # each holds a batch's activations; further cores join a lane


def in_lanes(encode: Callable[[Tensor], Tensor], batches: Iterable[Tensor], device: torch.device) -> Generator[Tensor]:
    """As `map`, on threads that divide torch's cores among them. The caller's thread makes the batches meanwhile."""
    cores = torch.get_num_threads()
    lanes = min(cores, MOST_LANES) if device.type == "cpu" else 1
    if lanes == 1:
        yield from map(encode, batches)
        return
    all_started = Barrier(lanes)

    def start(own_cores: int) -> None:
        torch.get_num_threads()  # a thread's first use of torch would undo the next line
        torch.set_num_threads(own_cores)
        all_started.wait()  # so that each thread makes one of these calls

    with ThreadPoolExecutor(lanes) as pool:
        try:
            list(pool.map(start, [(cores + lane) // lanes for lane in range(lanes)]))
        finally:
            all_started.abort()
            torch.set_num_threads(cores)  # the latest number is also what any new thread starts with
        under_way: deque[Future[Tensor]] = deque()
        for batch in batches:
            under_way.append(pool.submit(encode, batch))
            if len(under_way) > lanes:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
