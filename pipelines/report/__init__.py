"""The report of a run or a sweep: one self-contained page."""

from typing import Any

from jinja2 import Environment, PackageLoader

from pipelines.files import replacing
from pipelines.runs import REPORT, RunFolder
from pipelines.summary import summarise


def write_report(run: RunFolder, results: dict[str, Any]) -> None:
    rows = summarise(results["metrics"])
    template = Environment(loader=PackageLoader(__name__), autoescape=True).get_template("report.html.jinja")
    with replacing(run.path / REPORT) as draft:
        draft.write_text(template.render(results=results, rows=rows), "utf-8")
