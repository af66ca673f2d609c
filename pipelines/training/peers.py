"""Work that one rank of a `torchrun` does for all, so that a million files are not read once by each."""

from collections.abc import Callable
from typing import Any

from pipelines.config.invocation import under_torchrun
from pipelines.config.training import ComputeSettings


def by_first_rank[Value](compute: ComputeSettings, work: Callable[[], Value]) -> Value:
    """Every rank must call it. Each gets what the first one's `work` returned or raised."""
    if not under_torchrun():
        return work()

    import torch.distributed as dist

    from pipelines.models.devices import card_count
    from pipelines.training.ranks import join_ranks

    ranks = join_ranks(cuda=bool(card_count(compute)))
    outcome: list[Any] = [None, None]
    if ranks.leads:
        try:
            outcome[0] = work()
        except Exception as error:
            outcome[1] = error
    if ranks.count > 1:
        dist.broadcast_object_list(outcome, 0, ranks.group)
    if outcome[1]:
        raise outcome[1]
    return outcome[0]
