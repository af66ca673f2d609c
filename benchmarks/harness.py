"""Times our code and a peer in turn, and prints one row for the pair."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    ours: float
    theirs: float
    unit: str = "s"  # less is better
    target: str = ""
    note: str = ""  # peak memory, and the check that both did the same work

    def __str__(self) -> str:
        figures = f"{self.ours:.3g} {self.unit} | {self.theirs:.3g} {self.unit} | {self.theirs / self.ours:.2f}x"
        return f"| {self.work} | {self.peer} | {figures} | {self.target} | {self.note} |"


HEADER = "| Work | Peer | Ours | Peer's | Ratio | Target | Notes |\n|---|---|---|---|---|---|---|"


def medians(*contenders: Callable[[], object], rounds: int = 3) -> list[float]:
    """Median seconds of each contender. They take turns, so that a drift in the machine's speed hits all alike."""
    seconds: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for times, contender in zip(seconds, contenders, strict=True):
            started = time.perf_counter()
            contender()
            times.append(time.perf_counter() - started)
    return [statistics.median(times) for times in seconds]
