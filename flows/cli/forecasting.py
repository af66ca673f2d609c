"""What `mvp forecast` prints and writes."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flows.cli.options import ForecastOptions
from flows.cli.reply import Reply
from flows.imports import without_collecting
from mvp.config import SettingsError
from pipelines.inference.sheet import writing_sheet
from pipelines.inference.wording import captions, clock, model_in_words, one_line, sequence_in_words
from pipelines.video.live_sources import LiveSource, live_source

if TYPE_CHECKING:
    from pipelines.forecast import Forecaster

LISTED_CLASSES, LISTED_STEPS = 5, 8

Row = dict[str, Any]

log = logging.getLogger(__name__)


def forecast_reply(run: str, video: str, options: ForecastOptions) -> Reply:
    goes_along = options.every is not None or options.csv or options.overlay or options.live
    if options.at is not None and goes_along:
        raise SettingsError("--at is one moment, and --every, --csv, --overlay and --live follow the whole video.")
    forecaster = _loaded(run, options)
    if options.at is not None or not (goes_along or live_source(video)):
        found = forecaster.at(video, options.at)
        return Reply(found, [*map(one_line, _moment_lines(found))])
    source = forecaster.source(video, options.live)
    moments = _moments(forecaster, source, options)
    if not isinstance(source, LiveSource):
        if options.json:
            return Reply({"video": str(source), **forecaster.model, "moments": list(moments)})
        if files := [str(path) for path in (options.csv, options.overlay) if path]:
            return Reply(view=[f"Wrote {sum(1 for _ in moments):,} forecasts to {' and '.join(files)}"])
    return Reply(lines=map(json.dumps if options.json else _line, moments))


def _loaded(run: str, options: ForecastOptions) -> "Forecaster":
    with without_collecting():
        from pipelines.forecast import Forecaster

        return Forecaster(run, options.location, code=options.code)


def _moments(forecaster: "Forecaster", source: Path | LiveSource, options: ForecastOptions) -> Iterator[Row]:
    every, overlay = forecaster.spacing(options.every), None
    if options.overlay:
        if isinstance(source, LiveSource) or forecaster.card.feature_files:
            raise SettingsError(f"--overlay draws on a finished video file, which {source} is not.")
        from pipelines.inference.overlay import Overlay

        overlay = Overlay(source, options.overlay.expanduser(), forecaster.card)
    with ExitStack() as stack:
        takers: list[Callable[[Row], None]] = [overlay.add] if overlay else []
        if options.csv:
            live = isinstance(source, LiveSource) and source.paced
            takers.append(stack.enter_context(writing_sheet(options.csv.expanduser(), forecaster.card, live=live)))
        log.info("Model: %s", model_in_words(forecaster.model))
        for moment in stack.enter_context(closing(forecaster.along(source, options.every))):
            for take in takers:
                take(moment)
            yield moment
    if overlay:
        overlay.write(held_sec=float(every))


def _line(moment: Row) -> str:
    first, *others = [*map(str, captions(moment))]
    skipped = f"  (skipped {moment['skipped_sec']:g} s)" if moment["skipped_sec"] else ""
    return f"{clock(moment['at_sec']):>7}  {'  '.join([first.ljust(32), *others]).rstrip()}{skipped}"


def _moment_lines(found: Row) -> Iterator[str]:
    yield from map(str, captions(found))
    if found["classes"]:
        yield f"Class: {_ranked(found['classes'][:1])}"
    for title, others in (("Other next actions", found["next"][1:]), ("Other classes", found["classes"][1:])):
        if others:
            yield f"{title}: {_ranked(others)}"
    for kind in ("verbs", "nouns"):
        if found[kind]:
            title = f"{kind.title()} in" if found["nouns"] else "Among"
            yield f"{title} the next {found['within']} action{'s' * (found['within'] > 1)}: {_ranked(found[kind])}"
    for number, actions in enumerate(found["sequences"], 1):
        yield f"Sequence {number}: {sequence_in_words(actions, LISTED_STEPS)}"
    for summary in found["summaries"]:
        yield f"Summary ({summary['similarity']:.2f}): {summary['text']}"
    yield ""
    yield f"At {clock(found['at_sec'])} of {found['video']}"
    yield f"Model: {model_in_words(found)}"
    leading: dict[tuple[str, str], list[str]] = {}
    for score in sorted(found["scores"], key=lambda score: score["method"] != found["method"]):
        if score.get("leads"):
            leading.setdefault((score["dataset"], score["title"]), []).append(f"{score['method']} {score['mean']:.3f}")
    for (dataset, title), scores in leading.items():
        yield f"Validation on {dataset}, {title}: {', '.join(scores)}"


def _ranked(entries: list[Row]) -> str:
    return ", ".join(f"{entry['name']} ({entry['probability']:.0%})" for entry in entries[:LISTED_CLASSES])
