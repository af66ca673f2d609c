"""Seeded choices that depend on a name alone, so that they hold when other videos come and go."""

import hashlib
from collections.abc import Collection


def draw(name: str, seed: int, purpose: str) -> float:
    """A number in [0, 1) that is uniform over names."""
    digest = hashlib.sha256(f"{purpose}/{seed}/{name}".encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48


def held_out(strata: Collection[Collection[str]], share: float, seed: int) -> tuple[set[str], tuple[str, ...]]:
    """The names to validate on, and notes. Each stratum keeps a name for training, and validation gets one."""
    draws = {name: draw(name, seed, "split") for stratum in strata for name in stratum}
    drawn = {name for name, value in draws.items() if value < share}
    spare = draws.keys() - {max(stratum, key=draws.__getitem__) for stratum in strata if stratum}
    if not spare:
        return set(), ("There are too few labelled videos to hold any out, so nothing can be scored.",)
    chosen = drawn & spare or {min(spare, key=draws.__getitem__)}
    if chosen == drawn:
        return chosen, ()
    moved = ", ".join(sorted(chosen ^ drawn)[:3])
    return chosen, (
        f"The set is small, so {moved} changed sides to fill a split and may move back as videos are added.",
    )
