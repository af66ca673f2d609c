"""Training videos that go back and do part of their work again."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from mvp.heads import build_head
from mvp.heads.probing import fit_probe
from mvp.heads.sequence.repeats import with_repeats
from mvp.heads.sequence.steps import Pace, Timeline
from mvp.heads.sequence.training import Questions
from mvp.observations import Embeddings
from tests.mvp.tasks.datasets import ACTION_SEC, PROBE, catalog_of, evenly, segments_of, task_for

PACE = Pace(0.8, 20, 40)
ROUND = [(0, 0), (1, 1), (2, 2), (3, 3)]


@given(st.lists(st.integers(1, 40), min_size=2, max_size=12), st.integers(0, 1000))
def test_every_question_stays_with_its_picture_and_held_videos_stay_whole(lengths, seed):
    pictures = torch.arange(sum(lengths))
    timelines = [Timeline(own, PACE.clock(torch.arange(len(own)), 0.8)) for own in pictures.split(lengths)]
    video, step = torch.repeat_interleave(torch.tensor(lengths)), torch.cat([torch.arange(n) for n in lengths])
    questions = Questions(video, step, {"picture": pictures}, {})

    longer, asked, held = with_repeats(timelines, questions, video == 0, PACE, torch.Generator().manual_seed(seed))

    shown = [longer[number].inputs[at] for number, at in zip(asked.timeline.tolist(), asked.step.tolist(), strict=True)]
    assert torch.stack(shown).equal(asked.targets["picture"]) and len(asked) == sum(map(len, longer))
    assert asked.targets["picture"].unique().equal(pictures)
    assert asked[held].targets["picture"].equal(timelines[0].inputs) and longer[0] is timelines[0]
    assert all(each.clock.equal(PACE.clock(torch.arange(len(each)), 0.8)) for each in longer)


class Faint:
    """Shows the action so faintly that the time elapsed is the easier cue."""

    def __init__(self, labels):
        self.actions = labels.actions

    def embeddings(self, video):
        own, complete = self.actions.video == video, np.arange(1, 49) * 0.8
        shown = np.r_[self.actions.verb[own], 4][np.minimum((complete - 0.01) // ACTION_SEC, own.sum()).astype(int)]
        rows = np.eye(5)[shown] + 0.3 * np.random.default_rng(video).normal(size=(48, 5))
        return Embeddings(rows[:, None].astype(np.float32), complete)


def test_a_head_that_has_seen_only_two_rounds_mostly_follows_a_third_and_a_fourth():
    splits = {f"v{number:02}": "train" if number < 24 else "val" for number in range(30)}
    segments = []
    for name, split in splits.items():
        pairs = ROUND * (2 if split == "train" else 4)
        segments += segments_of(name, split, evenly(len(pairs)), pairs)
    videos = [{"video_id": name, "split": split} for name, split in splits.items()]
    task = task_for("boundary_free", catalog_of(videos, segments, []))
    head, seen = build_head("sequence", PROBE, {"width": 24, "members": 2, "updates": 150}), Faint(task.labels)
    examples = task.examples("val")
    later = examples[(examples.until_sec > 9 * ACTION_SEC) & (examples.until_sec <= 15 * ACTION_SEC)]
    later = later[later.targets["next"][:, 0] != 0]  # whether yet another round begins cannot be known

    logits = head.predict(fit_probe(task, head, seen, seed=0).state, later, seen).outputs("next")["next"]

    assert np.mean(logits.argmax(dim=-1).numpy() == later.targets["next"]) > 0.6  # about 0 without repeats
