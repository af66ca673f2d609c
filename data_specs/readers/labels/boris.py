"""The aggregated and the tabular exports of BORIS, older and current."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from data_specs.readers.labels.columns import Records, find_columns
from data_specs.readers.labels.rows import Row, beside, folded, name_in, split_in
from data_specs.readers.labels.sheets import Sheet, find_sheet, heading
from data_specs.times import seconds

NO_SUBJECT = "No focal subject"
MEDIA = ("media file name", "media file path", "media file")


class Event(NamedTuple):
    line: int
    cells: dict[str, str]  # by heading
    start_sec: float  # on the observation's clock, which runs on through videos that are played in a row
    end_sec: float


def recognises(path: Path, text: str) -> bool:
    return find_sheet(path, text, _is_header) is not None


def read(path: Path, text: str, fps: float | None) -> list[Row]:
    sheet = find_sheet(path, text, _is_header)
    assert sheet is not None
    sheet, records = _with_metadata(sheet, list(sheet.records()))
    # A project's independent variables may give the group and the split.
    variables = find_columns(sheet, records, ["group"])
    names = sheet.headings
    tabled = [
        (line, dict(zip(names, cells, strict=True)) | {name: cells[at] for name, at in variables.items()})
        for line, cells in records
    ]
    events = list(_events(sheet, [(line, cells) for line, cells in tabled if cells["behavior"]]))
    played: dict[str, dict[str, None]] = defaultdict(dict)
    for event in sorted(events, key=lambda event: event.start_sec):
        played[event.cells.get("observation id", "")][_media(event.cells)] = None
    rows: list[Row] = []
    for event in events:
        try:
            rows += _rows(path, event, list(played[event.cells.get("observation id", "")]))
        except ValueError as error:
            raise sheet.error(str(error), event.line) from None
    return rows


def _is_header(headings: list[str]) -> bool:
    has = set(headings)
    return "behavior" in has and bool(
        has & {"behavior type", "status"} and has & {*MEDIA} and has & {"start s", "time"}
    )


def _with_metadata(sheet: Sheet, records: Records) -> tuple[Sheet, Records]:
    """Older tabular files have a block of names and values above the header. They become columns, as in newer ones."""
    pairs = [cells for cells in sheet.above() if len(cells) == 2]
    extra = {name: value for name, value in pairs if heading(name) not in sheet.headings}
    if first_player := [value for name, value in pairs if heading(name) == "player 1"]:
        extra["Source"] = ";".join(first_player)
    widened = [(line, [*cells, *extra.values()]) for line, cells in records]
    return replace(sheet, header=[*sheet.header, *extra]), widened


def _events(sheet: Sheet, records: list[tuple[int, dict[str, str]]]) -> Iterator[Event]:
    def time(line: int, cells: dict[str, str], column: str) -> float:
        if column not in cells:
            raise sheet.error("there is no column 'Stop (s)'. Export the aggregated events again")
        try:
            return _seconds(cells[column]) - _seconds(cells.get("time offset s") or "0")
        except ValueError as error:
            raise sheet.error(str(error), line) from None

    if "start s" in sheet.headings:
        for line, cells in records:
            stop = "stop s" if name_in(cells.get("stop s", "")) or cells.get("behavior type") == "STATE" else "start s"
            yield Event(line, cells, time(line, cells, "start s"), time(line, cells, stop))
        return
    started: dict[tuple[str, ...], Event] = {}
    edges = [(time(line, cells, "time"), line, cells) for line, cells in records]
    for at, line, cells in sorted(edges, key=lambda edge: edge[:2]):
        track = (cells.get("observation id", ""), cells.get("subject", ""), cells["behavior"], _modifiers(cells))
        edge = folded(cells.get("status") or cells.get("behavior type", "")).upper()
        if edge == "POINT":
            yield Event(line, cells, at, at)
        elif edge == "START" and track not in started:
            started[track] = Event(line, cells, at, at)
        elif edge == "STOP" and track in started:
            yield started.pop(track)._replace(end_sec=at)
        else:
            raise sheet.error(f"{edge!r} of {cells['behavior']!r} is not paired. Fix the state events in BORIS", line)
    for event in started.values():
        raise sheet.error(f"{event.cells['behavior']!r} never stops. Fix the state events in BORIS", event.line)


def _rows(path: Path, event: Event, played: list[str]) -> Iterator[Row]:
    """An event that runs on into the next video gives a row in each."""
    cells = event.cells
    if event.end_sec < event.start_sec:
        raise ValueError("the event stops before it starts. Correct one of the times")
    if event.end_sec < 0:
        raise ValueError("the event lies before the video's start. Check the observation's time offset")
    videos, starts = _playlist(cells, played)
    number = max(bisect_right(starts, event.start_sec) - 1, 0)
    if not name_in(videos[number]) or videos[number] == "Not found":
        raise ValueError("the event has no video, as in a live observation. Export only observations of media files")
    split, group, views = split_in(cells.get("split", "")), cells.get("group", ""), _other_views(cells)
    session, observation = videos[0] if len(videos) > 1 or views else "", cells.get("observation id", "")
    for at in range(number, len(videos)):
        if at > number and event.end_sec - starts[at] < 1e-6:
            break
        end = min([event.end_sec, *starts[at + 1 : at + 2]])
        yield Row(
            path,
            event.line,
            beside(path, videos[at]),
            round(max(event.start_sec - starts[at], 0.0), 6),
            round(end - starts[at], 6),
            name_in(cells["behavior"]),
            _modifiers(cells),
            split,
            group,
            subject=cells.get("subject") or NO_SUBJECT,
            annotator=observation,
            session=session,
        )
    for view in views:  # they get no labels, but must not be trained on if this recording is held out
        yield Row(path, event.line, beside(path, view), split=split, group=group, session=session)


def _players(cells: dict[str, str]) -> list[list[str]]:
    sources = (
        re.sub(r"^\s*player #\d+:", "", text, flags=re.IGNORECASE) for text in cells.get("source", "").split("|")
    )
    return [[video.strip() for video in source.split(";") if name_in(video)] for source in sources]


def _other_views(cells: dict[str, str]) -> list[str]:
    return [video for videos in _players(cells)[1:] for video in videos]


def _playlist(cells: dict[str, str], played: list[str]) -> tuple[list[str], list[float]]:
    """The first player's videos, and when each starts."""
    videos = _players(cells)[0] or played
    if len(videos) == 1:
        return videos, [0.0]
    lengths = cells.get("media duration s", "").partition("|")[0].split(";")
    if len(lengths) == len(videos):
        return videos, [round(start, 6) for start in accumulate(map(_seconds, lengths[:-1]), initial=0.0)]
    if PureWindowsPath(_media(cells)).name == PureWindowsPath(videos[0]).name:
        return videos[:1], [0.0]
    raise ValueError(
        "several videos are played in a row, and this export lacks their lengths. Export again with a current BORIS"
    )


def _media(cells: dict[str, str]) -> str:
    return next(cells[name] for name in MEDIA if name in cells)


def _modifiers(cells: dict[str, str]) -> str:
    chosen = (part for name in cells if re.fullmatch(r"modifiers?( \d+)?", name) for part in cells[name].split("|"))
    return " ".join(filter(None, map(name_in, chosen)))


def _seconds(text: str) -> float:
    """BORIS writes three decimals, so 1,800 is under two whichever mark a spreadsheet has left."""
    unsigned = text.removeprefix("-")
    return seconds(unsigned if "." in text else unsigned.replace(",", ".")) * (1 if unsigned == text else -1)
