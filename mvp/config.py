"""What all settings share. Free of torch, so that commands start quickly."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)


class SettingsError(Exception):
    """Settings that cannot work, with each other or with the data. The message gives the value and the fix."""
