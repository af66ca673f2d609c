"""The error for a dataset that cannot be read."""


class DataError(Exception):
    """Bad input. The message names the file, the cause and the fix."""
