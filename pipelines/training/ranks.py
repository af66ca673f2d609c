"""This process's place among those that train together, under torch's launcher or alone."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from pipelines.config.invocation import under_torchrun
from pipelines.config.training import ComputeSettings, TrainingSettings
from pipelines.models.devices import card_count, claimed_cards
from pipelines.store.artifacts import Store

# Ranks wait this long for one that is still sharding, or that waits for a lock or a card.
PATIENCE = timedelta(days=7)
STEP_PATIENCE = timedelta(hours=1)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int = 1
    group: Any = None  # on the CPU, so that agreeing never makes the host wait for the GPU
    tensor_group: Any = None  # for gradients and negatives; None is the group of all ranks
    cards: list[int] = field(default_factory=list, compare=False)  # of this node; NCCL ties a rank to its first one

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether some rank has it set."""
        if self.count == 1:
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(votes, group=self.group)
        return votes.bool().tolist()

    def wait(self) -> None:
        self.any(False)

    def from_each[Value](self, value: Value) -> list[Value]:
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def dealt_by[Value](self, dealer: int, hands: Sequence[Value]) -> Value:
        """This rank's one of the dealer's `hands`. Those of the other ranks are not read."""
        if self.count == 1:
            return hands[0]
        received: list[Any] = [None]
        dist.scatter_object_list(received, list(hands) if self.rank == dealer else None, dealer, self.group)
        return received[0]


@cache
def join_ranks(*, cuda: bool) -> Ranks:
    if not under_torchrun() or os.environ["WORLD_SIZE"] == "1":
        return Ranks()
    dist.init_process_group("nccl" if cuda else "gloo", timeout=STEP_PATIENCE)
    local = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
    return Ranks(dist.get_rank(), dist.get_world_size(), *local, dist.new_group(backend="gloo", timeout=PATIENCE))


def first_ranks(everyone: Ranks, count: int) -> Ranks | None:
    """The first `count` ranks as a group of their own, and None for the others. All must call it."""
    if count == everyone.count:
        return everyone
    members = list(range(count))
    group, tensor_group = dist.new_group(members, PATIENCE, "gloo"), dist.new_group(members, STEP_PATIENCE)
    if everyone.rank >= count:
        return None
    on_this_node = min(everyone.local_count, count - everyone.rank + everyone.local_rank)
    return replace(everyone, count=count, local_count=on_this_node, group=group, tensor_group=tensor_group)


def claim_device(store: Store, compute: ComputeSettings, ranks: Ranks, claims: ExitStack) -> torch.device:
    """The first rank of each node claims cards for all of them."""
    if not card_count(compute):
        return torch.device("cpu")
    numbers: list[int] = []
    if ranks.local_rank == 0:
        count = ranks.local_count
        among = ranks.cards if len(ranks.cards) >= count else ()
        numbers = claims.enter_context(claimed_cards(store, compute, count, count, among))
    numbers = ranks.from_each(numbers)[ranks.rank - ranks.local_rank]
    if ranks.count > 1:
        ranks.cards[:] = numbers
    torch.cuda.set_device(numbers[ranks.local_rank])
    return torch.device("cuda", numbers[ranks.local_rank])


def available_ranks(compute: ComputeSettings) -> int:
    return int(os.environ["WORLD_SIZE"]) if under_torchrun() else card_count(compute) or compute.cpu_ranks


def training_ranks(settings: TrainingSettings, compute: ComputeSettings) -> int:
    """As many as can share a batch equally. A number that the user has asked for is refused if it cannot."""
    available = available_ranks(compute)
    asked = not under_torchrun() and (compute.gpus if card_count(compute) else compute.cpu_ranks)
    size = settings.part_size(available if asked else 1)
    return max(count for count in range(1, available + 1) if size % count == 0)
