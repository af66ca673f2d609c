"""What a run found, as plain data for the terminal, the report and `mvp forecast`. Paths start at the workspace."""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mvp.tasks.summary import Summary
from pipelines.benchmark import Benchmark
from pipelines.context import Context
from pipelines.execution import Execution
from pipelines.files import digest
from pipelines.stages.evaluate import EVALUATIONS, MODEL, SUBMISSION, Scored
from pipelines.store import FORMAT_VERSION, Artifact
from pipelines.summary import SUBSET, is_control
from pipelines.text import embedded_texts
from pipelines.training.launch import CURVES

Row = dict[str, Any]


def gather(execution: Execution) -> Row:
    recipe, workspace = execution.context.recipe, execution.context.store.workspace
    scored: list[Scored] = execution.outputs_of("evaluate")
    found = [row for item in scored for row in _evaluations(execution, item)]
    metrics = [metric for row in found for metric in row.pop("metrics")]
    benchmarks = {item.benchmark.data.dataset.name: item.benchmark for item in scored}
    return {
        "format_version": FORMAT_VERSION,
        "run": execution.context.run_id,
        "command": execution.invocation.command(),
        "recipe": recipe.model_dump(mode="json", exclude={"sweep"}),
        "metrics": metrics + (_means_over_folds(metrics) if _all_finished(scored) else []),
        "details": found,
        "models": [_model(item, item.checkpoint, workspace) for item in scored if item.checkpoint and item.probes],
        "datasets": [
            {
                "name": name,
                "kind": benchmark.data.dataset.settings.kind,
                "generated": benchmark.data.dataset.settings.generated,
                "crop": benchmark.data.dataset.settings.crop,
                "index": _relative(benchmark.data.shards.index, workspace),
                "videos": len(benchmark.data.shards.videos),
                "clips": sum(video.clips for video in benchmark.data.shards.videos.values()),
                "sizes": {
                    video_id: [video.width, video.height]
                    for row in found
                    for video_id in (sample["video_id"] for sample in row["samples"] if row["dataset"] == name)
                    if (video := benchmark.data.shards.videos.get(video_id))
                },
                "skipped": benchmark.data.shards.skipped,
                "coverage": benchmark.coverage,
                "overlap": benchmark.overlap,
                "class_names": benchmark.class_names,
                "summaries": _known_summaries(execution.context, benchmark),
                "notes": [*benchmark.data.dataset.catalog.notes, *benchmark.notes],
            }
            for name, benchmark in benchmarks.items()
        ],
    }


def _evaluations(execution: Execution, scored: Scored) -> Iterator[Row]:
    recipe, benchmark = execution.context.recipe, scored.benchmark
    facts = scored.checkpoint.facts if scored.checkpoint else {}
    control = not facts or is_control(facts["method"])
    step = None if control else facts["step"]
    data = benchmark.data.dataset.settings
    scope = f"{SUBSET}; " if data.limit or data.ids else ""
    for task, artifact in scored.evaluations.items():
        examples = benchmark.tasks[task].examples("val").fingerprint()
        shared = {
            "seed": recipe.seed,
            "coverage": benchmark.coverage,
            "generated": data.generated,
            "overlap": benchmark.overlap if not control or facts.get("imported_weights") else "none",
            "comparison": digest([examples, recipe.protocol.model_dump(mode="json")]),
        }
        for name, evaluation in json.loads((artifact.path / EVALUATIONS).read_bytes()).items():
            method = facts["method"] if name == MODEL else name
            place = {"method": method, "dataset": benchmark.data.dataset.name, "task": task, "step": step}
            yield place | {
                "metrics": [
                    place | row | shared | {"protocol": scope + row["protocol"]} for row in evaluation["scores"]
                ],
                "classes": evaluation["classes"],
                "samples": evaluation["samples"],
            }


def _all_finished(scored: list[Scored]) -> bool:
    """Whether every fold has its final checkpoint. A mean over folds at different stages would say nothing."""
    shares: dict[str, set[str]] = {}
    for item in scored:
        if item.checkpoint and (share := item.checkpoint.manifest["settings"].get("share")):
            shares.setdefault(item.benchmark.data.dataset.name, set()).add(share)
    return all("1" in found for found in shares.values())


def _means_over_folds(metrics: list[Row]) -> list[Row]:
    groups: dict[tuple[str, ...], dict[str, Row]] = {}
    for row in metrics:  # of several checkpoints, the last comes last
        dataset, _, fold = row["dataset"].rpartition("-split")
        if dataset and fold.isdigit():
            groups.setdefault((dataset, row["method"], row["task"], row["metric"]), {})[fold] = row
    means = []
    for (dataset, *_), by_fold in groups.items():
        rows = list(by_fold.values())
        mean = {name: statistics.fmean(row[name] for row in rows) for name in ("value", "coverage")}
        combined = {
            "dataset": dataset,
            "examples": sum(row["examples"] for row in rows),
            "low": None,
            "high": None,
            "protocol": f"mean over splits {', '.join(by_fold)}; the first: {rows[0]['protocol']}",
            "overlap": "; ".join(dict.fromkeys(row["overlap"] for row in rows)),
            "comparison": digest([row["comparison"] for row in rows]),
        }
        if len(rows) > 1:
            means.append(rows[0] | mean | combined)
    return means


def _model(scored: Scored, checkpoint: Artifact, workspace: Path) -> Row:
    curves = checkpoint.path / CURVES
    submissions = {task: artifact.path / SUBMISSION for task, artifact in scored.evaluations.items()}
    return {
        "method": checkpoint.facts["method"],
        "dataset": scored.benchmark.data.dataset.name,
        "step": checkpoint.facts["step"],
        "clips_encoded": checkpoint.facts.get("clips_encoded", 0),
        "checkpoint": _relative(checkpoint.path, workspace),
        "probes": {task: _relative(probe.path, workspace) for task, probe in (scored.probes or {}).items()},
        "evaluations": {task: _relative(artifact.path, workspace) for task, artifact in scored.evaluations.items()},
        "submissions": {task: _relative(path, workspace) for task, path in submissions.items() if path.exists()},
        "contents": {
            _relative(artifact.path, workspace): artifact.content
            for artifact in (checkpoint, *(scored.probes or {}).values())
        },
        "curves": json.loads(curves.read_bytes()) if curves.exists() else [],
    }


def _known_summaries(context: Context, benchmark: Benchmark) -> Row | None:
    """Where `mvp forecast` finds the training summaries: they are the first `count` texts of an artifact."""
    task = benchmark.tasks.get("boundary_free_summary")
    if not isinstance(task, Summary):
        return None
    texts = embedded_texts(context.store, context.models[context.recipe.probe.text_model], task.texts(), "cpu")
    return {"path": _relative(texts.path, context.store.workspace), "count": len(task.texts_of("train"))}


def _relative(path: Path, workspace: Path) -> str:
    return path.relative_to(workspace).as_posix()
