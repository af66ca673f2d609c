"""Which dataset to read, and which part of it. Free of Arrow, so that commands start quickly."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

Kind = Literal["ego4d", "epic55", "epic100", "ucf101", "hmdb51", "kinetics400", "folder"]
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
Share = Annotated[float, Field(ge=0, le=1)]

ONLY_FOR = {
    "folds": ("ucf101", "hmdb51"),
    "labels": ("folder",),
    "val_share": ("folder",),
    "version": ("ego4d",),
    "source": ("ego4d",),
}


class DataSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: Kind = "folder"
    name: str | None = Field(None, min_length=1, coerce_numbers_to_str=True)
    root: Location | None = None
    annotations: Location | None = None  # when they are not under the root
    generated: bool = False  # the videos are synthetic, and scores say so

    limit: int | None = Field(None, ge=1)
    ids: tuple[str, ...] | Location | None = None  # a list, or a text file with one id per line
    folds: tuple[Annotated[int, Field(ge=1, le=3)], ...] = Field((1, 2, 3), min_length=1)

    crop: tuple[Share, Share, Share, Share] | None = None  # left, top, width, height
    flip: bool = True  # whether training may mirror the picture

    labels: Literal["auto", "none", "subfolders", "csv"] = "auto"
    val_share: float = Field(0.2, gt=0, lt=1)
    split_seed: int = 0  # also picks the videos under `limit`

    version: Literal["auto", "v1", "v2"] = "auto"
    source: Literal["auto", "video_540ss", "full_scale", "clips_540ss", "clips"] = "auto"

    @property
    def label(self) -> str:
        return self.name or self.kind

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        for key, kinds in ONLY_FOR.items():
            if self.kind not in kinds and getattr(self, key) != DataSettings.model_fields[key].default:
                raise ValueError(f"{key} applies to {' and '.join(kinds)}, not to {self.kind}. Leave it out")
        return self

    @field_validator("ids", mode="before")
    @classmethod
    def _list_or_file(cls, value: Any) -> Any:
        if value is None or isinstance(value, Path):
            return value
        if isinstance(value, str) and (value.lower().endswith(".txt") or _is_list_file(value)):
            return value
        ids = _listed(value)
        if not ids or not all(isinstance(one, str) for one in ids):
            raise ValueError(f"{value!r} is not a list of ids; give each as text, as in ['001']")
        return ids

    @field_validator("folds", "crop", mode="before")
    @classmethod
    def _comma_separated(cls, value: Any) -> Any:
        return None if value is None else _listed(value)

    @field_validator("folds")
    @classmethod
    def _each_once(cls, folds: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(folds)))

    @field_validator("crop")
    @classmethod
    def _inside_the_picture(cls, crop: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if crop is not None:
            left, top, width, height = crop
            if min(width, height) == 0 or max(left + width, top + height) > 1 + 1e-9:
                raise ValueError(f"{list(crop)} is not inside the picture; give left, top, width, height as fractions")
        return crop


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_list_file(value: str) -> bool:
    path = Path(value)
    return "," not in value and path.suffix.lower() in ("", ".csv", ".lst") and path.expanduser().is_file()
