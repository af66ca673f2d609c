"""Which encoder to build, and the input that it gets."""

from pydantic import PositiveInt

from mvp.config import Settings


class EncoderSettings(Settings):
    name: str = "mvit-b"
    weights: str | None = None  # a checkpoint file; for `hf`, a model name or folder
    frames: PositiveInt = 8
    size: PositiveInt = 224  # side of the square input
    width: PositiveInt = 64  # of `conv` alone; the others have their published widths
    frozen: bool = False  # never trained; its maps are averaged over space, which makes them small enough to cache
