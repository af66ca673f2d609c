"""Tells a network the wrong past now and then, as a recogniser does that has misjudged the activity."""

from collections.abc import Sequence

import torch

from mvp.heads.sequence.steps import Timeline


def with_mistakes(timelines: Sequence[Timeline], share: float, generator: torch.Generator) -> list[Timeline]:
    """This share of them gets the inputs of any one, stretched to fit, and keeps its own clock.

    Draw anew for every update: a network learns a fixed set of mistakes by heart, and gains little from them.
    """
    told = list(timelines)
    if not share:
        return told
    for number in (torch.rand(len(told), generator=generator) < share).nonzero()[:, 0].tolist():
        own, other = timelines[number], timelines[int(torch.randint(len(told), (), generator=generator))]
        steps = torch.linspace(0, len(other) - 1, len(own)).round().long()
        told[number] = Timeline(other.inputs[steps], own.clock)
    return told
