"""The table of encoders. Imports torch only once one is built, so that commands start quickly."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from mvp.config import SettingsError
from mvp.encoders.settings import EncoderSettings

if TYPE_CHECKING:
    from mvp.encoders.base import Encoder


class Family(NamedTuple):
    location: str  # module:class
    size: int | None  # its own side of the input; None if the pretrained model says
    least_frames: int = 1
    least_size: int = 1
    frames_step: int = 1  # the input's length is a multiple of this
    size_step: int = 1


ENCODERS = {
    "mvit-b": Family("mvp.encoders.mvit:MViT", 224, frames_step=2, size_step=4),
    "r3d-18": Family("mvp.encoders.r3d:R3D", 128),
    "r2plus1d-18": Family("mvp.encoders.r2plus1d:R2Plus1D", 112),
    "s3d-g": Family("mvp.encoders.s3dg:S3DG", 128, least_frames=5, least_size=17),
    "conv": Family("mvp.encoders.conv:Conv", 32, least_size=4),
    "hf": Family("mvp.encoders.hf:Pretrained", None, frames_step=2),
}


def check_encoder(settings: EncoderSettings) -> None:
    """Refuses settings that cannot work, without building anything."""
    _check_shape(settings)
    if settings.name == "hf":
        from mvp.encoders.hf_config import check_model

        check_model(settings)
    elif settings.weights is not None and not Path(settings.weights).is_file():
        raise SettingsError(
            f"encoder.weights: there is no file {settings.weights}. "
            "Give the path of a checkpoint, or set encoder.name=hf for a model name or folder."
        )


def encoder_config(settings: EncoderSettings) -> dict[str, Any] | None:
    """Plain JSON with which `build_encoder` needs no model files. None where the settings say it all."""
    if settings.name != "hf":
        return None
    from mvp.encoders.hf_config import read_config

    return read_config(settings)


def build_encoder(
    settings: EncoderSettings, *, load_weights: bool = True, config: dict[str, Any] | None = None
) -> "Encoder":
    """Weights that are not loaded are drawn from torch's global generator."""
    if load_weights:
        check_encoder(settings)
    else:
        _check_shape(settings)
    family = ENCODERS[settings.name]
    encoder_class = resolve_name(family.location)
    if settings.name == "hf":
        encoder = encoder_class(settings, config or encoder_config(settings), load_weights)
    else:
        width = {"width": settings.width} if settings.name == "conv" else {}
        encoder = encoder_class(settings.frames, settings.size or family.size, **width)
        if load_weights and settings.weights is not None:
            from mvp.encoders.weights import load_checkpoint

            load_checkpoint(encoder, Path(settings.weights))
    return encoder.freeze() if settings.frozen else encoder


def _check_shape(settings: EncoderSettings) -> None:
    if settings.name not in ENCODERS:
        raise SettingsError(f"encoder.name={settings.name} is unknown. Choose from {', '.join(ENCODERS)}.")
    family = ENCODERS[settings.name]
    for key, value, least, step in (
        ("frames", settings.frames, family.least_frames, family.frames_step),
        ("size", settings.size, family.least_size, family.size_step),
    ):
        if value is not None and (value < least or value % step):
            fix = f"at least {least}" if value < least else f"a multiple of {step}"
            raise SettingsError(f"encoder.{key}={value} does not fit {settings.name}. Make it {fix}.")
