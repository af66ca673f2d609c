"""Makes some training videos go back and do part of their work again.

If every training video holds two rounds of a routine, a network learns to count them. It then forecasts the end all
through a third round, whatever it sees. A camera that runs all day meets that at once.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from mvp.heads.sequence.steps import Pace, Timeline
from mvp.heads.sequence.training import Questions

REPEATING_SHARE = 1 / 3  # of the videos
MOST_STEPS = 50_000  # of those videos, which are copied; a large dataset has repeats of its own


def with_repeats(
    timelines: Sequence[Timeline], questions: Questions, held: Tensor, pace: Pace, generator: torch.Generator
) -> tuple[list[Timeline], Questions, Tensor]:
    """From a step in its second half, a video jumps back to an earlier one. Held-out videos stay as they are."""
    timelines, lengths = list(timelines), torch.tensor([len(timeline) for timeline in timelines])
    chance, late, early = torch.rand(3, len(lengths), generator=generator)
    repeats = chance < min(REPEATING_SHARE, MOST_STEPS / int(lengths.sum()))
    repeats[questions.timeline[held]] = False
    jump = torch.where(repeats, ((lengths + 1) * (1 + late) / 2).long(), lengths)
    landing = torch.where(repeats, 1 + ((jump - 1) * early).long(), lengths)  # step 0 is the empty one

    for number in repeats.nonzero()[:, 0].tolist():
        whole = timelines[number].inputs
        inputs = torch.cat([whole[: jump[number]], whole[landing[number] :]])
        timelines[number] = Timeline(inputs, pace.clock(torch.arange(len(inputs)), pace.step_sec))
    before = (questions.step < jump[questions.timeline]).nonzero()[:, 0]
    after = (questions.step >= landing[questions.timeline]).nonzero()[:, 0]
    steps = torch.cat([questions.step[before], (questions.step + (jump - landing)[questions.timeline])[after]])
    rows = torch.cat([before, after])
    return timelines, replace(questions[rows], step=steps), held[rows]
