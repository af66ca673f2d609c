"""Scores fitted probes on the validation examples, and the controls that see no video."""

import json
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import load_file

from mvp.tasks.base import Task
from mvp.tasks.evaluation import Evaluation
from pipelines.benchmark import Benchmark
from pipelines.context import Context
from pipelines.jobs import Job, all_of, artifact_job
from pipelines.stages.features import Features
from pipelines.stages.probe import PROBE, task_settings, texts_of, training_inputs
from pipelines.store import Artifact, Spec

VERSION = 2
EVALUATIONS = "evaluations.json"
PREDICTIONS = "predictions.npz"
SUBMISSION = "submission.json"
MODEL = "model"  # stands for the method's name, since methods with equal weights share their artifacts


@dataclass(frozen=True)
class Scored:
    benchmark: Benchmark
    evaluations: dict[str, Artifact]  # by task
    checkpoint: Artifact | None = None  # None for the controls that see no video
    probes: dict[str, Artifact] | None = None


def evaluate_job(
    context: Context, benchmark: Benchmark, features: Features, probes: dict[str, Artifact]
) -> Job[Scored]:
    seed = context.recipe.seed

    def write(task: Task, folder: Path) -> dict[str, Any]:
        state, examples = load_file(probes[task.name].path / PROBE), benchmark.examples(task.name)
        evaluation = task.evaluate(state, features.of(examples["val"]), texts_of(context, task), seed=seed)
        np.savez(
            folder / PREDICTIONS, keys=np.array(examples["val"].keys), allow_pickle=False, **evaluation.predictions
        )
        if len(examples.get("test", ())):
            submission = task.submission(state, features.of(examples["test"]), seed=seed)  # type: ignore[attr-defined]
            (folder / SUBMISSION).write_text(json.dumps(submission))
        return _write_evaluations(folder, {MODEL: evaluation})

    jobs = {}
    for name, probe in probes.items():
        task, inputs = benchmark.tasks[name], {"probe": probe.content}
        for split, examples in benchmark.examples(name).items():
            if split != "train":
                inputs |= {f"{split} examples": examples.fingerprint(), f"{split} features": features.content(examples)}
        jobs[name] = _job(context, task, inputs, partial(write, task))
    job = all_of(jobs, context.store.path("evaluation"))
    return job.then(lambda evaluations: Scored(benchmark, evaluations, features.checkpoint, probes))


def controls_job(context: Context, benchmark: Benchmark) -> Job[Scored]:
    def write(task: Task, folder: Path) -> dict[str, Any]:
        return _write_evaluations(folder, task.controls(texts_of(context, task), seed=context.recipe.seed))

    jobs = {
        name: _job(context, task, {"val examples": task.examples("val").fingerprint()}, partial(write, task))
        for name, task in benchmark.tasks.items()
    }
    return all_of(jobs, context.store.path("evaluation")).then(lambda evaluations: Scored(benchmark, evaluations))


def _job(context: Context, task: Task, inputs: dict[str, Any], write: Any) -> Job[Artifact]:
    spec = Spec("evaluation", VERSION, task_settings(context, task), training_inputs(context, task) | inputs)
    return artifact_job(context.store, spec, write, force="evaluate" in context.force)


def _write_evaluations(folder: Path, evaluations: dict[str, Evaluation]) -> dict[str, Any]:
    plain = {
        method: {
            "scores": [asdict(score) for score in found.scores],
            "classes": found.classes,
            "samples": found.samples,
        }
        for method, found in evaluations.items()
    }
    (folder / EVALUATIONS).write_text(json.dumps(plain))
    return {}
