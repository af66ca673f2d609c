"""Which encoder to build, and the input that it gets."""

from pydantic import Field

from mvp.config import Settings


class EncoderSettings(Settings):
    name: str = "mvit-b"
    weights: str | None = None  # a checkpoint file; for `hf`, a model name or folder
    frames: int = Field(8, ge=1, le=256)
    size: int | None = Field(None, ge=1, le=1024)  # side of the square input; None is the encoder's own
    width: int = Field(64, ge=1, le=4096)  # of `conv` alone; the others have their published widths
    frozen: bool = False  # never trained; its maps are averaged over space, which makes them small enough to cache
