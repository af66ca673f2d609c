"""Refuses tables whose columns of times could be read wrongly with no sign of it."""

from data_specs.readers.labels.columns import (
    HOUR_WORDS,
    MINUTE_WORDS,
    QUALIFIER,
    SECOND_WORDS,
    TIMES,
    Records,
    time_meaning,
    unit_of,
)
from data_specs.readers.labels.rows import folded, name_in
from data_specs.readers.labels.sheets import Sheet
from data_specs.times import CLOCK, PLAIN, SPELT, TIMECODE

ROWS_LOOKED_AT = 100
ROW_NUMBERS = ("", "id", "no", "index")  # headings


def refuse_unread_ends(sheet: Sheet, records: Records, columns: dict[str, int]) -> None:
    """For a table with no known heading of ends or durations, in which every action would become an instant."""
    start_unit = unit_of(sheet.headings[columns["start"]])
    for at, heading in enumerate(sheet.headings):
        if at in columns.values():
            continue
        filled = [folded(cells[at]) for _, cells in records[:ROWS_LOOKED_AT] if name_in(cells[at])]
        if {"start", "stop"} <= set(filled) or {"start", "end"} <= set(filled):
            raise sheet.error(
                f"{sheet.header[at]!r} makes starts and stops rows of their own. Give each action one row, with an end"
            )
        repeats_the_start = heading == "frame" and start_unit != "frames"
        if heading in ROW_NUMBERS or QUALIFIER.search(heading) or repeats_the_start:
            continue
        if 2 * sum(map(_is_time, filled)) > len(filled):
            raise sheet.error(
                f"is {sheet.header[at]!r} the end of each action, or its duration? If so, name it end or duration; "
                "if not, remove it"
            )


def refuse_unclear_units(sheet: Sheet, records: Records, columns: dict[str, int]) -> None:
    timed = {name: columns[name] for name in TIMES if name in columns}
    other_units = [at for at in timed.values() if unit_of(sheet.headings[at]) in ("frames", "milliseconds", "minutes")]
    for name, at in timed.items():
        heading, words = sheet.headings[at], set(sheet.headings[at].split())
        if words & HOUR_WORDS and words & MINUTE_WORDS and not words & SECOND_WORDS:
            raise sheet.error(f"{sheet.header[at]!r} has hours and minutes. Write the times with seconds, as 0:01:15")
        for other, text in enumerate(sheet.headings):
            if other != at and time_meaning(text) == time_meaning(heading) and unit_of(text) == "minutes":
                raise sheet.error(
                    f"{sheet.header[other]!r} and {sheet.header[at]!r} may be parts of the {name}. "
                    "Write it in one column, as 1:15"
                )
        has_no_unit = unit_of(heading) == "seconds" and not words & SECOND_WORDS
        if other_units and has_no_unit and any(PLAIN.fullmatch(cells[at]) for _, cells in records):
            raise sheet.error(
                f"{sheet.header[other_units[0]]!r} has a unit, but {sheet.header[at]!r} has none. "
                f"Head it `{name} (s)` or `{name} ({unit_of(sheet.headings[other_units[0]])})`"
            )


def _is_time(text: str) -> bool:
    return any(form.fullmatch(text) for form in (PLAIN, CLOCK, SPELT, TIMECODE))
