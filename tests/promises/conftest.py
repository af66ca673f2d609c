from pathlib import Path

import pytest

from tests.promises.user import CODE, User

WHERE = """
import importlib, json, sys
importlib.import_module("pipelines.api")
ours = [m for name, m in sys.modules.items() if name.partition(".")[0] in ("data_specs", "mvp", "pipelines")]
lenders = [finder.__module__ for finder in sys.meta_path if "editable" in finder.__module__]
print(json.dumps([module.__file__ for module in ours] + lenders))
"""


@pytest.fixture(scope="session")
def new_user(tmp_path_factory):
    places = User(tmp_path_factory.mktemp("user")).python(WHERE)
    if foreign := [place for place in places if not Path(place).is_relative_to(CODE)]:
        raise RuntimeError(f"Code from outside {CODE} would be tested: {foreign}")
    return lambda: User(tmp_path_factory.mktemp("user"))


@pytest.fixture
def user(new_user):
    return new_user()
