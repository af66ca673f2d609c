import json
import shutil

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from mvp.augmentation import prepare
from mvp.config import SettingsError
from mvp.crops import evaluation_crop
from mvp.encoders import build_encoder, check_encoder, encoder_config
from mvp.encoders.hf_config import MODEL_TYPES
from mvp.encoders.settings import EncoderSettings
from tests.mvp.encoders.test_families import with_saved_bytes

TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8, "image_size": 32}
PARTICULAR = {
    "vjepa2": {"crop_size": 32, "pred_hidden_size": 24, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 2},
    "dinov2_with_registers": {"num_register_tokens": 3},
    "dinov3_vit": {"num_register_tokens": 3},
}
LEADING_TOKENS = {"dinov2": 1, "dinov2_with_registers": 4, "dinov3_vit": 4, "ijepa": 0, "vit": 1}
PREPROCESSING = {
    "size": {"shortest_edge": 40},
    "crop_size": {"height": 32, "width": 32},
    "do_center_crop": True,
    "image_mean": [0.1, 0.2, 0.3],
    "image_std": [0.4, 0.5, 0.6],
}


def tiny_model(folder, model_type):
    """Saves a random model, and returns it with the settings that name it."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        model_type, initializer_range=0.2, **TINY, **PARTICULAR.get(model_type, {})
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
    clips = torch.randn(2, 3, 4, 32, 32)
    frames = [direct(frame).last_hidden_state[:, LEADING_TOKENS[model_type] :] for frame in clips.unbind(2)]
    expected = torch.stack([frames[0] + frames[1], frames[2] + frames[3]], 1).view(2, 2, 4, 4, 32) / 2
    assert_close(build_encoder(settings).eval()(clips), expected)
    frozen = build_encoder(settings.model_copy(update={"frozen": True})).train()
    assert_close(frozen(clips), expected.mean((2, 3), keepdim=True))


@pytest.mark.parametrize("model_type", MODEL_TYPES)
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


@pytest.mark.parametrize("model_type", ["vjepa2", "dinov2", "vit"])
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
        check_encoder(tiny_model(tmp_path, "dinov2")[1].model_copy(update=change))


def real_encoder_and_frames(model_name, short_side):
    """The frames have the model's own short side, so that no scaling comes between the two preprocessings."""
    try:
        snapshot_download(model_name, allow_patterns=["*.json", "*.safetensors"])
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
