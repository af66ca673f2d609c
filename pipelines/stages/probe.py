"""Fits each task's head on the frozen features of its training examples."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mvp.tasks.base import Task
from pipelines.benchmark import Benchmark
from pipelines.checkpoints import save_tensors
from pipelines.context import Context
from pipelines.devices import free_devices
from pipelines.hub import model_content
from pipelines.jobs import Job, all_of, artifact_job
from pipelines.stages.features import Features
from pipelines.store import Artifact, Spec
from pipelines.text import text_spec, text_vectors

VERSION = 1
PROBE = "probe.safetensors"


def task_settings(context: Context, task: Task) -> dict[str, Any]:
    recipe = context.recipe
    return {
        "task": task.name,
        "seed": recipe.seed,
        "probe": recipe.probe.model_dump(mode="json", exclude={"text_model", "features"}),
        "protocol": recipe.protocol.model_dump(mode="json"),
    }


def training_inputs(context: Context, task: Task) -> dict[str, Any]:
    inputs = {"training examples": task.examples("train").fingerprint()}
    if texts := task.texts():
        model = context.models[context.recipe.probe.text_model]
        context.store.hold(text_spec(context.store, model, texts).name)
        inputs["text model"] = model_content(context.store, model)
    return inputs


def texts_of(context: Context, task: Task, device: str = "cpu") -> np.ndarray | None:
    if not (texts := task.texts()):
        return None
    return text_vectors(context.store, context.models[context.recipe.probe.text_model], texts, device)


def probe_job(context: Context, benchmark: Benchmark, features: Features) -> Job[dict[str, Artifact]]:
    def write(task: Task, folder: Path) -> dict[str, Any]:
        examples = task.examples("train")
        with free_devices(context.store, context.recipe.compute, most=1) as (device,):
            texts = texts_of(context, task, device)
            save_tensors(
                folder / PROBE, task.fit(features.of(examples), texts, seed=context.recipe.seed, device=device)
            )
        return {"examples": len(examples)}

    jobs = {}
    for name, task in benchmark.tasks.items():
        inputs = training_inputs(context, task) | {"features": features.content(task.examples("train"))}
        spec = Spec("probe", VERSION, task_settings(context, task), inputs)
        jobs[name] = artifact_job(context.store, spec, partial(write, task), force="probe" in context.force)
    return all_of(jobs, context.store.path("probe"))
