"""Shorthands for the readers' tests."""

from data_specs import schemas
from data_specs.readers import read_catalog
from data_specs.settings import DataSettings


def read(kind, root=None, fold=None, **settings):
    """The catalog, checked against what every reader promises. Without a root, videos are not needed."""
    catalog = read_catalog(DataSettings(kind=kind, root=root, **settings), fold, need_videos=root is not None)
    assert catalog.videos.schema == schemas.VIDEOS
    assert catalog.segments.schema == schemas.SEGMENTS
    assert catalog.summaries.schema == schemas.SUMMARIES
    assert catalog.classes.schema == schemas.CLASSES
    ids = catalog.videos["video_id"].to_pylist()
    assert len(ids) == len(set(ids))
    assert {*catalog.segments["video_id"].to_pylist(), *catalog.summaries["video_id"].to_pylist()} <= set(ids)
    order = rows(catalog.segments, "sequence_id", "action_index")
    assert order == sorted(order)
    return catalog


def rows(table, *columns):
    return list(zip(*(table[name].to_pylist() for name in columns), strict=True))


def by_video(catalog, column):
    return dict(rows(catalog.videos, "video_id", column))


def in_split(catalog, split):
    return {video_id for video_id, own in by_video(catalog, "split").items() if own == split}


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
