"""Supervised action recognition, as Ego4D's forecasting baseline pretrains: name the action in one clip."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mvp.backbone import Backbone
from mvp.colour import Share
from mvp.config import SettingsError
from mvp.objectives.base import Objective, Step, check_batch
from mvp.objectives.views import ViewOptions, clip_views
from mvp.requests import CLIP_FRAMES, Corpus, Sample
from mvp.sampling import padded_to_clips


class SupervisedOptions(ViewOptions):
    dropout: Share = 0.5


def labelled_starts(corpus: Corpus, clips: int) -> np.ndarray:
    """(actions, 5): video, earliest and latest first clip of a run of `clips`, verb, noun.

    The run lies inside its action, or covers an action that is shorter. It keeps to the stretch that holds the action's
    middle; an action without such a stretch is left out.
    """
    stretches = corpus.stretches[corpus.stretches[:, 2] >= clips].astype(np.int64)
    if not len(stretches) or not len(corpus.actions):
        return np.empty((0, 5), np.int64)
    stretches = stretches[np.lexsort((stretches[:, 1], stretches[:, 0]))]
    video, first, count, verb, noun = corpus.actions.astype(np.int64).T
    middle = first + count // 2
    rows = np.searchsorted((stretches[:, 0] << 32) + stretches[:, 1], (video << 32) + middle, side="right") - 1
    owner, begin, length = stretches[rows].T
    held = (owner == video) & (begin <= middle) & (middle < begin + length)
    earliest, latest = np.sort([first, first + count - clips], 0).clip(begin, begin + length - clips)
    return np.stack([video, earliest, latest, verb, noun], 1)[held]


def entropy(labels: np.ndarray) -> float:
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(-(shares * np.log(shares)).sum())


class Supervised(Objective):
    Options = SupervisedOptions
    aggregator = "mean"
    uses_labels = True
    options: SupervisedOptions

    def __init__(self, backbone: Backbone, options: SupervisedOptions, corpus: Corpus) -> None:
        super().__init__(backbone, options, corpus)
        self.actions = labelled_starts(corpus, padded_to_clips(self.frames) // CLIP_FRAMES)
        if not len(self.actions):
            raise SettingsError(
                f"Supervised pretraining needs labelled actions in at least {padded_to_clips(self.frames)} unbroken "
                "frames, and the training videos have none. Use a labelled dataset or another pretrain.method."
            )
        self.jitter = options.jitter()
        self.dropout = nn.Dropout(options.dropout)
        counts = zip(("verb", "noun"), corpus.class_counts, strict=True)
        self.heads = nn.ModuleDict({part: nn.Linear(backbone.width, classes) for part, classes in counts if classes})
        labels = dict(zip(("verb", "noun"), self.actions[:, 3:].T, strict=True))
        self.chance = sum(entropy(labels[part]) for part in self.heads)  # which the classes' frequencies alone reach

    def sample(self, rng: np.random.Generator, count: int) -> list[Sample]:
        check_batch(count, least=1, reason="it is empty")
        samples = []
        for video, earliest, latest, verb, noun in rng.choice(self.actions, count, count > len(self.actions)).tolist():
            start = CLIP_FRAMES * rng.integers(earliest, latest + 1, size=1)
            crop, colour = self.options.crop(rng, self.corpus, video), self.jitter.draw(rng, self.frames)
            labels = {"verb": np.array(verb), "noun": np.array(noun)}
            samples.append(Sample(clip_views(video, start, self.frames, crop, colour), labels))
        return samples

    def usable_videos(self) -> np.ndarray:
        return np.unique(self.actions[:, 0])

    def forward(self, clips: Tensor, targets: dict[str, Tensor]) -> Step:
        features = self.dropout(self.backbone.pool(self.backbone.encode(clips)))
        logits = {part: head(features).float() for part, head in self.heads.items()}
        loss = torch.stack([F.cross_entropy(logits[part], targets[part]) for part in logits]).sum()
        hits = {f"accuracy_{part}": (logits[part].argmax(1) == targets[part]).float().mean() for part in logits}
        return Step(loss, {"accuracy": torch.stack(list(hits.values())).mean(), **hits}).beside_chance(self.chance)
