"""The layers: a reader that sums up the past at each step, and a readout that turns its summary into logits."""

import math
from collections.abc import Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mvp.heads.sequence.steps import Timeline
from mvp.tasks.base import State
from mvp.tasks.prediction.predictors import Logits

CHUNK_STEPS = 256  # read at a time; gradients reach no further back
GRID_VALUES = 512  # of a step that keep their place in the picture
INPUT_ENERGY = 32.0  # the squared length of an input, however wide, so that one learning rate suits every encoder


def dropped(values: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """Dropout from a generator of its own, since other threads may be drawing from the global one."""
    return values * torch.rand(values.shape, generator=generator).gt_(share).div_(1 - share)


def within(state: State, prefix: str) -> State:
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


class Reader(nn.Module):
    """An LSTM, which PyTorch runs as one fused kernel on a CPU, on each step and its change from the step before.

    It attends over the regions to find what matters wherever it is. It also gets the leading components of each
    region in place, since under a fixed camera the place says much.
    """

    def __init__(self, regions: int, kept: int, width: int) -> None:
        super().__init__()
        self.in_place = min(kept, max(1, GRID_VALUES // regions)) if regions > 1 else 0
        self.sizes = [kept + regions * self.in_place, width, width]  # of the parts of the memory
        self.query, self.places = nn.Parameter(torch.zeros(kept)), nn.Parameter(torch.zeros(regions))
        self.see, self.time = nn.Linear(2 * self.sizes[0], width), nn.Linear(3, width, bias=False)
        self.lstm = nn.LSTM(width, width, batch_first=True)

    @classmethod
    def of(cls, state: State) -> Self:
        reader = cls(len(state["places"]), len(state["query"]), len(state["see.bias"]))
        reader.load_state_dict(state)
        return reader.requires_grad_(False)

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> Self:
        width = self.lstm.hidden_size
        self.see.weight.normal_(std=(6 * INPUT_ENERGY) ** -0.5, generator=generator)
        self.see.bias.zero_()
        self.time.weight.uniform_(-0.5, 0.5, generator=generator)
        for weight in self.lstm.parameters():
            weight.uniform_(-(width**-0.5), width**-0.5, generator=generator)
        # Cells start out remembering for anything from two steps to twenty.
        admit, keep, _, _ = self.lstm.get_parameter("bias_ih_l0").chunk(4)
        admit.copy_(-keep.uniform_(0, 3, generator=generator) / 2)
        return self

    def blank_memory(self, videos: int) -> Tensor:
        return torch.zeros(videos, sum(self.sizes))

    def attend(self, inputs: Tensor) -> Tensor:
        """(..., regions, kept) to one vector of about the same length, whatever the number of values."""
        if not self.in_place:
            return inputs[..., 0, :] * math.sqrt(INPUT_ENERGY / inputs.shape[-1])
        weights = (inputs @ self.query / math.sqrt(len(self.query)) + self.places).softmax(dim=-1)
        parts = [(weights[..., None] * inputs).sum(dim=-2), inputs[..., : self.in_place].flatten(-2)]
        return torch.cat([part * math.sqrt(INPUT_ENERGY / 2 / part.shape[-1]) for part in parts], dim=-1)

    def forward(
        self, inputs: Tensor, clock: Tensor, memory: Tensor, dropout: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Summaries (videos, steps, 2 * width), and the memory with which to go on from the last step."""
        before, hidden, cell = memory.split(self.sizes, dim=1)
        seen = self.attend(inputs)
        change = torch.diff(seen, dim=1, prepend=before[:, None])
        present = (self.see(torch.cat([seen, change], dim=-1)) + self.time(clock)).relu()
        given = present if dropout is None else dropped(present, 0.15, dropout)
        past, (hidden, cell) = self.lstm(given, (hidden[None].contiguous(), cell[None].contiguous()))
        return torch.cat([past, present], dim=-1), torch.cat([seen[:, -1], hidden[0], cell[0]], dim=1)

    @torch.no_grad()
    def summaries(self, timelines: Sequence[Timeline], timeline: Tensor, step: Tensor) -> Tensor:
        """The summary (moments, 2 * width) at each moment, with every timeline read from its start."""
        found = torch.empty(len(step), 2 * self.lstm.hidden_size)
        lengths = torch.tensor([len(each) for each in timelines])
        for batch in lengths.argsort(descending=True, stable=True).split(32):
            lane = torch.full((len(timelines),), -1).index_put_((batch,), torch.arange(len(batch)))[timeline]
            asked, memory = (lane >= 0).nonzero()[:, 0], self.blank_memory(len(batch))
            for chunk, start in enumerate(range(0, int(lengths[batch[0]]), CHUNK_STEPS)):
                going = batch[lengths[batch] > start].tolist()
                parts = [timelines[number][start : start + CHUNK_STEPS] for number in going]
                summaries, memory = self(*padded(parts), memory[: len(going)])
                rows = asked[step[asked] // CHUNK_STEPS == chunk]
                found[rows] = summaries[lane[rows], step[rows] - start]
        return found


def padded(timelines: Sequence[Timeline]) -> tuple[Tensor, Tensor]:
    inputs = pad_sequence([each.inputs for each in timelines], batch_first=True).float()
    return inputs, pad_sequence([each.clock for each in timelines], batch_first=True)


class Readout(nn.Module):
    """A linear map for each output. Its bias has the shape of its logits: (steps, classes), or (classes,) for a set."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self.names = [key.removesuffix("_bias") for key in sorted(state) if key.endswith("_bias")]
        for key in sorted(state):
            self.register_parameter(key, nn.Parameter(state[key].clone()))

    @classmethod
    def averaged(cls, members: Sequence["Readout"]) -> Self:
        """Gives the mean of the members' logits, from their summaries side by side."""
        states = [member.state_dict() for member in members]
        merged = {}
        for name in members[0].names:
            merged[f"{name}_weight"] = torch.cat([state[f"{name}_weight"] for state in states], dim=1) / len(states)
            merged[f"{name}_bias"] = torch.stack([state[f"{name}_bias"] for state in states]).mean(dim=0)
        return cls(merged)

    def layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self.get_parameter(f"{name}_weight"), self.get_parameter(f"{name}_bias")

    def forward(self, summaries: Tensor) -> Logits:
        logits = {}
        for name in self.names:
            weight, bias = self.layer(name)
            logits[name] = F.linear(summaries, weight, bias.flatten()).unflatten(-1, bias.shape)
        return logits


def mixed_logits(readouts: Sequence[Readout], summaries: Tensor) -> Logits:
    """Logits for the mean of the readouts' probabilities. Each reads its own part of the summaries."""
    each = [readout(own) for readout, own in zip(readouts, summaries.chunk(len(readouts), dim=-1), strict=True)]
    if len(each) == 1:
        return each[0]
    mixed = {}
    for name in readouts[0].names:
        logits, (_, bias) = torch.stack([own[name] for own in each]), readouts[0].layer(name)
        if bias.ndim == 1:  # a set
            mixed[name] = F.logsigmoid(logits).logsumexp(dim=0) - F.logsigmoid(-logits).logsumexp(dim=0)
        else:
            mixed[name] = logits.log_softmax(dim=-1).logsumexp(dim=0) - math.log(len(each))
    return mixed
