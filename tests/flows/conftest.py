import pytest

from tests.flows.users import User


@pytest.fixture
def user(tmp_path):
    with User(tmp_path) as user:
        yield user
