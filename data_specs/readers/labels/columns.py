"""Which column of a user's table holds what."""

import difflib
import re
from collections import Counter
from typing import Literal

from data_specs.readers.labels.rows import SPLITS, folded, split_named
from data_specs.readers.labels.sheets import Sheet

Unit = Literal["seconds", "mm:ss", "milliseconds", "minutes", "frames"]
UNITS: tuple[Unit, ...] = (
    "seconds",
    "mm:ss",
    "milliseconds",
    "minutes",
    "frames",
)  # the first that a table has is used

# The headings of each column, from the surest to the least sure. Two columns that are equally sure are an error.
HEADINGS = {
    "video": (
        "video",
        "video file, video path, file, filename, file path, path",
        "clip, recording, movie, media, media file",
    ),
    "start": (
        "start",
        "begin, beginning, onset, starts, started",
        "from, in, first",
        "time, timestamp, frame, timecode",
    ),
    "end": ("end", "stop", "finish, offset, ends, ended", "to, until, out, last"),
    "duration": ("duration", "length, dur"),
    "verb": ("verb",),
    "noun": ("noun",),
    "label": (
        "label",
        "action, activity, step, behaviour, behavior, action label, action class, labels, actions, steps",
        "class, event, task, phase, operation, annotation, gesture, state",
        "name, category, description, type",
    ),
    "group": ("group", "participant, worker, operator, station, day"),
    "summary": ("summary",),
    "tier": ("tier",),
    "annotator": ("annotator",),
    "fps": ("fps", "frame rate, framerate"),
}
TIMES = ("start", "end", "duration")
QUALIFIER = re.compile(r" (id|name|no|number)$")
UNIT_WORD = re.compile(
    r"\b(time|timestamp|timecode|tc|t|in|at|s|ss|secs?|seconds|m|mm|mins?|minutes|h|hh|ff|[f0]+|sss|ms|msecs?"
    r"|millis|milliseconds|frames?|index|idx|no|number)\b"
)
HOUR_WORDS = {"h", "hh"}
MINUTE_WORDS = {"m", "mm", "min", "mins", "minutes"}
SECOND_WORDS = {"s", "ss", "sec", "secs", "seconds"}
SPLIT_HEADINGS = {"set", "subset", "partition", "fold", "dataset", "data set", "usage", "use", "data split"}
YES_OR_NO = {"yes", "no", "y", "n", "true", "false", "1", "0", "x"}

Records = list[tuple[int, list[str]]]


def candidates(headings: list[str], name: str) -> list[int]:
    """The columns that most surely have this content."""
    meanings = [time_meaning(text) if name in TIMES else QUALIFIER.sub("", text) for text in headings]
    for accepted in (names.split(", ") for names in HEADINGS[name]):
        found = [at for at, text in enumerate(headings) if text in accepted]
        loose = [at for at, meaning in enumerate(meanings) if meaning in accepted]
        if found and accepted == [name]:
            return found
        if found := sorted({*found, *loose}):
            best = min(UNITS.index(unit_of(headings[at])) for at in found)
            return [at for at in found if name not in TIMES or unit_of(headings[at]) == UNITS[best]]
    return []


def unit_of(heading: str) -> Unit:
    """From a heading such as `Start (mm:ss)` or `end_frame`."""
    words = set(heading.split())
    has_minutes, has_seconds = words & MINUTE_WORDS, words & SECOND_WORDS
    if has_minutes and not words & {*HOUR_WORDS, "ff"}:
        return "mm:ss" if has_seconds else "minutes"
    if words & {"ms", "msec", "msecs", "millis", "milliseconds"} and not has_seconds:
        return "milliseconds"
    return "frames" if words & {"frame", "frames"} and not has_seconds else "seconds"


def find_columns(sheet: Sheet, records: Records, names: list[str]) -> dict[str, int]:
    """The position of each of these columns that the sheet has, and of its split."""
    columns: dict[str, int] = {}
    for name in names:
        found = [at for at in candidates(sheet.headings, name) if at not in columns.values()]
        if name == "label":
            found = _names_before_numbers(sheet, records, found)
        if name == "group":
            found = [at for at in found if not _holds_a_split(records, at)]
        columns |= _at_most_one(sheet, name, found)
    return columns | _at_most_one(sheet, "split", _split_columns(sheet, records, set(columns.values())))


def _names_before_numbers(sheet: Sheet, records: Records, found: list[int]) -> list[int]:
    """A step's number often stands beside its name, and may count the steps of a video where it seems to name them."""

    def has_names(at: int) -> bool:
        return not all(cells[at].isdecimal() for _, cells in records if cells[at])

    if not found or any(map(has_names, found)) or sheet.headings[found[0]] == "label":
        return [*filter(has_names, found)] or found
    without_numbers = [text if has_names(at) else "" for at, text in enumerate(sheet.headings)]
    if not (named := candidates(without_numbers, "label")):
        return found
    pairs = {(cells[found[0]], folded(cells[named[0]])) for _, cells in records}
    say_the_same = len(pairs) == len({number for number, _ in pairs}) == len({name for _, name in pairs})
    return named if say_the_same else [*found, *named]


def _holds_a_split(records: Records, at: int) -> bool:
    sides = {split_named(cells[at]) for _, cells in records if cells[at]}
    return "train" in sides and "" not in sides


def time_meaning(heading: str) -> str:
    """`start` for `Start time (s)`. A heading that has only such words, as `Time (s)` does, keeps its first."""
    spaced = re.sub(r"\b(start|begin|end|stop)(time|frame)\b", r"\1 \2", heading)
    return " ".join(UNIT_WORD.sub("", spaced).split()) or ("in" if spaced.endswith(" in") else spaced.partition(" ")[0])


def _split_columns(sheet: Sheet, records: Records, taken: set[int]) -> list[int]:
    """A split is known by its heading or by its words. To draw another would train on the user's test videos."""
    headings = {at: QUALIFIER.sub("", text) for at, text in enumerate(sheet.headings) if at not in taken}
    if named := [at for at, text in headings.items() if text == "split"]:
        return named
    pure, mistyped = [], []
    for at, text in headings.items():
        cells = Counter(folded(cells[at]) for _, cells in records if cells[at])
        sides = Counter({cell: count for cell, count in cells.items() if split_named(cell)})
        trains = any(split_named(cell) == "train" for cell in sides)
        if sides == cells and (trains or (sides and text in SPLIT_HEADINGS)):
            pure.append(at)
        elif (text in SPLIT_HEADINGS and any(difflib.get_close_matches(cell, SPLITS, 1, 0.75) for cell in cells)) or (
            trains and 2 * sides.total() >= cells.total()
        ):
            mistyped.append(at)
        elif cells and split_named(text.removeprefix("is ")) and cells.keys() <= YES_OR_NO:
            raise sheet.error(
                f"{sheet.header[at]!r} looks like a split. Head it `split` and write train, val or test, or rename it"
            )
    return pure or mistyped[:1]


def _at_most_one(sheet: Sheet, name: str, found: list[int]) -> dict[str, int]:
    if len(found) > 1:
        rivals = " and ".join(repr(sheet.header[at]) for at in found)
        raise sheet.error(f"{rivals} could each be the {name}. Name exactly one column {name}")
    return {name: found[0]} if found else {}
