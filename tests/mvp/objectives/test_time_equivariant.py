from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mvp.config import SettingsError
from mvp.objectives.time_equivariant import Order, offsets
from pipelines.loading.reader import ClipReader
from tests.mvp.objectives.cases import assert_same_loss_and_gradients, batch, build, corpus_of, draw, mean, nce
from tests.videos import make_shards, picture_number, write_video


def order_of(p, q):
    return 0 if max(p) < min(q) else 2 if max(q) < min(p) else 1


def assert_labels_describe(targets, p, q):
    """`p` and `q` are the source frames that the two clips show."""
    for frames, speed, backwards in zip((p, q), targets["speed"], targets["direction"], strict=True):
        assert set(np.diff(frames)) == {2**speed * (-1 if backwards else 1)}
    assert targets["order"] == order_of(p, q)


def test_loss_is_the_sum_of_five_plainly_written_terms():
    objective = build("time-equivariant", corpus_of([200] * 4))
    clips, targets = batch(objective, 6)
    targets["transformation"] = torch.tensor([0, 0, 1, 1, 0, 0])
    kind, video = targets["transformation"], targets["video"]
    assert len(set(video.tolist())) < 6
    f = {(b, v): objective.backbone.encoder(clips[b])[v].mean((0, 1, 2))[None] for b in range(6) for v in range(2)}
    pairs = [torch.cat([f[b, 0], f[b, 1]], 1) for b in range(6)]
    r = [objective.relation_head(pair)[0] for pair in pairs]
    z = {key: objective.instance_head(f[key])[0] for key in f}

    def cross_entropy(name, features, key):
        return -objective.classifiers[name](features)[0].softmax(0)[targets[name][key]].log()

    partner = [1, 0, 3, 2, 5, 4]
    terms = [
        [
            nce(r[b], r[partner[b]].detach(), [r[c].detach() for c in range(6) if kind[c] != kind[b]], 0.1)
            for b in range(6)
        ],
        [nce(z[b, v], z[b, 1 - v].detach(), [z[k].detach() for k in z if video[k[0]] != video[b]], 0.1) for b, v in z],
        [cross_entropy("speed", f[key], key) for key in f],
        [cross_entropy("direction", f[key], key) for key in f],
        [cross_entropy("order", pairs[b], b) for b in range(6)],
    ]
    assert_same_loss_and_gradients(objective, objective(clips, targets).loss, sum(map(mean, terms)))


@given(st.sampled_from(Order), st.integers(1, 12), st.integers(1, 12), st.integers(1, 30), st.integers(0, 5))
def test_offsets_are_all_those_that_fit(order, p, q, room, max_gap):
    expected = []
    for offset in range(-40, 41):
        first, second = range(p), range(offset, offset + q)
        span = max(*first, *second) - min(*first, *second) + 1
        if order_of(first, second) == order and span <= min(room, p + q + max_gap):
            expected.append(offset)
    assert list(offsets(order, (p, q), room, max_gap)) == expected


@given(st.lists(st.integers(4, 60), min_size=2, max_size=7), st.sampled_from([8, 16, 32]), st.integers(0, 1000))
def test_couples_are_different_videos_under_one_rightly_labelled_transformation(lengths, frames, seed):
    samples = draw(build("time-equivariant", corpus_of(lengths), frames=frames), 10, seed)
    relative = []
    for sample in samples:
        p, q = (view.frames for view in sample.views)
        assert_labels_describe(sample.targets, p, q)
        assert min(*p, *q) >= 0 and max(*p, *q) < 8 * lengths[sample.views[0].video]
        relative.append((np.append(p, q) - p[0]).tobytes())
    assert relative[0::2] == relative[1::2]
    assert all(samples[b].views[0].video != samples[b + 1].views[0].video for b in range(0, 10, 2))
    numbers = [int(sample.targets["transformation"]) for sample in samples]
    assert len(set(numbers)) == len(set(relative)) == len(set(zip(numbers, relative, strict=True)))


@pytest.fixture(scope="module")
def numbered_shards(tmp_path_factory):
    """Video v shows the number 1000 v + n in its picture n. Every second picture is stored."""
    folder = tmp_path_factory.mktemp("numbered")
    lengths = [70, 250, 640, 640]
    paths = [write_video(folder / f"{v}.mp4", length, 50, first_number=1000 * v) for v, length in enumerate(lengths)]
    return make_shards(folder / "workspace", paths, fps=25)


@pytest.mark.parametrize("frames", [16, 32])
def test_labels_describe_the_pixels_that_the_loader_delivers(numbered_shards, frames):
    reader = ClipReader(numbered_shards.index, list(numbered_shards.videos))
    corpus = corpus_of([video.clips for video in numbered_shards.videos.values()], may_flip=False)
    objective = build("time-equivariant", corpus, frames=frames, crop_area=(1, 1), crop_aspect=(4 / 3, 4 / 3))
    samples = draw(objective, 80)
    for sample in samples:
        shown = np.array([[picture_number(pixels) for pixels in reader.read(view, 16)] for view in sample.views])
        assert (shown // 1000 == sample.targets["video"]).all()
        assert_labels_describe(sample.targets, *(shown % 1000 / 2))
    for name, classes in (("speed", 4), ("direction", 2), ("order", 3)):
        assert len(np.unique([sample.targets[name] for sample in samples])) == classes


def test_classes_are_balanced_and_clips_are_augmented_apart():
    samples = draw(build("time-equivariant", frames=16, colour_probability=1), 1000)
    for name, classes in (("speed", 4), ("direction", 2), ("order", 3)):
        labels = np.ravel([sample.targets[name] for sample in samples])
        np.testing.assert_allclose(np.bincount(labels) / len(labels), [1 / classes] * classes, atol=0.06)
    colours = Counter(frame.tobytes() for sample in samples for view in sample.views for frame in view.colour)
    assert len(colours) == 2000 and set(colours.values()) == {16}


def test_videos_of_one_clips_length_can_only_overlap():
    for sample in draw(build("time-equivariant", corpus_of([2, 2]), frames=16), 8):
        assert sample.targets["order"] == Order.OVERLAP and not sample.targets["speed"].any()


def test_one_video_is_refused():
    with pytest.raises(SettingsError, match="different videos"):
        build("time-equivariant", corpus_of([200]))
