import copy
import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from mvp.augmentation import prepare
from mvp.config import SettingsError
from mvp.crops import evaluation_crop
from mvp.encoders import build_encoder, check_encoder, encoder_config
from mvp.encoders.settings import EncoderSettings
from mvp.hub_client import hub_client
from pipelines.api import fetch
from pipelines.config.invocation import Invocation
from pipelines.models.hub import local_model
from pipelines.models.text import embed_texts
from tests.mvp.encoders.test_families import with_saved_bytes

TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8, "image_size": 32}
TEXT = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT |= {"vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
TOWERS = {"vision_config": TINY | {"intermediate_size": 48}, "text_config": TEXT}
TINY_PE = {"img_size": 32, "embed_dim": 32, "depth": 2, "num_heads": 2, "attn_pool_num_heads": 2}
PE_IMAGES = {"architecture": "vit_pe_core_tiny_patch16_384", "model_args": TINY_PE, "num_classes": 16}
PE_VIDEO = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
PE_VIDEO |= {"head_dim": 16, "vision_config": PE_IMAGES}
CONFIGS = {
    "vjepa2": TINY
    | {"crop_size": 32, "pred_hidden_size": 24, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 2},
    "dinov2": TINY,
    "dinov2_with_registers": TINY | {"num_register_tokens": 3},
    "dinov3_vit": TINY | {"num_register_tokens": 3},
    "ijepa": TINY,
    "vit": TINY,
    "clip": TOWERS,
    "siglip": TOWERS,
    "videomae": TINY | {"num_frames": 4, "intermediate_size": 48},
    "timesformer": TINY | {"num_frames": 4, "intermediate_size": 48},
    "pe_video": {"video_config": PE_VIDEO, "text_config": TEXT | {"cls_token_id": 3, "sep_token_id": 4}},
}
LEADING_TOKENS = {
    "dinov2": 1,
    "dinov2_with_registers": 4,
    "dinov3_vit": 4,
    "ijepa": 0,
    "vit": 1,
    "clip": 1,
    "siglip": 0,
}
PREPROCESSING = {
    "size": {"shortest_edge": 40},
    "crop_size": {"height": 32, "width": 32},
    "do_center_crop": True,
    "image_mean": [0.1, 0.2, 0.3],
    "image_std": [0.4, 0.5, 0.6],
}


def tiny_model(folder, model_type, **changes):
    """Saves a random model, and returns it with the settings that name it."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        model_type, initializer_range=0.2, **copy.deepcopy(CONFIGS[model_type]) | changes
    )
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    name = "video_preprocessor_config.json" if model_type == "vjepa2" else "preprocessor_config.json"
    (folder / name).write_text(json.dumps(PREPROCESSING))
    return model, EncoderSettings(name="hf", weights=str(folder), frames=4)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("size", [None, 48])
def test_vjepa2_features_equal_those_of_transformers(tmp_path, size):
    _, settings = tiny_model(tmp_path, "vjepa2")
    encoder = build_encoder(settings.model_copy(update={"size": size})).eval()
    direct = transformers.AutoModel.from_pretrained(tmp_path, crop_size=size or 32)
    clips = torch.randn(2, 3, 4, size or 32, size or 32)
    side = (size or 32) // 8
    assert_close(encoder(clips), direct.get_vision_features(clips.transpose(1, 2)).view(2, 2, side, side, 32))


@pytest.mark.parametrize("model_type", LEADING_TOKENS)
def test_an_image_model_gives_its_patch_tokens_averaged_over_pairs_of_frames(tmp_path, model_type):
    direct, settings = tiny_model(tmp_path, model_type)
    direct, clips = getattr(direct, "vision_model", direct), torch.randn(2, 3, 4, 32, 32)
    frames = [direct(frame).last_hidden_state[:, LEADING_TOKENS[model_type] :] for frame in clips.unbind(2)]
    expected = torch.stack([frames[0] + frames[1], frames[2] + frames[3]], 1).view(2, 2, 4, 4, 32) / 2
    assert_close(build_encoder(settings).eval()(clips), expected)
    frozen = build_encoder(settings.model_copy(update={"frozen": True, "frames": None})).train()
    assert frozen.frames == 1
    assert_close(frozen(clips[:, :, 3:]), frames[3].view(2, 1, 4, 4, 32))


def test_only_a_frozen_image_model_sees_one_frame_by_default(tmp_path):
    image, video = (tiny_model(tmp_path / name, name)[1] for name in ("dinov2", "vjepa2"))
    cases = [(image, True, None), (image, False, None), (image, True, 8), (video, True, None)]
    checked = [check_encoder(s.model_copy(update={"frozen": frozen, "frames": count})) for s, frozen, count in cases]
    assert [settings.frames for settings in checked] == [1, 8, 8, 8]


@pytest.mark.parametrize("frames", [4, 2])
def test_videomae_features_equal_those_of_transformers(tmp_path, frames):
    _, settings = tiny_model(tmp_path, "videomae")
    direct = transformers.VideoMAEForVideoClassification.from_pretrained(tmp_path, num_frames=frames)
    direct.save_pretrained(tmp_path)  # with a classifier, as most are published
    edit_json(tmp_path / "config.json", num_frames=4)
    clips = torch.randn(2, 3, frames, 32, 32)
    encoder = build_encoder(settings.model_copy(update={"frames": frames})).eval()
    assert_close(encoder(clips), direct.videomae(clips.transpose(1, 2)).last_hidden_state.view(2, -1, 4, 4, 32))


@pytest.mark.parametrize("attention", ["divided_space_time", "joint_space_time", "space_only"])
def test_timesformer_tokens_are_those_of_transformers_each_at_its_frame_and_patch(tmp_path, attention):
    direct, settings = tiny_model(tmp_path, "timesformer", attention_type=attention)
    encoder, clips = build_encoder(settings).eval(), torch.randn(2, 3, 4, 32, 32)
    tokens, maps = direct(clips.transpose(1, 2)).last_hidden_state[:, 1:].reshape(2, 64, 32), encoder(clips)
    assert_close(maps.flatten(1, 3).sort(1).values, tokens.sort(1).values)
    clips[:, :, 1, 16:24, 24:] *= -5
    assert (encoder(clips) - maps).norm(dim=-1).sum(0).argmax() == (1 * 4 + 2) * 4 + 3
    with pytest.raises(SettingsError, match=r"frames=8.*Make it 4"):
        check_encoder(settings.model_copy(update={"frames": 8}))


def test_perception_encoder_video_features_equal_those_of_transformers(tmp_path):
    pytest.importorskip("timm")
    direct, settings = tiny_model(tmp_path, "pe_video")
    clips = torch.randn(2, 3, 4, 32, 32)
    expected = direct.video_encoder(clips.transpose(1, 2).contiguous()).last_hidden_state
    assert_close(build_encoder(settings).eval()(clips), expected.view(2, 4, 1, 1, 32))


def test_perception_encoder_image_features_equal_those_of_transformers(tmp_path):
    timm = pytest.importorskip("timm")
    model = timm.create_model(PE_IMAGES["architecture"], **TINY_PE)
    model.pretrained_cfg |= {"input_size": (3, 32, 32)}
    timm.models._hub.save_for_hf(model, tmp_path, model_args=TINY_PE, safe_serialization=True)
    encoder = build_encoder(EncoderSettings(name="hf", weights=str(tmp_path), frozen=True))
    clips = torch.randn(2, 3, 1, 32, 32)
    expected = transformers.AutoModel.from_pretrained(tmp_path)(clips[:, :, 0]).last_hidden_state[:, 1:]
    assert_close(encoder(clips), expected.view(2, 1, 2, 2, 32))


def test_no_kernel_is_fetched_from_the_hub_when_a_model_changes_mode_or_names_one(tmp_path, monkeypatch):
    fetched = []
    monkeypatch.setattr(transformers.modeling_utils, "kernelize", lambda *_, **__: fetched.append(1), raising=False)
    _, settings = tiny_model(tmp_path, "dinov3_vit")
    transformers.AutoModel.from_pretrained(tmp_path)
    if not fetched:
        pytest.skip("this version of transformers swaps in no kernels by default")
    fetched.clear()
    edit_json(tmp_path / "config.json", attn_implementation="absent/kernel")
    for encoder in (build_encoder(settings), build_encoder(settings, load_weights=False)):
        assert encoder.train().eval().model.config._attn_implementation == "sdpa"
    embed_texts(local_model("sentence-transformers/all-MiniLM-L6-v2", "mvp fetch demo"), ["C sews"], "cpu")
    assert not fetched


def test_a_model_of_another_type_is_refused_before_its_weights_are_asked_for(tmp_path, monkeypatch):
    asked = []
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "swin"}))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, name, **__: asked.append(name) or tmp_path / name)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: asked.append("weights"))
    with pytest.raises(SettingsError, match=r"of type swin.*videomae"):
        fetch(Invocation("folder", ("encoder.weights=some/swin",), tmp_path))
    assert asked == ["config.json"]


@pytest.mark.parametrize("model_type", ["vjepa2", *LEADING_TOKENS])
def test_every_trainable_weight_gets_the_same_gradient_with_checkpointing_at_another_size(tmp_path, model_type):
    settings = tiny_model(tmp_path, model_type)[1].model_copy(update={"size": 16})
    clips, gradients, kept = torch.randn(2, 3, 4, 16, 16), [], []
    for checkpointed in (False, True):
        encoder = build_encoder(settings)
        encoder.checkpoint_activations = checkpointed
        torch.manual_seed(0)
        trainable = [parameter for parameter in encoder.parameters() if parameter.requires_grad]
        maps, size = with_saved_bytes(encoder, clips)
        gradients.append(torch.autograd.grad(maps, trainable, torch.randn(2, 2, 2, 2, 32)))
        kept.append(size)
    assert kept[1] < kept[0] / 2
    assert_close(*gradients)


@pytest.mark.parametrize("model_type", ["vjepa2", "dinov2", "vit", "siglip"])
def test_the_config_rebuilds_a_seeded_encoder_without_the_models_files(tmp_path, model_type):
    _, settings = tiny_model(tmp_path / "model", model_type)
    loaded, config = build_encoder(settings).eval(), json.loads(json.dumps(encoder_config(settings)))
    shutil.rmtree(tmp_path / "model")
    clips, untrained = torch.randn(1, 3, 4, 32, 32), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        rebuilt = build_encoder(settings, load_weights=False, config=config).eval()
        untrained.append(rebuilt(clips))
    assert torch.equal(untrained[0], untrained[1])
    assert not torch.allclose(untrained[0], untrained[2])
    assert (rebuilt.mean, rebuilt.std, rebuilt.size, rebuilt.centre_share) == (
        (0.1, 0.2, 0.3),
        (0.4, 0.5, 0.6),
        32,
        0.8,
    )
    rebuilt.load_state_dict(loaded.state_dict())
    assert_close(rebuilt(clips), loaded(clips))


def test_a_models_own_code_is_never_run(tmp_path):
    _, settings = tiny_model(tmp_path, "dinov2")
    (tmp_path / "own.py").write_text("raise SystemExit('ran')")
    edit_json(tmp_path / "config.json", auto_map={"AutoModel": "own.Model", "AutoConfig": "own.Config"})
    assert type(build_encoder(settings).model) is transformers.Dinov2Model
    edit_json(tmp_path / "config.json", model_type="own")
    with pytest.raises(SettingsError, match=r"of type own.*dinov2"):
        check_encoder(settings)


def test_incomplete_weights_are_refused_instead_of_filled_at_random(tmp_path):
    _, settings = tiny_model(tmp_path, "dinov2")
    path = tmp_path / "model.safetensors"
    save_file({name: tensor.clone() for name, tensor in load_file(path).items() if name != "layernorm.weight"}, path)
    with pytest.raises(SettingsError, match=r"lack layernorm\.weight"):
        build_encoder(settings)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(SettingsError, match="damaged"):
        build_encoder(settings)
    path.unlink()
    with pytest.raises(SettingsError, match="no weights"):
        check_encoder(settings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": 36}, "size=36.*multiple of 8"),
        ({"frames": 3}, "frames=3.*multiple of 2"),
        ({"weights": None}, "neither a model name nor a folder"),
        ({"weights": "/absent/model"}, "neither a model name nor a folder"),
    ],
)
def test_impossible_settings_are_refused(tmp_path, change, message):
    with pytest.raises(SettingsError, match=message):
        check_encoder(tiny_model(tmp_path, "vjepa2")[1].model_copy(update=change))


def real_encoder_and_frames(model_name, short_side):
    """The frames have the model's own short side, so that no scaling comes between the two preprocessings."""
    try:
        hub_client().snapshot_download(model_name, allow_patterns=["*.json", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"{model_name} cannot be downloaded: {error}")
    encoder = build_encoder(EncoderSettings(name="hf", weights=model_name)).eval()
    torch.manual_seed(0)
    frames = torch.randint(256, (8, short_side, 400, 3), dtype=torch.uint8)
    left, top, width, height, _ = evaluation_crop((400, short_side), 0, encoder.centre_share)
    clips = prepare(frames[None, :, top : top + height, left : left + width], None, encoder.mean, encoder.std)
    return encoder(clips), frames.permute(0, 3, 1, 2)


@pytest.mark.acceptance
@torch.no_grad()
def test_real_vjepa2_features_equal_those_of_transformers_with_its_own_processor():
    name = "facebook/vjepa2-vitl-fpc64-256"
    maps, frames = real_encoder_and_frames(name, 292)
    inputs = transformers.AutoVideoProcessor.from_pretrained(name)(frames, return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(name).get_vision_features(**inputs)
    assert_close(maps, expected.view(1, 4, 16, 16, 1024), atol=1e-2, rtol=1e-3)


@pytest.mark.acceptance
@torch.no_grad()
def test_real_dinov2_features_equal_those_of_transformers_with_its_own_processor():
    name = "facebook/dinov2-small"
    maps, frames = real_encoder_and_frames(name, 256)
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(list(frames), return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(name)(**inputs).last_hidden_state[:, 1:]
    assert_close(maps, expected.reshape(1, 4, 2, 16, 16, 384).mean(2), atol=1e-3, rtol=1e-3)


def test_loading_prints_nothing(tmp_path, capfd):
    _, settings = tiny_model(tmp_path, "vit")  # whose pooler is not used
    transformers.logging.enable_progress_bar()
    capfd.readouterr()
    build_encoder(settings)
    assert capfd.readouterr().err == ""
