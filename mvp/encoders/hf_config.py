"""Reads what a Hugging Face model is and what input it wants. Plain JSON, so neither torch nor transformers loads."""

import json
import re
from pathlib import Path
from typing import Any

from mvp.config import SettingsError
from mvp.encoders.settings import EncoderSettings

# Their last hidden state ends with one token per patch, in order. Others mask, shuffle or merge their tokens.
MODEL_TYPES = ("vjepa2", "dinov2", "dinov2_with_registers", "dinov3_vit", "ijepa", "vit")
PREPROCESSOR_FILES = ("video_preprocessor_config.json", "preprocessor_config.json")
MODEL_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def check_model(settings: EncoderSettings) -> None:
    """Reads a folder. A name is only checked for its form, so that this never waits for a network."""
    source = _source(settings)
    if Path(source).is_dir():
        read_config(settings)
        if not any(file.suffix in (".safetensors", ".bin") for file in Path(source).iterdir()):
            raise SettingsError(f"{source} holds no weights. Download the model's .safetensors files into it.")


def read_config(settings: EncoderSettings) -> dict[str, Any]:
    source = _source(settings)
    model = _read_first(source, ("config.json",))
    if model.get("model_type") not in MODEL_TYPES:
        raise SettingsError(
            f"{source} is a model of type {model.get('model_type')}. "
            f"Set encoder.weights to one of type {', '.join(MODEL_TYPES)}."
        )
    try:
        config = {"model": model, **_preprocessing(_read_first(source, PREPROCESSOR_FILES))}
    except KeyError as error:
        raise SettingsError(f"The preprocessor settings of {source} lack {error}. Add it to that file.") from error
    input_size(settings, config)
    return config


def input_size(settings: EncoderSettings, config: dict[str, Any]) -> int:
    """Refuses a shape of which the model would silently drop a part."""
    size = settings.size or config["size"]
    for key, value, step in (
        ("size", size, config["model"].get("patch_size", 1)),
        ("frames", settings.frames, config["model"].get("tubelet_size", 1)),
    ):
        if value % step:
            raise SettingsError(f"encoder.{key}={value} does not fit {settings.weights}. Make it a multiple of {step}.")
    return size


def _source(settings: EncoderSettings) -> str:
    source = settings.weights or ""
    if not source or not (Path(source).is_dir() or (MODEL_NAME.fullmatch(source) and not Path(source).exists())):
        raise SettingsError(
            f"encoder.weights={settings.weights} is neither a model name nor a folder. "
            "With encoder.name=hf, give one such as facebook/dinov2-small."
        )
    return source


def _preprocessing(processor: dict[str, Any]) -> dict[str, Any]:
    resized = _side(processor["size"])
    cropped = _side(processor["crop_size"]) if processor.get("do_center_crop") else resized
    return {
        "mean": processor["image_mean"] if processor.get("do_normalize", True) else [0.0] * 3,
        "std": processor["image_std"] if processor.get("do_normalize", True) else [1.0] * 3,
        "size": cropped,
        "centre_share": min(1.0, cropped / resized),
    }


def _side(size: int | dict[str, int]) -> int:
    return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]


def _read_first(source: str, names: tuple[str, ...]) -> dict[str, Any]:
    for name in names:
        path = Path(source, name) if Path(source).is_dir() else _download(source, name)
        if path is not None and path.is_file():
            try:
                return json.loads(path.read_bytes())
            except ValueError as error:
                raise SettingsError(f"{path} is not valid JSON. Download the model again.") from error
    raise SettingsError(
        f"Found no {' or '.join(names)} for encoder.weights={source}. "
        "Check the name and the network, or give a folder that holds the whole model."
    )


def _download(model_name: str, file_name: str) -> Path | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return Path(hf_hub_download(model_name, file_name))
    except (OSError, ValueError, EntryNotFoundError):
        return None
