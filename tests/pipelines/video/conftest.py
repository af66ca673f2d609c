import pytest

from tests.pipelines.video import cases


@pytest.fixture(scope="session")
def suite(tmp_path_factory):
    """The conformance suite's files: healthy cases, colour patches and damaged files, each by name."""
    folder = tmp_path_factory.mktemp("suite")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SVT_LOG", "1")
        healthy = dict([*cases.timing_cases(folder), *cases.format_cases(folder), *cases.shape_cases(folder)])
    return healthy, dict(cases.colour_cases(folder)), dict(cases.damaged_cases(folder))
