"""A user's own table of actions."""

import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from data_specs.errors import DataError
from data_specs.readers.labels.columns import HEADINGS, TIMES, Records, Unit, candidates, find_columns, unit_of
from data_specs.readers.labels.rows import USUAL_RATES, Row, name_in, split_in
from data_specs.readers.labels.sheets import Sheet, find_sheet
from data_specs.readers.labels.time_columns import refuse_unclear_units, refuse_unread_ends
from data_specs.times import TIMECODE, decimal_mark, number, seconds, timecode_seconds

SHORTEST_USUAL_SEC = 0.1
FORMULA_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}


@dataclass(frozen=True)
class Clock:
    """How a sheet writes its times."""

    units: dict[str, Unit]  # by column
    decimal_mark: str | None
    fps: float | None

    def read(self, cells: dict[str, str], column: str) -> float:
        text, unit = unicodedata.normalize("NFKC", cells[column]), self.units[column]
        if TIMECODE.fullmatch(text):
            return timecode_seconds(text, self._rate(cells, f"{text} is a timecode"))
        if unit == "frames":
            if not (frame := number(text, self.decimal_mark)).is_integer():
                raise ValueError(
                    f"{text!r} is not a whole number of frames. For seconds, head the column `{column} (s)`"
                )
            return frame / self._rate(cells, f"the {column} counts frames")
        if unit == "mm:ss" and ":" not in text and text.strip("0.,"):
            raise ValueError(f"the {column} is {text[:40]!r}, but its heading says mm:ss. Write it as 1:15")
        if unit in ("milliseconds", "minutes") and ":" not in text:
            return round(number(text, self.decimal_mark) * (60 if unit == "minutes" else 0.001), 9)
        return seconds(text, self.decimal_mark)

    def _rate(self, cells: dict[str, str], need: str) -> float:
        if rate := self.fps or number(cells.get("fps", "").replace(",", ".") or "0"):
            return rate
        raise ValueError(f"{need}. Set data.label_fps to the frames in a second, {USUAL_RATES}, or add a column fps")


def recognises(path: Path, text: str) -> bool:
    return find_sheet(path, text, _is_header) is not None


def read(path: Path, text: str, fps: float | None) -> list[Row]:
    sheet = find_sheet(path, text, _is_header)
    assert sheet is not None
    records = list(sheet.records())
    if not records:
        raise DataError(f"{path}: there are no rows below the header. Add one row for each action.")
    columns = _columns(sheet, records)
    clock = _clock(sheet, records, columns, fps)
    # A table with no video column describes the video that it is named after.
    rows, video = [], "" if "video" in columns else str(path.with_suffix(""))
    for line, record in records:
        cells = {name: record[at] for name, at in columns.items()}
        video = cells.get("video") or video  # it may be written on its first row only
        try:
            rows.append(_row(Row(path, line, video), cells, clock))
        except ValueError as error:
            raise sheet.error(str(error), line) from None
    lengths = [row.end_sec - row.start_sec for row in rows if row.end_sec > row.start_sec]
    usual = median(lengths) if lengths else max(row.start_sec for row in rows)
    if 0 < usual < SHORTEST_USUAL_SEC and clock.units["start"] == "seconds":
        raise DataError(
            f"{path}: most rows last {usual:.2g} s or less, so the times may be fractions of a day, which is how "
            "spreadsheets store clock times. Write seconds, or format the cells as times such as 0:01:15."
        )
    return rows


def _is_header(headings: list[str]) -> bool:
    def has(*names: str) -> bool:
        return any(candidates(headings, name) for name in names)

    return has("start") and has("video", "end", "duration") + has("verb", "label", "summary") + has("video") >= 2


def _columns(sheet: Sheet, records: Records) -> dict[str, int]:
    has_verb, has_end = (bool(candidates(sheet.headings, name)) for name in ("verb", "end"))
    unwanted = {"label"} if has_verb else set()
    unwanted |= {"duration"} if has_end and len(candidates(sheet.headings, "duration")) > 1 else set()
    columns = find_columns(sheet, records, [name for name in HEADINGS if name not in unwanted])
    if not columns.keys() & {"verb", "label"} and ("noun" in columns or "summary" not in columns):
        raise sheet.error("there is no label column. Add one, or rename the one that has it")
    if not columns.keys() & {"end", "duration"}:
        refuse_unread_ends(sheet, records, columns)
    refuse_unclear_units(sheet, records, columns)
    return {"verb" if name == "label" else name: at for name, at in columns.items()}


def _clock(sheet: Sheet, records: Records, columns: dict[str, int], fps: float | None) -> Clock:
    timed = {name: columns[name] for name in TIMES if name in columns}
    times = [cells[at] for _, cells in records for at in timed.values()]
    mark = decimal_mark(times, usual="," if sheet.delimiter == ";" else ".")
    clock = Clock({name: unit_of(sheet.headings[at]) for name, at in timed.items()}, mark, fps)
    with_hours = {text for text in times if text.count(":") == 2}
    if clock.units["start"] == "mm:ss" and len(with_hours) > 1 and all(text.endswith(":00") for text in with_hours):
        raise sheet.error(
            f"the heading says mm:ss, but the times look like {max(with_hours)}, as when a spreadsheet takes minutes "
            "for hours. Format the cells as text, and type the times again"
        )
    # A rate that nothing else needs says that plain numbers count frames.
    plain = all(len(sheet.headings[at].split()) == 1 for at in timed.values())
    if fps and plain and all(text.isdecimal() for text in times if text):
        return replace(clock, units=dict.fromkeys(timed, "frames"))
    return clock


def _row(row: Row, cells: dict[str, str], clock: Clock) -> Row:
    for name, cell in cells.items():
        if cell in FORMULA_ERRORS:
            raise ValueError(f"the {name} is {cell}. Correct the formula")
    verb, noun = name_in(cells.get("verb", "")), name_in(cells.get("noun", ""))
    summary = " ".join(cells.get("summary", "").split())
    needed = {"video": row.video, "verb": verb or not noun, "start": cells["start"] or not (verb or summary)}
    for name, filled in needed.items():
        if not filled:
            raise ValueError(f"the {name} is empty. Fill it in, or delete the row")
    if not (verb or summary):  # if a cell was forgotten, the label has slipped into a column of times
        for name in TIMES:
            if name_in(cells.get(name, "")):
                clock.read(cells, name)
    start, end = _times(cells, clock) if verb or summary else (0.0, 0.0)
    if summary and not verb and end == start:
        raise ValueError("the summary has no length. Give it an end")
    split, group = split_in(cells.get("split", "")), cells.get("group", "")
    tier, annotator = cells.get("tier", ""), cells.get("annotator", "")
    return Row(*row[:3], start, end, verb, noun, split, group, summary, tier=tier, annotator=annotator)


def _times(cells: dict[str, str], clock: Clock) -> tuple[float, float]:
    start = clock.read(cells, "start")
    if name_in(cells.get("end", "")):
        if (end := clock.read(cells, "end")) < start:
            raise ValueError(f"the end, {cells['end']}, is not after the start, {cells['start']}. Correct one of them")
        return start, end
    return start, round(start + clock.read(cells, "duration"), 9) if name_in(cells.get("duration", "")) else start
