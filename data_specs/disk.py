"""Finding a dataset's files, and opening its annotations within the size limits."""

import csv
import fnmatch
import io
import os
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePosixPath

from data_specs.errors import DataError
from data_specs.formats import BYPRODUCTS, FEWEST_FRAMES, FRAME_NAME, VIDEO_SUFFIXES, is_read, numbered_parts
from data_specs.settings import DataSettings

MAX_TEXT_BYTES = 50 * 10**6  # over a million rows; Kinetics' training list has a quarter of a million
ANNOTATION_DEPTH = 3
# Folders of extracted pictures that ship beside the videos, with millions of files.
FRAME_FOLDERS = {"rgb_frames", "frames_rgb_flow", "rawframes"}
NOT_FOOTAGE = ("/flow_frames", "/frames_rgb_flow/flow", "/object_detection_images")
SYSTEM_FOLDERS = ("__MACOSX", "lost+found", "$RECYCLE.BIN", "@eaDir")


@dataclass
class Footage:
    """What lies under a folder. Full paths are by their paths below it."""

    videos: dict[str, str] = field(default_factory=dict)  # files, and folders of chunks
    frames: dict[str, str] = field(default_factory=dict)  # folders of numbered pictures
    unread: dict[str, str] = field(default_factory=dict)  # what looks like video and is not taken for one, with why


def walk(root: Path, depth: int | None = None) -> Iterator[tuple[str, str]]:
    """Each visible file as (path below the root, full path), shallowest first."""
    for below, _, files in _folders(root, depth, with_frames=False):
        yield from ((below + file.name, file.path) for file in files)


def _folders(root: Path, depth: int | None, with_frames: bool) -> Iterator[tuple[str, str, list[os.DirEntry[str]]]]:
    """Each folder as (prefix of what lies in it, full path, visible files).

    Linked folders come last and are followed once, so that a link such as `latest` never renames a video.
    """
    folders, links = deque([("", str(root))] if root.exists() else []), deque[tuple[str, str]]()
    visited = set()
    while folders or links:
        below, folder = (folders or links).popleft()
        if (real := os.path.realpath(folder)) in visited:
            continue
        visited.add(real)
        with os.scandir(folder) as listing:
            visible = (entry for entry in listing if entry.name[0] != ".")
            entries = list(islice(visible, 4 * FEWEST_FRAMES))
            only_frames = not FRAME_FOLDERS.isdisjoint(below.split("/")) and all(map(_is_frame, entries))
            entries = sorted([*entries, *(() if only_frames else visible)], key=lambda entry: entry.name)
        yield below, folder, [entry for entry in entries if not entry.is_dir()]
        for entry in filter(os.DirEntry.is_dir, entries):
            # A folder of chunks counts as a file, so it is entered even at the last level.
            is_within = depth is None or below.count("/") + 1 < depth + (with_frames and is_read(entry.name))
            if is_within and not _is_ignored(Path(entry.path)) and (with_frames or entry.name not in FRAME_FOLDERS):
                (links if entry.is_symlink() else folders).append((f"{below}{entry.name}/", entry.path))


def _is_frame(entry: os.DirEntry[str]) -> bool:
    return FRAME_NAME.fullmatch(entry.name) is not None


def _is_ignored(folder: Path) -> bool:
    if folder.name in SYSTEM_FOLDERS or folder.as_posix().endswith(NOT_FOOTAGE):
        return True
    return (folder / "artifacts").is_dir() and (folder / "runs").is_dir()  # a workspace


def find_footage(root: Path | None, depth: int | None = None) -> Footage:
    found = Footage()
    for below, folder, files in _folders(root, depth, with_frames=True) if root and root.is_dir() else ():
        videos = {below + file.name: file.path for file in files if file.name.lower().endswith(VIDEO_SUFFIXES)}
        name = PurePosixPath(below).name
        parts = numbered_parts(name, (file.name for file in files)) if is_read(name) or not videos else {}
        if name and parts and len(videos) in (0, len(parts)):
            (found.videos if videos else found.frames)[below[:-1]] = folder
            continue
        found.videos |= videos
        found.unread |= {below + file.name: why for file in files if (why := _why_unread(below, file.name))}
    # A raw stream or a folder of frames gives way to a video of its name.
    stems = {without_suffix(below) for below in found.videos if is_read(below)}
    found.videos = {
        below: path for below, path in found.videos.items() if is_read(below) or without_suffix(below) not in stems
    }
    found.frames = {below: path for below, path in found.frames.items() if below not in stems}
    for path in (*found.videos.values(), *found.frames.values()):
        if path.encode(errors="replace").decode() != path:
            raise DataError(f"{path!a}: the name is not valid text. Use a UTF-8 locale, or rename the file.")
    return found


def _why_unread(below: str, name: str) -> str | None:
    if name.endswith(".tar") and not FRAME_FOLDERS.isdisjoint(below.split("/")):
        return "archives of frames; unpack each into a folder of its name"
    return BYPRODUCTS.get(name[name.rfind(".") :].lower())


def video_files(root: Path | None, depth: int | None = None) -> dict[str, str]:
    """The full path of each file or folder that may be a video, by its path below the root."""
    found = find_footage(root, depth)
    return found.videos | found.frames


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(VIDEO_SUFFIXES) else name


def annotation_folder(settings: DataSettings, *names: str) -> Path:
    """The folder with a file that matches one of the names, under `data.annotations` or else `data.root`."""
    start = settings.annotations or settings.root
    assert start is not None
    start = start.parent if start.is_file() else start
    wanted = re.compile("|".join(map(fnmatch.translate, names)))
    for below, path in walk(start, ANNOTATION_DEPTH):
        if wanted.match(below.rpartition("/")[2]):
            return Path(path).parent
    raise DataError(f"{start}: no {names[0]} here. Set data.annotations to the folder of {settings.label} annotations.")


def within_limit(path: Path, limit: int) -> Path:
    if not path.is_file():
        raise DataError(f"{path}: no such file. Download it, or correct the setting that names it.")
    if (size := path.stat().st_size) > limit:
        raise DataError(
            f"{path}: {size / 1e6:,.0f} MB is over the limit of {limit / 1e6:,.0f} MB for this kind of annotation "
            "file. Check that it is the right file, or keep only the videos that you need."
        )
    return path


def read_text(path: Path) -> str:
    try:
        return within_limit(path, MAX_TEXT_BYTES).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8').") from None


def read_lines[Row](path: Path, parse: Callable[[str], Row]) -> list[Row]:
    """`parse` applied to each line of a published list. It raises ValueError or LookupError for a bad one."""
    rows = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            if line.strip():
                rows.append(parse(line.strip()))
        except (ValueError, LookupError):
            raise DataError(f"{path}, line {number}: cannot read {line[:80]!r}. Download the file again.") from None
    if not rows:
        raise DataError(f"{path}: the file is empty. Download it again.")
    return rows


def read_columns[Row](path: Path, columns: Sequence[str], parse: Callable[..., Row]) -> list[Row]:
    """`parse` applied to the named cells of each row of a published CSV. It raises ValueError for a bad one."""
    reader = csv.reader(io.StringIO(read_text(path)), strict=True)
    rows = []
    try:
        header = [name.strip().lower() for name in next(reader, [])]
        if absent := [name for name in columns if name not in header]:
            raise ValueError(f"no column named {absent[0]}")
        positions = [header.index(name) for name in columns]
        for cells in filter(lambda cells: any(map(str.strip, cells)), reader):
            if len(cells) != len(header):
                raise ValueError(f"{len(cells)} cells where the header has {len(header)}")
            rows.append(parse(*[cells[position].strip() for position in positions]))
    except (ValueError, csv.Error) as error:
        line = reader.line_num or 1
        raise DataError(f"{path}, line {line}: {error}. Use the comma-separated file as it is published.") from None
    return rows


def class_id(text: str, known: Collection[int]) -> int:
    if not text.isdecimal() or int(text) not in known:
        raise ValueError(f"{text[:40]!r} is not among the {len(known)} class ids")
    return int(text)
