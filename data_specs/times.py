"""Times as people and spreadsheets write them."""

import re
from collections.abc import Iterable

MAX_SECONDS = 7 * 24 * 3600
CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
PLAIN = re.compile(r"(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
GROUPED = re.compile(r"[1-9]\d{0,2}([.,'\u2019\s])\d{3}(?:(?!\1)[.,]\d+)?")
AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")  # 1,234 can be a little over one, or over a thousand
DECIMALS = re.compile(r"([.,])\d+$")


def decimal_mark(times: Iterable[str], usual: str) -> str | None:
    """The mark that a file's unambiguous times use, `usual` if none has any, and None if they use both."""
    marks = {found[1] for text in times if (found := DECIMALS.search(text)) and not AMBIGUOUS.fullmatch(text)}
    return None if len(marks) > 1 else next(iter(marks), usual)


def seconds(text: str, mark: str | None = ".") -> float:
    """Seconds from 75.5, 75,5, 1:15.5 or 0:01:15.5. Raises ValueError for anything else."""
    if clock := CLOCK.fullmatch(text):
        value = round(int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", ".")), 9)
    elif (unclear := AMBIGUOUS.fullmatch(text)) and unclear[1] != mark:
        raise ValueError(f"{text!r} may have a decimal mark or a thousands separator; write all times in one style")
    elif PLAIN.fullmatch(text):
        value = float(text.replace(",", "."))
    elif grouped := GROUPED.fullmatch(text):
        value = float(text.replace(grouped[1], "").replace(",", "."))
    else:
        raise ValueError(f"{text[:40]!r} is not a time from the start of the video, such as 75.5, 1:15.5 or 0:01:15.5")
    if value > MAX_SECONDS:
        raise ValueError(f"{text[:40]!r} is over a week; give seconds from the start of the video")
    return value
