import pytest

from tests.pipelines.video.cases import patches, tagged
from tests.videos import make_shards, write_video


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    """Frame k of "tiny" shows k, and of "large" 1000 + k. Both have 6 clips. Tests must not change them."""
    folder = tmp_path_factory.mktemp("loading")
    videos = [
        write_video(folder / "tiny.mp4", 48, 10),
        write_video(folder / "large.mp4", 48, 10, size=(160, 120), first_number=1000),
        write_video(folder / "601.mp4", 8, 10, size=(96, 32), picture=patches),
        write_video(folder / "709.mp4", 8, 10, size=(96, 32), picture=patches, prepare=tagged(colorspace=1)),
    ]
    return make_shards(folder / "workspace", videos)
