"""The video that each name in a label file means."""

import posixpath
import re
from collections import defaultdict
from pathlib import Path

from data_specs.disk import without_suffix
from data_specs.readers.labels.rows import Row, folded
from data_specs.reading import Video, some

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio's
DRIVE = re.compile(r"^[A-Za-z]:(?=/)")


class Index:
    def __init__(self, root: Path | None, files: dict[str, Video]) -> None:
        self.root = root
        self.exact: dict[str, list[Video]] = defaultdict(list)
        self.endings: dict[str, list[Video]] = defaultdict(list)
        self.rewritten: dict[str, list[Video]] = defaultdict(list)
        self.earlier: dict[str, list[Video]] = defaultdict(list)  # a moved file's id is where it first lay
        for below, video in files.items():
            for form in {below, without_suffix(below)}:
                self.exact[form].append(video)
                for ending in _endings(form):
                    self.endings[ending].append(video)
                if (name := _endings(form)[-1]).isdecimal() and (number := str(int(name))) != name:
                    self.endings[number].append(video)  # a spreadsheet turns 007 into 7
            self.rewritten[_as_tools_rewrite(below)].append(video)
            for ending in _endings(video.video_id) if not below.startswith(video.video_id) else ():
                self.earlier[ending].append(video)

    def below_root(self, row: Row) -> str:
        """The name as a path below the root where it is one, counting also from the label file's folder."""
        name = posixpath.normpath(DRIVE.sub("", row.video.replace("\\", "/")))
        beside = Path(posixpath.normpath(row.file.parent / name))
        if self.root and beside.is_relative_to(self.root) and not self._exactly(name):
            inside = beside.relative_to(self.root).as_posix()
            if self._exactly(inside) or name.startswith("../"):
                return inside
        return name

    def find(self, name: str) -> list[Video]:
        """By the whole path if possible, otherwise by how a file's path ends."""
        forms = (name, without_suffix(name))
        found = (self.exact.get(form) or self.endings.get(folded(form)) for form in forms)
        return next(filter(None, found), None) or self.earlier.get(folded(forms[1]), [])

    def find_foreign(self, name: str) -> tuple[int, list[Video]]:
        """For a path of another computer: the files that share its longest ending, and the parts in that ending."""
        for ending in _endings(name):
            if found := self.find(ending):
                return ending.count("/") + 1, found
        plain = _as_tools_rewrite(name)
        return 0, self.rewritten.get(plain) or self.rewritten.get(UPLOAD_PREFIX.sub("", plain), [])

    def _exactly(self, name: str) -> bool:
        return name in self.exact or without_suffix(name) in self.exact


def match_videos(root: Path | None, files: dict[str, Video], rows: list[Row]) -> dict[tuple[Path, str], Video]:
    """By label file and name. A video that is not on disk has no path."""
    index = Index(root, files)
    firsts = {(row.file, row.video): row for row in reversed(rows)}
    matches: dict[tuple[Path, str], tuple[str, int, Video | None]] = {}
    surest: dict[Video, int] = {}
    for key, row in reversed(firsts.items()):
        name = index.below_root(row)
        parts, found = index.find_foreign(name) if name.startswith("/") else (name.count("/") + 1, index.find(name))
        if len(found) > 1:
            raise row.error(
                f"{_shown(row)!r} could be {some(video.video_id for video in found)}. "
                "Write the path below data.root, with its suffix."
            )
        matches[key] = (name, parts, found[0] if found else None)
        surest |= {video: max(parts, surest.get(video, 0)) for video in found}
    if files and not surest:
        raise rows[0].error(
            f"neither {_shown(rows[0])!r} nor any other video is under {root}. "
            f"Name each row's video by its path below that folder, such as {next(iter(files))!r}."
        )
    named, absent, foreign = {}, dict[str, Video](), dict[tuple[Path, str, Video], Row]()
    for key, (name, parts, video) in matches.items():
        # /old/day2/a.mp4 is not day1/a.mp4 if /old/day1/a.mp4 is labelled too.
        if video is None or (name.startswith("/") and parts < surest[video] and "/" in _shown(firsts[key])):
            stem = without_suffix(_shown(firsts[key]) if name.startswith("/") else name).lstrip("/")
            video = absent.setdefault(folded(stem), Video(stem, None, "", stem))
        elif name.startswith("/"):
            row = firsts[key]
            first = foreign.setdefault((row.file, row.annotator, video), row)
            if folded(without_suffix(first.video)) != folded(without_suffix(row.video)):
                raise row.error(
                    f"{_shown(first)!r} and {_shown(row)!r} could both be {video.video_id}. "
                    "Put each video below data.root in a folder of its name, or give one video one name."
                )
        named[key] = video
    return named


def _shown(row: Row) -> str:
    return row.video.removeprefix(f"{row.file.parent}/")


def _endings(path: str) -> list[str]:
    parts = folded(path).strip("/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _as_tools_rewrite(path: str) -> str:
    """ActivityNet's files, but not always its ids, start with v_. An upload has underscores for spaces."""
    return re.sub(r"[^\w.-]", "", _endings(without_suffix(path))[-1].removeprefix("v_").replace(" ", "_"))
