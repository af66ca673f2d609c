"""Pretrained video and image transformers, through Hugging Face transformers. No remote code is run."""

import pickle
from typing import Any

from safetensors import SafetensorError
from torch import Tensor
from transformers import CONFIG_MAPPING, AutoModel, logging

from mvp.config import SettingsError
from mvp.encoders.base import Encoder
from mvp.encoders.hf_config import input_size
from mvp.encoders.kernels import speed_up_linear_layers
from mvp.encoders.settings import EncoderSettings

FIXED_POSITION_TYPES = ("vit", "ijepa")  # these resize their position table only when asked to


class Pretrained(Encoder):
    """The patch tokens of the last layer. An image model sees every frame, and its maps are averaged in pairs."""

    layers_checkpointed = False

    def __init__(self, settings: EncoderSettings, config: dict[str, Any], load_weights: bool) -> None:
        super().__init__()
        self.frames, self.size = settings.frames, input_size(settings, config)
        self.mean, self.std, self.centre_share = tuple(config["mean"]), tuple(config["std"]), config["centre_share"]
        self.model_type = config["model"]["model_type"]
        architecture = CONFIG_MAPPING[self.model_type].from_dict(dict(config["model"]))
        self.width, self.side = architecture.hidden_size, self.size // architecture.patch_size
        if self.model_type == "vjepa2":
            architecture.crop_size = self.size  # from which it works out each token's row and column
        options = {"config": architecture, "trust_remote_code": False}
        if self.model_type in FIXED_POSITION_TYPES:
            options["add_pooling_layer"] = False
        model = _loaded(settings.weights, options) if load_weights else AutoModel.from_config(**options)
        if self.model_type == "vjepa2":
            del model.predictor
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(not name.endswith("mask_token"))  # nothing is masked, so it has no gradient
        speed_up_linear_layers(model)
        self.model = model.float().train()

    def encode(self, clips: Tensor) -> Tensor:
        if self.checkpoint_activations and not self.layers_checkpointed:
            enable = getattr(self.model, "activation_checkpointing_enable", None)  # its name from transformers 6 on
            (enable or self.model.gradient_checkpointing_enable)({"use_reentrant": False})
            self.layers_checkpointed = True
        videos = clips.transpose(1, 2)
        if self.model_type == "vjepa2":
            return self.model(videos, skip_predictor=True).last_hidden_state.unflatten(1, (-1, self.side, self.side))
        options = {"interpolate_pos_encoding": True} if self.model_type in FIXED_POSITION_TYPES else {}
        patches = self.model(videos.flatten(0, 1), **options).last_hidden_state[:, -(self.side**2) :]
        return patches.reshape(len(clips), -1, 2, self.side, self.side, self.width).mean(2)


def _loaded(source: str | None, options: dict[str, Any]) -> Any:
    logging.set_verbosity_error()  # its table of unused tensors, such as a classifier's; missing ones are refused below
    logging.disable_progress_bar()
    try:
        model, loading = AutoModel.from_pretrained(source, weights_only=True, output_loading_info=True, **options)
    except (OSError, RuntimeError, pickle.UnpicklingError, SafetensorError) as error:
        raise SettingsError(
            f"The weights of {source} are missing, damaged or do not fit its config.json. Download the model again."
        ) from error
    if missing := sorted(name for name in loading["missing_keys"] if not name.startswith("predictor.")):
        raise SettingsError(f"The weights of {source} lack {missing[0]}. Download the model again.")
    return model
