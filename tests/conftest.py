import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it, and hand that down


@pytest.fixture(scope="session")
def real_data():
    """The folder of real public files, with `annotations/` and `video/` inside."""
    if not os.environ.get("MVP_TEST_DATA"):
        pytest.skip("MVP_TEST_DATA is not set")
    return Path(os.environ["MVP_TEST_DATA"]).resolve()
