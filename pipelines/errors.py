"""Expected errors, by the exit status that they lead to."""

from data_specs.errors import DataError
from mvp.config import SettingsError


class StageError(Exception):
    """A stage could not finish, and trying again unchanged would not help."""


BAD_INPUT = (DataError, SettingsError)
