"""Results as tables of plain text, which the terminal and Prefect's artifacts both show."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def markdown(self) -> str:
        rule = "|---" * len(self.header) + "|"
        header, *rows = (f"| {' | '.join(map(escaped, row))} |" for row in (self.header, *self.rows))
        notes = [f"- {escaped(note)}" for note in self.notes]
        return "\n".join([f"### {escaped(self.title)}", "", header, rule, *rows, "", *notes])


def escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&!~#$@:]", lambda match: f"&#{ord(match[0])};", " ".join(text.split()))


def score_tables(metrics: list[Row]) -> Iterator[Table]:
    """One for each dataset, with methods and controls side by side."""
    from pipelines.summary import HEADLINE_METRICS, summarise

    rows = summarise(metrics)
    for dataset, scores in _grouped(rows, "dataset").items():
        headlines = [
            [row for row in task if row["metric"] in HEADLINE_METRICS] or task
            for task in _grouped(scores, "task").values()
        ]
        yield _score_table(_title(dataset, scores), [row for task in headlines for row in task])


def _score_table(title: str, rows: list[Row]) -> Table:
    stepped = {key for key, same in _grouped(rows, "method", "variant").items() if len(_grouped(same, "step")) > 1}

    def model(row: Row) -> str:
        step = f"step {row['step']}" if (row["method"], row["variant"]) in stepped else ""
        return " ".join(filter(None, [row["method"], row["variant"], step]))

    models = list(dict.fromkeys(map(model, sorted(rows, key=lambda row: row["control"]))))
    measures = list(_grouped(rows, "task", "metric"))
    cells = {(row["task"], row["metric"], model(row)): _score(row) for row in rows}
    body = [[task, metric, *(cells.get((task, metric, name), "") for name in models)] for task, metric in measures]
    return Table(title, ["task", "metric", *models], body, list(_footnotes(rows)))


def _score(row: Row) -> str:
    return f"{row['mean']:.3f}" + ("" if row["spread"] is None else f" ± {row['spread']:.3f}")


def _footnotes(rows: list[Row]) -> Iterator[str]:
    for task, scores in _grouped(rows, "task").items():
        scores = [row for row in scores if not row["control"]] or scores
        for (examples, coverage, protocol), same in _grouped(scores, "examples", "coverage", "protocol").items():
            whose = "" if len(same) == len(scores) else f" ({_listed(same, 'method')}; {_listed(same, 'metric')})"
            yield f"{task}{whose}: {examples:,} examples, coverage {coverage:.0%}; {protocol}"
    for overlap, scores in _grouped(rows, "overlap").items():
        if overlap != "none":
            yield f"Overlap of {_listed(scores, 'method')} with the evaluation videos: {overlap}"
    if any(row["spread"] is not None for row in rows):
        yield "± is the standard deviation over seeds."
    if any(row["metric"].startswith(("ed_", "aued_")) for row in rows):
        yield "Lower is better for edit distances (ed_), higher for the rest."


def changes_table(changes: list[Row]) -> Table:
    def cells(row: Row) -> list[str]:
        before = ["", ""] if row["previous"] is None else [f"{row['previous']:.3f}", f"{row['change']:+.3f}"]
        place = [row["dataset"], row["method"], str(row["step"] or ""), row["task"], row["metric"]]
        return [*place, f"{row['value']:.3f}", *before, "DROP" if row["dropped"] else ""]

    header = ["dataset", "method", "step", "task", "metric", "score", "before", "change", ""]
    return Table("New scores, beside the last comparable ones", header, [cells(row) for row in changes])


def submission_table(scores: list[Row]) -> Table:
    first = scores[0]
    rows = [[row["metric"], f"{row['value']:.4f}", _interval(row)] for row in scores]
    note = f"{first['examples']:,} examples; {first['protocol']}. Lower is better."
    return Table(_title(first["dataset"], scores), ["metric", first["method"], "95% interval"], rows, [note])


def _interval(row: Row) -> str:
    return "" if row["low"] is None else f"{row['low']:.4f} to {row['high']:.4f}"


def _title(dataset: str, rows: list[Row]) -> str:
    return f"{dataset} (generated video)" if any(row["generated"] for row in rows) else dataset


def _grouped(rows: Iterable[Row], *columns: str) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        key = tuple(row[column] for column in columns)
        groups.setdefault(key if len(key) > 1 else key[0], []).append(row)
    return groups


def _listed(rows: list[Row], column: str) -> str:
    return ", ".join(_grouped(rows, column))
