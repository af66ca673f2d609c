import numpy as np
import pytest

from mvp.config import SettingsError
from tests.mvp.objectives.cases import assert_same_loss_and_gradients, batch, build, corpus_of, draw, first_clips, mean


def test_loss_is_the_verbs_cross_entropy_plus_the_nouns():
    objective = build("supervised")
    clips, targets = batch(objective, 6)
    features = objective.backbone.encoder(clips[:, 0]).mean((1, 2, 3))
    reference = mean(
        -sum(objective.heads[part](features[b]).softmax(0)[targets[part][b]].log() for part in ("verb", "noun"))
        for b in range(6)
    )
    assert_same_loss_and_gradients(objective, objective(clips, targets).loss, reference)


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (8, {0: {2, 3, 4}, 1: {7, 8, 9}, 3: {15}, 4: {20}}),
        (16, {0: {2, 3}, 1: {7, 8}, 3: {15}, 4: {19, 20}}),
    ],
)
def test_clips_show_their_action_and_avoid_redactions(frames, expected):
    stretches = np.array([(1, 15, 10), (1, 0, 10)])
    # Verb 1 runs into the redaction, 2 lies within it, and 5 is in a video with no footage.
    spans = [(1, 2, 3), (1, 7, 4), (1, 11, 3), (1, 15, 1), (1, 20, 1), (0, 0, 5)]
    actions = np.array([(*span, verb, verb + 1) for verb, span in enumerate(spans)])
    corpus = corpus_of(stretches=stretches, actions=actions, class_counts=(6, 7))
    seen = {}
    for sample in draw(build("supervised", corpus, frames=frames), 200):
        assert sample.targets["noun"] == sample.targets["verb"] + 1
        seen.setdefault(int(sample.targets["verb"]), set()).update(first_clips(sample))
    assert seen == expected


def test_class_folders_have_no_noun_head():
    objective = build("supervised", corpus_of(actions=np.array([(0, 0, 9, 2, -1)]), class_counts=(3, 0)))
    step = objective(*batch(objective, 2))
    assert list(objective.heads) == ["verb"] and step.metrics["accuracy"] == step.metrics["accuracy_verb"]


def test_a_corpus_without_labels_is_refused():
    with pytest.raises(SettingsError, match="labelled"):
        build("supervised", corpus_of(actions=np.empty((0, 5), int), class_counts=(0, 0)))


def test_knowing_how_often_each_class_occurs_counts_as_chance():
    actions = np.array([(video, 0, 200, video // 3, 0) for video in range(4)])  # verbs 3 to 1, and one noun
    objective = build("supervised", corpus_of((200,) * 4, actions=actions))
    chance = objective(*batch(objective, 4)).metrics["loss_at_chance"].item()
    assert chance == pytest.approx(-0.75 * np.log(0.75) - 0.25 * np.log(0.25))
