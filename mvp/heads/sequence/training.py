"""Trains one member of the head until held-out videos stop gaining, and calibrates it on them."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvp.heads.sequence.mistakes import with_mistakes
from mvp.heads.sequence.network import CHUNK_STEPS, Reader, Readout, dropped, padded
from mvp.heads.sequence.steps import Timeline
from mvp.tasks.prediction.losses import prior_logits, rows_of
from mvp.tasks.prediction.predictors import Logits

READER_RATE, READOUT_RATE = 0.005, 0.015  # of Adam
WEIGHT_DECAY = 0.2
DROPOUT = 0.3
WEIGHTS = {"next": 4}  # in training, where the many vaguer outputs would drown the one that users ask for most
PATIENCE = 4  # checks without a gain
LOGITS_PER_UPDATE = 2**21  # with thousands of classes, only some of a batch's moments are asked
CHECKED_STEPS = 30_000  # of the held-out videos, at most
VECTOR_VALUES = 16  # that a CPU takes in one instruction
ROUGH_TEMPERATURES = (1.0, 1.4, 2.0)
TEMPERATURES = tuple(2 ** (power / 12) for power in range(-12, 22))


@dataclass(frozen=True)
class Questions:
    """Moments on timelines, with what is to be predicted at each."""

    timeline: Tensor
    step: Tensor
    targets: dict[str, Tensor]  # class ids (moments, steps) or booleans (moments, classes)
    classes: dict[str, int]

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, timeline=self.timeline[rows], step=self.step[rows], targets=rows_of(self.targets, rows))

    @property
    def per_update(self) -> int:
        steps = {name: 1 if target.dtype == torch.bool else target.shape[1] for name, target in self.targets.items()}
        return max(128, LOGITS_PER_UPDATE // sum(steps[name] * count for name, count in self.classes.items()))

    def some(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.randperm(len(self), generator=generator)[:count]


@dataclass(frozen=True)
class Distortion:
    """What training does to the inputs."""

    scene_noise: float = 0.0  # added to a whole stretch of video alike, as another day's light or person would be
    mistaken_share: float = 0.0  # of the stretches, which show another video


class Member(nn.Module):
    held_loss = math.inf  # once it is trained

    def __init__(self, reader: Reader, readout: Readout) -> None:
        super().__init__()
        self.reader, self.readout = reader, readout


def surprise(logits: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy for each step of a sequence or member of a set, so that all outputs weigh about the same."""
    if target.dtype == torch.bool:
        total = F.binary_cross_entropy_with_logits(logits, target.float(), reduction="sum")
        return total / target.sum().clamp(min=len(target))
    if logits.shape[-1] < VECTOR_VALUES:  # up to four times as fast with the moments along the vector
        return F.cross_entropy(logits.flatten(0, 1).T[None], target.flatten()[None])
    return F.cross_entropy(logits.flatten(0, 1), target.flatten())


def total_surprise(logits: Logits, targets: dict[str, Tensor]) -> Tensor:
    return torch.stack([WEIGHTS.get(name, 1) * surprise(logits[name], targets[name]) for name in logits]).sum()


def least_surprise(logits: Tensor, target: Tensor, temperatures: Sequence[float]) -> tuple[float, float]:
    """The least surprise, and its temperature."""
    return min((float(surprise(logits / temperature, target)), temperature) for temperature in temperatures)


def calibrated_surprise(logits: Logits, targets: dict[str, Tensor]) -> float:
    """Overconfidence sets in while the ranking still improves. Calibration mends it, so it must not stop training."""
    return sum(least_surprise(logits[name], targets[name], ROUGH_TEMPERATURES)[0] for name in logits)


@torch.no_grad()
def calibrate(readout: Readout, summaries: Tensor, targets: dict[str, Tensor]) -> None:
    for name, logits in readout(summaries).items():
        _, temperature = least_surprise(logits, targets[name], TEMPERATURES)
        for values in readout.layer(name):
            values.div_(temperature)


def blind_readout(questions: Questions, width: int) -> Readout:
    state: dict[str, Tensor] = {}
    for name, count in questions.classes.items():
        target = questions.targets[name]
        if target.dtype == torch.bool:
            prior = prior_logits(target, count)
        else:
            prior = torch.stack([prior_logits(column, count) for column in target.T])
        state |= {f"{name}_weight": torch.zeros(prior.numel(), width), f"{name}_bias": prior}
    return Readout(state)


def train_until_best[Model: nn.Module](
    model: Model,
    loss: Callable[[], Tensor],
    held_loss: Callable[[Model], float],
    rate: float,
    check_every: int,
    updates: int,
) -> Model:
    """The running average of the weights, as it was when the held-out loss was least."""
    average = copy.deepcopy(model).requires_grad_(False)
    weights = list(model.parameters())
    decayed = [weight for name, weight in model.named_parameters() if "weight" in name]
    plain = [weight for name, weight in model.named_parameters() if "weight" not in name]
    groups = [{"params": decayed, "weight_decay": WEIGHT_DECAY}, {"params": plain, "weight_decay": 0.0}]
    optimiser = torch.optim.AdamW(groups, lr=rate, fused=True)
    least, best, best_update = math.inf, average, 0
    for update in range(1, updates + 1):
        loss().backward()
        nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimiser.step()
        optimiser.zero_grad()
        for mean, weight in zip(average.parameters(), weights, strict=True):
            mean.lerp_(weight.detach(), max(1 / check_every, 5 / (update + 5)))
        if update % check_every == 0 or update == updates:
            if (found := held_loss(average)) < least - 1e-3:
                least, best, best_update = found, copy.deepcopy(average), update
            elif update >= best_update + PATIENCE * check_every:
                break
    return best


class Chunks:
    """Random stretches of the timelines. Each starts from the memory that the one before it left when last read."""

    def __init__(self, timelines: Sequence[Timeline], questions: Questions, reader: Reader) -> None:
        self.questions, self.parts = questions, list[Timeline]()
        firsts = torch.zeros(len(timelines), dtype=torch.long)
        for number in questions.timeline.unique().tolist():
            firsts[number], whole = len(self.parts), timelines[number]
            self.parts += [whole[start : start + CHUNK_STEPS] for start in range(0, len(whole), CHUNK_STEPS)]
        chunk = firsts[questions.timeline] + questions.step // CHUNK_STEPS
        counts = torch.bincount(chunk, minlength=len(self.parts))
        self.rows, self.asked = chunk.argsort(stable=True).split(counts.tolist()), counts.nonzero()[:, 0]
        self.continued = torch.ones(len(self.parts) + 1, dtype=torch.bool)  # whether a chunk goes on from another
        self.continued[firsts[questions.timeline]] = self.continued[-1] = False
        self.memory = reader.blank_memory(len(self.parts))
        typical = sum(map(len, self.parts)) // len(self.parts)
        self.batch = max(8, min(len(self.asked) // 32, 32, 8 * CHUNK_STEPS // typical))

    def loss(self, member: Member, distortion: Distortion, generator: torch.Generator) -> Tensor:
        chosen = self.asked[torch.randperm(len(self.asked), generator=generator)[: self.batch]]
        parts = [self.parts[number] for number in chosen.tolist()]
        inputs, clock = padded(with_mistakes(parts, distortion.mistaken_share, generator))
        if noise := distortion.scene_noise:
            inputs += noise * torch.randn(len(inputs), 1, *inputs.shape[2:], generator=generator)
        summaries, memory = member.reader(inputs, clock, self.memory[chosen], generator)
        goes_on = self.continued[chosen + 1]
        self.memory[chosen[goes_on] + 1] = memory[goes_on].detach()

        rows = [self.rows[number] for number in chosen.tolist()]
        lanes = torch.repeat_interleave(torch.tensor([len(some) for some in rows]))
        kept = torch.randperm(len(lanes), generator=generator)[: self.questions.per_update]
        asked = self.questions[torch.cat(rows)[kept]]
        summaries = dropped(summaries[lanes[kept], asked.step % CHUNK_STEPS], DROPOUT, generator)
        return total_surprise(member.readout(summaries), asked.targets)


def train_member(
    reader: Reader,
    timelines: Sequence[Timeline],
    questions: Questions,
    held: Tensor,
    *,
    distortion: Distortion,
    updates: int,
    generator: torch.Generator,
) -> Member:
    """Trains the reader together with a readout of these questions."""
    chunks, check = Chunks(timelines, questions[~held], reader), questions[held]
    numbers = check.timeline.unique()
    numbers = numbers[:: sum(len(timelines[number]) for number in numbers.tolist()) // CHECKED_STEPS + 1].clone()
    check = check[torch.isin(check.timeline, numbers)]
    check = check[check.some(4 * check.per_update, generator)]
    checked, places = [timelines[number] for number in numbers.tolist()], torch.searchsorted(numbers, check.timeline)
    checked = with_mistakes(checked, distortion.mistaken_share, generator)

    def held_loss(member: Member) -> float:
        return calibrated_surprise(member.readout(member.reader.summaries(checked, places, check.step)), check.targets)

    member = Member(reader, blind_readout(chunks.questions, 2 * reader.lstm.hidden_size))
    check_every = min(max(20, len(chunks.asked) // chunks.batch), 50)
    best = train_until_best(
        member, lambda: chunks.loss(member, distortion, generator), held_loss, READER_RATE, check_every, updates
    )
    calibrate(best.readout, best.reader.summaries(checked, places, check.step), check.targets)
    best.held_loss = held_loss(best)
    return best


def train_readout(
    summaries: Tensor, questions: Questions, held: Tensor, *, updates: int, generator: torch.Generator
) -> Readout:
    """A readout of other questions, on the summaries (questions, width) of a reader that is already trained."""
    rest, rest_summaries = questions[~held], summaries[~held]
    rows = held.nonzero()[:, 0][questions[held].some(4 * questions.per_update, generator)]
    check, check_summaries = questions[rows], summaries[rows]
    readout, batch = blind_readout(rest, summaries.shape[1]), min(256, rest.per_update)

    def loss() -> Tensor:
        rows = rest.some(batch, generator)
        return total_surprise(readout(dropped(rest_summaries[rows], DROPOUT, generator)), rest[rows].targets)

    def held_loss(average: Readout) -> float:
        return calibrated_surprise(average(check_summaries), check.targets)

    best = train_until_best(readout, loss, held_loss, READOUT_RATE, min(max(10, len(rest) // batch), 50), updates)
    calibrate(best, check_summaries, check.targets)
    return best
