"""A fitted sequence head, as it is stored and as it predicts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mvp.heads.sequence.network import Reader, Readout, mixed_logits, within
from mvp.heads.sequence.steps import Pace, Reduction, Timeline, step_of_moment
from mvp.observations import Observations
from mvp.tasks import Examples
from mvp.tasks.base import State
from mvp.tasks.prediction.predictors import Logits, Predictor

PREFIX = "sequence."
VIDEOS_AT_A_TIME = 32


@dataclass(frozen=True)
class Moments:
    """Where each view of each example lies among the steps of its video."""

    videos: np.ndarray  # rows of Labels.video_ids, each once
    step_sec: np.ndarray  # (videos,)
    timeline: Tensor  # (examples * views,): rows of `videos`
    step: Tensor

    @classmethod
    def of(cls, video: np.ndarray, until_sec: np.ndarray, step_sec: np.ndarray | float) -> Self:
        videos, first, timeline = np.unique(video, return_index=True, return_inverse=True)
        steps = torch.as_tensor(step_of_moment(until_sec, step_sec))
        return cls(videos, np.broadcast_to(step_sec, video.shape)[first], torch.as_tensor(timeline), steps)

    @classmethod
    def of_examples(cls, examples: Examples, step_sec: float) -> Self:
        views = len(examples.crops)
        until = examples.until_sec.repeat(views) if examples.view_until_sec is None else examples.view_until_sec.ravel()
        own = None if examples.step_sec is None else examples.step_sec.repeat(views)
        return cls.of(examples.video.repeat(views), until, step_sec if own is None else own)

    @property
    def last_steps(self) -> list[int]:
        return (
            torch.zeros(len(self.videos), dtype=torch.long).scatter_reduce(0, self.timeline, self.step, "amax").tolist()
        )

    def timelines(
        self, seen: Observations, reduction: Reduction, pace: Pace, part: slice = slice(None)
    ) -> list[Timeline]:
        each = zip(self.videos[part].tolist(), self.step_sec[part].tolist(), self.last_steps[part], strict=True)
        return [Timeline.of(seen.embeddings(video), reduction, pace, step_sec, last) for video, step_sec, last in each]


@dataclass(frozen=True)
class Readers:
    """The members' readers, with what prepares their input."""

    reduction: Reduction
    pace: Pace
    members: Sequence[Reader]

    def summaries(self, moments: Moments, seen: Observations) -> Tensor:
        """The members' summaries side by side (moments, width). Only a few videos are in memory at a time."""
        found = torch.empty(len(moments.step), sum(2 * reader.lstm.hidden_size for reader in self.members))
        for first in range(0, len(moments.videos), VIDEOS_AT_A_TIME):
            timelines = moments.timelines(seen, self.reduction, self.pace, slice(first, first + VIDEOS_AT_A_TIME))
            rows = (moments.timeline // VIDEOS_AT_A_TIME == first // VIDEOS_AT_A_TIME).nonzero()[:, 0]
            places = moments.timeline[rows] - first, moments.step[rows]
            found[rows] = torch.cat([reader.summaries(timelines, *places) for reader in self.members], dim=1)
        return found

    def blank_memory(self) -> Tensor:
        return torch.cat([reader.blank_memory(1) for reader in self.members])

    def empty_step(self) -> Tensor:
        return torch.zeros(len(self.reduction.centre), self.reduction.basis.shape[1])

    @torch.no_grad()
    def advance(self, memory: Tensor, inputs: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """The summary (1, width) and the memory after one more step, whose inputs are (regions, kept)."""
        given = inputs[None, None].float(), self.pace.clock(torch.tensor([step]), self.pace.step_sec)[None]
        found = [reader(*given, own[None]) for reader, own in zip(self.members, memory, strict=True)]
        return torch.cat([summary[0] for summary, _ in found], dim=1), torch.cat([own for _, own in found])


@dataclass(frozen=True)
class SequenceModel:
    readers: Readers
    readouts: Sequence[Readout]  # one for all members, or one for each

    @classmethod
    def of(cls, state: State) -> Self:
        own = within(state, PREFIX)
        members = [Reader.of(within(own, f"reader{number}.")) for number in range(int(own["members"]))]
        pace = Pace(**{name: float(value) for name, value in within(own, "pace.").items()})
        stored = [within(own, _readout_prefix(number)) for number in range(len(members))]
        readouts = [Readout(layers) for layers in stored if layers]
        return cls(Readers(Reduction(**within(own, "reduction.")), pace, members), readouts)

    def state(self) -> State:
        readers = self.readers
        state = {"members": torch.tensor(len(readers.members))}
        for number, readout in enumerate(self.readouts):
            state |= readout.state_dict(prefix=_readout_prefix(number))
        state |= {
            f"pace.{name}": torch.tensor(value, dtype=torch.float64) for name, value in asdict(readers.pace).items()
        }
        state |= {f"reduction.{name}": value for name, value in asdict(readers.reduction).items()}
        for number, reader in enumerate(readers.members):
            state |= reader.state_dict(prefix=f"reader{number}.")
        return {PREFIX + key: value.clone() for key, value in state.items()}

    def predict(self, examples: Examples, seen: Observations) -> Predictor:
        summaries = self.readers.summaries(Moments.of_examples(examples, self.readers.pace.step_sec), seen)
        return self.predictor(summaries.unflatten(0, (len(examples), len(examples.crops))))

    def predictor(self, summaries: Tensor) -> Predictor:
        """From summaries (examples, views, width). The blind case is a video's first moment, with nothing seen."""

        @torch.no_grad()
        def logits(cases: np.ndarray) -> Logits:
            rows = torch.as_tensor(cases)
            chosen = summaries.new_empty(len(rows), *summaries.shape[1:])
            chosen[rows >= 0] = summaries[rows[rows >= 0]]
            if (rows < 0).any():
                chosen[rows < 0] = self.readers.advance(self.readers.blank_memory(), self.readers.empty_step(), 0)[0]
            return mixed_logits(self.readouts, chosen)

        return Predictor(np.arange(len(summaries)), logits)


def _readout_prefix(number: int) -> str:
    """Stored models with one readout give it no number."""
    return f"readout{number}." if number else "readout."
