"""Expected errors, by the exit status that they lead to."""

import errno

from data_specs.errors import DataError
from mvp.config import SettingsError


class StageError(Exception):
    """A stage could not finish, and trying again unchanged would not help."""


BAD_INPUT = (DataError, SettingsError)


def is_out_of_space(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_transient(error: OSError) -> bool:
    """Faults of a shared file system or a network, which tend to pass."""
    passing = (errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.ENOLCK, errno.ENOMEM, errno.EMFILE)
    return error.errno in passing or isinstance(error, ConnectionError | TimeoutError)
