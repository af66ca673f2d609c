"""What the trainer and the loader rely on, for every method."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from mvp.config import SettingsError
from mvp.encoders import ENCODERS, build_encoder
from mvp.encoders.settings import EncoderSettings
from mvp.objectives import OBJECTIVES
from tests.mvp.objectives.cases import batch, build, corpus_of, draw, gradients

every_objective = pytest.mark.parametrize("name", OBJECTIVES)

FEW_CLIPS = {"observed": 2, "predictions": 2, "stride": 1, "clips": 2}
TINY_DINOV2 = {
    "model": {
        "model_type": "dinov2",
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "patch_size": 16,
        "image_size": 32,
    },
    "mean": [0.5] * 3,
    "std": [0.5] * 3,
    "size": 32,
    "centre_share": 1,
}


def assert_trains(objective):
    step = objective.train()(*batch(objective, 4))
    assert step.loss.dtype == torch.float32 and step.loss.isfinite()
    assert 0 <= step.metrics["accuracy"] <= 1
    assert all(value.ndim == 0 and not value.requires_grad for value in step.metrics.values())
    found = gradients(objective, step.loss)  # raises if a trainable weight is unused
    assert all(gradient.isfinite().all() for gradient in found.values())
    assert any(gradient.any() for name, gradient in found.items() if name.startswith("backbone.encoder"))
    objective.after_step(0.5)


@every_objective
@pytest.mark.parametrize(
    "family", [pytest.param(family, marks=() if family == "conv" else pytest.mark.acceptance) for family in ENCODERS]
)
def test_trains_every_encoder_family(name, family):
    config = TINY_DINOV2 if family == "hf" else None
    encoder = build_encoder(EncoderSettings(name=family, size=32, width=16), load_weights=False, config=config)
    options = {key: value for key, value in FEW_CLIPS.items() if key in OBJECTIVES[name].Options.model_fields}
    assert_trains(build(name, encoder=encoder, **options))


@every_objective
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_trains_under_bf16_autocast(name, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    objective = build(name).to(device)
    clips, targets = batch(objective, 4)
    clips, targets = clips.to(device), {key: value.to(device) for key, value in targets.items()}
    with torch.autocast(device, torch.bfloat16):
        loss = objective(clips, targets).loss
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(objective(clips, targets).loss.item(), rel=0.03)
    assert all(gradient.isfinite().all() for gradient in gradients(objective, loss).values())


@every_objective
def test_a_step_reads_no_value_on_the_host(name):
    """Tensors on the meta device hold no values, so whatever would wait for a GPU raises."""
    objective = build(name)
    clips, targets = batch(objective, 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.autograd.set_grad_enabled(torch.is_grad_enabled()))
        step = objective.to("meta").train()(clips.to("meta"), {key: value.to("meta") for key, value in targets.items()})
    step.loss.backward()
    assert step.loss.is_meta


@every_objective
def test_the_loss_reaches_every_trainable_weight(name):
    objective = build(name)
    found = gradients(objective, objective(*batch(objective, 4)).loss)
    assert [key for key, gradient in found.items() if not gradient.any()] == []


@every_objective
def test_the_state_dict_is_all_the_state(name):
    used, fresh = build(name).train(), build(name)
    clips, targets = batch(used, 4)
    used(clips, targets).loss.backward()
    torch.optim.SGD(used.parameters(), lr=0.1).step()
    used.after_step(0.1)
    fresh.load_state_dict(used.state_dict())
    assert used.eval()(clips, targets).loss == fresh(clips, targets).loss


def described(samples):
    views = [(v.video, v.frames.tolist(), v.crop, v.colour.tolist()) for sample in samples for v in sample.views]
    return views, [{key: value.tolist() for key, value in sample.targets.items()} for sample in samples]


@every_objective
def test_a_batch_is_a_function_of_the_generator_alone(name):
    objective = build(name)
    first, other = described(draw(objective, 8, seed=1)), described(draw(objective, 8, seed=2))
    assert described(draw(objective, 8, seed=1)) == first != other


@every_objective
@settings(max_examples=15)
@given(
    pieces=st.lists(st.tuples(st.integers(0, 3), st.integers(1, 5), st.integers(1, 70)), max_size=10),
    frames=st.sampled_from([4, 8, 16, 32]),
    seed=st.integers(0, 1000),
)
def test_samples_keep_within_one_stretch(name, pieces, frames, seed):
    ends, stretches = [0] * 4, []
    for video, gap, clips in [*pieces, (0, 1, 48), (2, 1, 48)]:
        stretches.append((video, ends[video] + gap, clips))
        ends[video] += gap + clips
    actions = np.array([(video, first - 1, clips + 2, 0, 0) for video, first, clips in stretches])
    sizes = np.array([(64, 48), (48, 64), (30, 30), (498, 280)])
    corpus = corpus_of(sizes=sizes, stretches=np.array(stretches), actions=actions, may_flip=False)

    samples = draw(build(name, corpus, frames=frames), 12, seed)

    assert len(samples) == 12 and len({len(sample.views) for sample in samples}) == 1
    for sample in samples:
        (video,) = {view.video for view in sample.views}
        clips = np.stack([view.frames for view in sample.views]) // 8
        assert clips.shape[1] == frames
        assert any(v == video and first <= clips.min() and clips.max() < first + n for v, first, n in stretches)
        for view in sample.views:
            assert len(set(view.frames)) == len(view.colour) == frames
            left, top, width, height, flip = view.crop
            assert not flip and 0 <= left <= sizes[video, 0] - width and 0 <= top <= sizes[video, 1] - height


@every_objective
def test_too_little_footage_is_refused(name):
    with pytest.raises(SettingsError, match="unbroken"):
        build(name, corpus_of([1, 1, 1]), frames=16)


@pytest.mark.parametrize(
    ("name", "count"), [("mvp", 0), ("mvp-centred", 6), ("cvrl", 1), ("time-equivariant", 2), ("time-equivariant", 5)]
)
def test_a_batch_size_that_cannot_work_is_refused(name, count):
    with pytest.raises(SettingsError, match=r"pretrain\.batch_size"):
        draw(build(name), count)


@every_objective
def test_colour_and_crop_are_options(name):
    off = {key: 0 for key in OBJECTIVES[name].Options.model_fields if key.endswith(("blur", "solarise", "grey"))}
    objective = build(name, colour_probability=0, crop_area=(1, 1), crop_aspect=(4 / 3, 4 / 3), **off)
    views = [view for sample in draw(objective, 4) for view in sample.views]
    assert {view.crop[:4] for view in views} == {(0, 0, 64, 48)}
    assert all(np.allclose(view.colour, views[0].colour) for view in views)


@pytest.mark.parametrize("bad", [{"crop_area": (0.9, 0.5)}, {"hue": 0.6}, {"offset": 0}, {"ofset": 1}])
def test_bad_options_are_refused(bad):
    with pytest.raises(ValidationError):
        OBJECTIVES["mvp"].Options(**bad)


def test_an_unknown_method_suggests_the_nearest():
    with pytest.raises(SettingsError, match="Did you mean mvp-centred"):
        OBJECTIVES["mvp-centered"]


def test_the_forecasting_methods_can_train_on_embeddings_and_the_others_say_why_not():
    reasons = {name: OBJECTIVES[name].why_not_on_embeddings() for name in OBJECTIVES}
    assert [name for name, reason in reasons.items() if reason is None] == ["mvp", "mvp-centred", "cpc", "dpc"]
    assert all("trains the encoder" in reason for reason in reasons.values() if reason)


def test_the_table_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import sys, mvp.objectives; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize(("name", "videos"), [*((name, 15) for name in OBJECTIVES), ("time-equivariant", 2)])
def test_the_loss_at_chance_is_that_of_a_model_whose_outputs_are_all_alike(name, videos):
    objective = build(name, corpus_of((200,) * videos))  # with 15, all classes are equally common
    for weight in objective.parameters():
        weight.data.zero_()
    step = objective(*batch(objective, 8))
    assert step.loss.item() == pytest.approx(step.metrics["loss_at_chance"].item(), rel=1e-4)


@every_objective
def test_the_usable_videos_are_those_that_samples_come_from(name):
    objective = build(name, corpus_of([1, 40, 1, 3, 40]), frames=16)
    drawn = {view.video for sample in draw(objective, 120) for view in sample.views}
    assert drawn == set(objective.usable_videos().tolist()) < set(range(5))
