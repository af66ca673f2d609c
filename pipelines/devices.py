"""Claiming GPUs, so that two runs in one workspace never share a card."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from filelock import Timeout

from pipelines.store import Store
from pipelines.training.settings import ComputeSettings
from pipelines.video.settings import usable_cores

POLL_SEC = 2

log = logging.getLogger(__name__)


def card_ids(compute: ComputeSettings) -> list[str]:
    """Of the GPUs that this run may use. Unlike their numbers, they mean the same on every node and in every run."""
    count = torch.cuda.device_count() if compute.gpus != 0 and torch.cuda.is_available() else 0
    return [str(torch.cuda.get_device_properties(number).uuid) for number in range(count)][: compute.gpus]


def local_ranks(compute: ComputeSettings) -> int:
    """The training processes on this machine."""
    return len(card_ids(compute)) or compute.cpu_ranks


@contextmanager
def all_cards(store: Store, compute: ComputeSettings) -> Iterator[None]:
    with ExitStack() as claims:
        for card in sorted(card_ids(compute)):  # one order for all runs, so that two cannot wait for each other
            claims.enter_context(store.locked(f"gpu/{card}"))
        claims.callback(torch.cuda.empty_cache)
        yield


@contextmanager
def free_devices(store: Store, compute: ComputeSettings, most: int | None = None) -> Iterator[list[str]]:
    """Claim the cards that are free, waiting until one is; without a GPU, the CPU."""
    cards = card_ids(compute)
    devices = [] if cards else ["cpu"]
    with ExitStack() as claims:
        announced = False
        while True:
            for number, card in enumerate(cards):
                if len(devices) != most:
                    try:
                        claims.enter_context(store.lock(f"gpu/{card}").acquire(blocking=False))
                    except Timeout:
                        continue
                    devices.append(f"cuda:{number}")
            if devices:
                break
            if not announced:
                log.info("Waiting for a GPU that another run in this workspace holds")
                announced = True
            time.sleep(POLL_SEC)
        claims.callback(torch.cuda.empty_cache)
        yield devices


def autocast(device: torch.device) -> torch.autocast:
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def loader_workers(compute: ComputeSettings, device: torch.device, sharers: int) -> int:
    """On the CPU the model already fills every core, so loading ahead would gain nothing."""
    if compute.loader_workers is not None:
        return compute.loader_workers
    return max(usable_cores() // sharers - 1, 1) if device.type == "cuda" else 0
