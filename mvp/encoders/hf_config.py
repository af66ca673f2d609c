"""Reads what a Hugging Face model is and what input it wants, from its small JSON files alone."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mvp.config import SettingsError
from mvp.encoders.hf_families import FAMILIES, NEED_TIMM, VISION_PARTS, vision_part
from mvp.encoders.settings import EncoderSettings
from mvp.hub_client import hub_client

PREPROCESSOR_FILES = ("video_preprocessor_config.json", "preprocessor_config.json")
MODEL_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def check_weights(settings: EncoderSettings) -> None:
    folder = Path(_source(settings))
    if folder.is_dir() and not any(file.suffix in (".safetensors", ".bin") for file in folder.iterdir()):
        raise SettingsError(f"{folder} holds no weights. Download the model's .safetensors files into it.")


def read_config(settings: EncoderSettings) -> dict[str, Any]:
    source = _source(settings)
    model = vision_part(_read_first(source, ("config.json",)))
    if model.get("model_type") not in FAMILIES:
        types = sorted({*FAMILIES, *VISION_PARTS} - {"timm_wrapper", *(part for part, _ in VISION_PARTS.values())})
        raise SettingsError(
            f"{source} is a model of type {model.get('model_type')}. "
            f"Set encoder.weights to one of type {', '.join(types)}, or to one of timm's vit_pe models."
        )
    try:
        if "pretrained_cfg" in model:
            return {"model": model, **_timm_preprocessing(model["pretrained_cfg"])}
        return {"model": model, **_preprocessing(_read_first(source, PREPROCESSOR_FILES))}
    except KeyError as error:
        raise SettingsError(f"The preprocessor settings of {source} lack {error}. Add it to that file.") from error


def check_shape(settings: EncoderSettings, config: dict[str, Any]) -> None:
    """Refuses a shape of which the model would silently drop or misplace a part."""
    model = config["model"]
    family = FAMILIES[model["model_type"]]
    if model["model_type"] in NEED_TIMM and not find_spec("timm"):
        raise SettingsError("Perception Encoder models need timm. Run: pip install 'mvp-forecast[timm]'")
    for key, value, step, own in (
        ("size", settings.size or config["size"], family.patch(model), config["size"]),
        ("frames", settings.clip_frames, family.frames_step(model), family.own_frames(model)),
    ):
        fix = str(own) if key in family.fixed else f"a multiple of {step}"
        if value != own if key in family.fixed else value % step:
            raise SettingsError(f"encoder.{key}={value} does not fit {settings.weights}. Make it {fix}.")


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
    cropped = _side(processor.get("crop_size", resized)) if processor.get("do_center_crop") else resized
    return {
        "mean": processor["image_mean"] if processor.get("do_normalize", True) else [0.0] * 3,
        "std": processor["image_std"] if processor.get("do_normalize", True) else [1.0] * 3,
        "size": cropped,
        "centre_share": min(1.0, cropped / resized),
    }


def _timm_preprocessing(processor: dict[str, Any]) -> dict[str, Any]:
    shape = {"size": processor["input_size"][-1], "centre_share": min(1.0, processor.get("crop_pct", 1.0))}
    return {"mean": processor["mean"], "std": processor["std"], **shape}


def _side(size: int | dict[str, int]) -> int:
    return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]


def _read_first(source: str, names: tuple[str, ...]) -> dict[str, Any]:
    for path in _places(source, names):
        if path.is_file():
            try:
                return json.loads(path.read_bytes())
            except ValueError as error:
                raise SettingsError(f"{path} is not valid JSON. Download the model again.") from error
    raise SettingsError(
        f"Found no {' or '.join(names)} for encoder.weights={source}. Check the name, give a folder that holds the "
        "whole model, or run `mvp fetch` with these settings on a machine with a network and the same HF_HOME."
    )


def _places(source: str, names: tuple[str, ...]) -> Iterator[Path]:
    """The network is asked only when none of the files is on this machine."""
    if Path(source).is_dir():
        yield from (Path(source, name) for name in names)
        return

    from huggingface_hub.errors import EntryNotFoundError

    for local in (True, False):
        for name in names:
            with suppress(OSError, ValueError, EntryNotFoundError):
                yield Path(hub_client().hf_hub_download(source, name, local_files_only=local))
