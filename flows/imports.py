"""Shortens the large imports with which a command starts."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    """Nothing that imports build is garbage, and looking for some would add a fifth to their time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # or Triton, which torch imports, prints what is still frozen as leaks
