"""The files in which people label their own videos: finding them, and a reader for each format."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from data_specs.disk import read_text, walk
from data_specs.errors import DataError
from data_specs.readers.labels import activitynet, boris, elan, label_studio, sheets, spreadsheet
from data_specs.readers.labels.rows import Row, split_named, words
from data_specs.reading import some


class Format(NamedTuple):
    suffixes: tuple[str, ...]
    recognises: Callable[[Path, str], bool]  # given the file's text
    read: Callable[[Path, str, float | None], list[Row]]  # given also data.label_fps
    file_for_each_video: bool = False


FORMATS = {  # a file has the first format that recognises it
    "boris": Format(sheets.SUFFIXES, boris.recognises, boris.read, file_for_each_video=True),
    "csv": Format(sheets.SUFFIXES, spreadsheet.recognises, spreadsheet.read),
    "elan": Format((".eaf",), elan.recognises, elan.read, file_for_each_video=True),
    "label-studio": Format((".json",), label_studio.recognises, label_studio.read),
    "activitynet": Format((".json",), activitynet.recognises, activitynet.read),
}
TABLES = (".csv", ".tsv")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
ONLY_FOR_LABELS = (".eaf", ".boris", ".anvil", ".textgrid")
MAY_HOLD_LABELS = (*TABLES, *WORKBOOKS, *ONLY_FOR_LABELS, ".txt", ".json", ".jsonl", ".xml", ".srt", ".vtt", ".yaml")
NAMED_LIKE_LABELS = re.compile(r"label|annot|segment|event|export|ground.?truth|boris|\belan", re.IGNORECASE)
OPENING_CHARACTERS = 20_000
NO_LABELS_HERE = "or set data.labels to none or subfolders if it holds no labels"


class LabelFiles(NamedTuple):
    format: str
    paths: list[Path]
    notes: tuple[str, ...] = ()

    def rows(self, fps: float | None) -> list[Row]:
        rows = [row for path in self.paths for row in FORMATS[self.format].read(path, read_text(path), fps)]
        if len(self.paths) > 1:
            splits = _splits_of_files(rows)
            rows = [row._replace(split=row.split or splits[row.file]) for row in rows]
        if self.format != "csv" and len({row.split for row in rows}) == 1:  # a tool's one subset splits nothing
            rows = [row._replace(split="") for row in rows]
        return rows


def _splits_of_files(rows: list[Row]) -> dict[Path, str]:
    """As in train.csv beside val.csv. A word within a name, or a folder, counts only where they give several sides."""
    stems = {row.file: row.file.stem for row in rows}
    # test.csv beside test.mp4 is named after its video.
    stems |= {row.file: "" for row in rows if row.file.stem in (Path(row.video).name, Path(row.video).stem)}
    hinted = {file: _split_within(stem) or split_named(file.parent.name) for file, stem in stems.items()}
    return hinted if len(set(hinted.values()) - {""}) > 1 else {file: split_named(stem) for file, stem in stems.items()}


def _split_within(name: str) -> str:
    sides = set(map(split_named, words(name))) - {""}
    return split_named(name) or (sides.pop() if len(sides) == 1 else "")


def find_label_files(place: Path, wanted: str | None, video_stems: Collection[str], skip: object) -> LabelFiles | None:
    """Those at the top of a folder, or failing that at any depth. One that is not understood is an error."""
    if place.is_file():
        if not (name := _format_of(place, any_suffix=True)) or wanted not in (None, name):
            raise _not_understood(place)
        return LabelFiles(name, [place])
    files = [
        Path(path) for below, path in walk(place) if below.lower().endswith(MAY_HOLD_LABELS) and Path(path) != skip
    ]
    searched = [path for path in files if path.parent == place]
    found = _by_format(searched, wanted)
    if not found or all(FORMATS[name].file_for_each_video for name in found):
        searched, found = files, _by_format(files, wanted)
    if not found:
        for path in files:
            if _looks_like_labels(path.relative_to(place), video_stems) or _has_a_header_in_another_encoding(path):
                raise _not_understood(path)
        return None
    # A table at the top is what someone made of the exports beside it.
    name = "csv" if any(path.parent == place for path in found.get("csv", ())) else next(iter(found))
    others = [str(path.relative_to(place)) for other in found.keys() - {name} for path in found[other]]
    if others and (name != "csv" or found[name][0].parent != place):
        raise DataError(
            f"{place}: there are labels in several formats ({found[name][0].name}, {some(others)}). "
            f"Set data.labels to {' or '.join(sorted(found))}, or name the file in data.annotations."
        )
    kinds = {(path.parent, path.suffix.lower()) for path in found[name] if path.suffix.lower() != ".txt"}
    understood = {path for paths in found.values() for path in paths}
    for path in sorted(set(searched) - understood):
        is_alike = (path.parent, path.suffix.lower()) in kinds and not _format_of(path)
        if is_alike or _is_unexported_workbook(path, found[name]) or _has_a_header_in_another_encoding(path):
            raise DataError(
                f"{_not_understood(path)} If {found[name][0].name} has them all, name it in data.annotations."
            )
    notes = (f"The labels come from {found[name][0].name}, not from {some(others)}.",) if others else ()
    return LabelFiles(name, found[name], notes)


def _by_format(paths: list[Path], wanted: str | None) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in paths:
        if (name := _format_of(path)) and wanted in (None, name):
            found[name].append(path)
    return found


def _format_of(path: Path, *, any_suffix: bool = False) -> str | None:
    possible = [name for name, known in FORMATS.items() if path.suffix.lower() in known.suffixes]
    if not possible and any_suffix and path.suffix.lower() not in MAY_HOLD_LABELS:
        possible = ["boris", "csv"]
    try:
        text = read_text(path) if possible else ""
    except DataError:  # said later, if the file turns out to matter
        return None
    return next((name for name in possible if FORMATS[name].recognises(path, text)), None)


def _looks_like_labels(below: Path, video_stems: Collection[str]) -> bool:
    suffix = below.suffix.lower()
    return (
        suffix in ONLY_FOR_LABELS
        or bool(NAMED_LIKE_LABELS.search(below.as_posix()))
        or (len(below.parts) == 1 and suffix in (*TABLES, *WORKBOOKS, ".json", ".jsonl"))
        or (below.stem in video_stems and suffix in (*sheets.SUFFIXES, ".json"))
    )


def _is_unexported_workbook(path: Path, read: list[Path]) -> bool:
    """Such as val.xlsx beside train.csv, or labels.xlsx in the one folder that has no labels.csv."""
    if path.suffix.lower() not in WORKBOOKS:
        return False
    neighbours = {other.stem for other in read if other.parent == path.parent}
    if neighbours:
        return path.stem not in neighbours and bool(_split_within(path.stem))
    return bool(NAMED_LIKE_LABELS.search(path.stem)) or any(other.stem == path.stem for other in read)


def _has_a_header_in_another_encoding(path: Path) -> bool:
    """Headings are in ASCII, which shows through a Windows code page and through UTF-16."""
    if path.suffix.lower() not in sheets.SUFFIXES or _format_of(path):
        return False
    with path.open(encoding="ascii", errors="ignore") as file:
        opening = file.read(OPENING_CHARACTERS).replace("\0", "")
    return spreadsheet.recognises(path, opening) or boris.recognises(path, opening)


def _not_understood(path: Path) -> DataError:
    suffix = path.suffix.lower()
    if suffix in WORKBOOKS:
        return DataError(f"{path}: workbooks are not read. Save its labels beside it as 'CSV UTF-8', {NO_LABELS_HERE}.")
    if suffix == ".boris":
        return DataError(f"{path}: BORIS projects are not read. Export its aggregated events as CSV, {NO_LABELS_HERE}.")
    read_text(path)  # which says so if the file is too large, or is not text
    if name := _format_of(path):
        return DataError(f"{path}: its format is {name}. Set data.labels={name}, or leave data.labels out.")
    if suffix in sheets.SUFFIXES:
        return DataError(
            f"{path}: no header with the columns video, start and end. "
            f"Add the line video,start,end,label, {NO_LABELS_HERE}."
        )
    return DataError(
        f"{path}: this is no CSV, and no export of BORIS, ELAN or Label Studio or JSON in the style of ActivityNet. "
        f"Convert it to one of them, {NO_LABELS_HERE}."
    )
