"""The contract of every encoder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pydantic import ValidationError
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from mvp.components import Component, short_name
from mvp.config import SettingsError
from mvp.encoders.settings import EncoderSettings
from mvp.encoders.weights import load_checkpoint
from mvp.requests import CLIP_FRAMES

Config = dict[str, Any] | None  # what a pretrained model's own files say of its architecture


class Encoder(nn.Module, Component):
    """Turns clips into maps of region features. The fields of its `Options` arrive as keyword arguments."""

    # The inputs that it takes. Settings replace the first two.
    frames: int = CLIP_FRAMES
    size: int = 224
    least_frames: ClassVar[int] = 1
    least_size: ClassVar[int] = 1
    frames_step: ClassVar[int] = 1  # the input's length is a multiple of this
    size_step: ClassVar[int] = 1
    from_hub: ClassVar[bool] = False  # `weights` is a Hugging Face name or folder, which also gives the architecture

    width: int
    mean: tuple[float, float, float] = (0.45, 0.45, 0.45)
    std: tuple[float, float, float] = (0.225, 0.225, 0.225)
    centre_share: float = 224 / 256  # of the short side that an evaluation crop covers
    checkpoint_activations: bool = False  # recompute them in the backward pass, to save memory
    frozen: bool = False

    def __init__(self, frames: int | None = None, size: int | None = None) -> None:
        super().__init__()
        self.frames, self.size = frames or self.frames, size or self.size

    def forward(self, clips: Tensor) -> Tensor:
        maps = self.encode(clips)
        if maps.ndim != 5 or maps.shape[-1] != self.width:
            raise SettingsError(
                f"{type(self).__name__}.encode() returns the shape {tuple(maps.shape)}, and should return (clips, "
                f"time, height, width, {self.width}). Put the channels last. Time, height and width may each be 1."
            )
        return maps

    def encode(self, clips: Tensor) -> Tensor:
        """Normalised (clips, 3, frames, size, size) to (clips, time, height, width, channels).

        In evaluation mode, several threads may call it at once.
        """
        raise NotImplementedError

    @classmethod
    def build(cls, settings: EncoderSettings, config: Config, *, load_weights: bool) -> Self:
        encoder = cls(settings.clip_frames, settings.size or cls.size, **cls.read_options(settings))
        if not hasattr(encoder, "width"):
            raise SettingsError(f"{cls.__name__} must set self.width to the number of channels that it returns.")
        if load_weights and settings.weights is not None:
            load_checkpoint(encoder, encoder.adapt, Path(settings.weights))
        return encoder

    @classmethod
    def title(cls, settings: EncoderSettings) -> str:
        return short_name(settings.name) + (f" from {Path(settings.weights).name}" if settings.weights else "")

    @classmethod
    def read_config(cls, settings: EncoderSettings) -> Config:
        return None

    @classmethod
    def read_options(cls, settings: EncoderSettings) -> dict[str, Any]:
        try:
            return dict(cls.Options(**settings.options))
        except ValidationError as error:
            fault = error.errors()[0]
            known = ", ".join(cls.Options.model_fields) or "none"
            raise SettingsError(
                f"encoder.options.{'.'.join(map(str, fault['loc']))}: {fault['msg']}. "
                f"The options of {short_name(settings.name)}: {known}."
            ) from None

    @classmethod
    def own_frames(cls, settings: EncoderSettings, config: Config) -> int:
        """The length of an input where `encoder.frames` is not set."""
        return cls.frames

    @classmethod
    def check_shape(cls, settings: EncoderSettings, config: Config) -> None:
        for key, value, least, step in (
            ("frames", settings.frames, cls.least_frames, cls.frames_step),
            ("size", settings.size, cls.least_size, cls.size_step),
        ):
            if value is not None and (value < least or value % step):
                fix = f"at least {least}" if value < least else f"a multiple of {step}"
                raise SettingsError(f"encoder.{key}={value} does not fit {short_name(settings.name)}. Make it {fix}.")

    @classmethod
    def check_weights(cls, settings: EncoderSettings) -> None:
        if settings.weights is not None and not Path(settings.weights).is_file():
            raise SettingsError(
                f"encoder.weights: there is no file {settings.weights}. "
                "Give the path of a checkpoint, or set encoder.name=hf for a model name or folder."
            )

    def freeze(self) -> Self:
        """From now on it has no gradients and stays in evaluation mode."""
        self.frozen = True
        return self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def adapt(self, published: dict[str, Tensor]) -> dict[str, Tensor]:
        """Renames and resizes a checkpoint's tensors to those of this encoder's `state_dict`."""
        return published

    def run_stage(self, stage: Callable[..., Any], *inputs: Any) -> Any:
        """Calls one piece of the network; with `checkpoint_activations`, only its inputs are kept.

        A piece with BatchNorm in it must be a Module, so that its statistics can be found.
        """
        if not (self.checkpoint_activations and torch.is_grad_enabled()):
            return stage(*inputs)
        modules = stage.modules() if isinstance(stage, nn.Module) else ()
        norms = [module for module in modules if isinstance(module, _BatchNorm)]
        if not norms:  # torch.compile cannot trace the context below
            return checkpoint(stage, *inputs, use_reentrant=False)
        return checkpoint(
            stage, *inputs, use_reentrant=False, context_fn=lambda: (nullcontext(), _statistics_held(norms))
        )


@contextmanager
def _statistics_held(norms: list[_BatchNorm]) -> Iterator[None]:
    """A recomputed batch must not count a second time in the running statistics."""
    kept = [(norm, norm.momentum, norm.num_batches_tracked) for norm in norms]
    for norm, _, batches in kept:
        norm.momentum, norm.num_batches_tracked = 0.0, None if batches is None else batches.clone()
    try:
        yield
    finally:
        for norm, momentum, batches in kept:
            norm.momentum, norm.num_batches_tracked = momentum, batches
