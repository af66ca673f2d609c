"""The pretrain stage: trains an encoder with its aggregator, or an aggregator alone on embeddings."""

import hashlib
import json
import logging
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

from data_specs.errors import DataError
from data_specs.reading import some
from mvp.components import short_name
from mvp.config import Settings, SettingsError
from mvp.objectives import OBJECTIVES
from mvp.objectives.base import Objective
from mvp.requests import CLIP_FRAMES, Corpus
from pipelines.config.keyed import keyed
from pipelines.config.recipe import Recipe
from pipelines.datasets.corpus import corpus_of
from pipelines.datasets.overlap import evaluated_elsewhere
from pipelines.datasets.types import Sharded, VideoOrigin
from pipelines.models.checkpoints import AggregatorBlueprint, Blueprint, write_checkpoint
from pipelines.models.feeds import Feed, PixelFeed, RowFeed
from pipelines.models.rows import Embedded
from pipelines.models.starts import blueprint_of, encoder_key, weights_input
from pipelines.store.artifacts import MANIFEST, Artifact, Spec
from pipelines.store.context import Context
from pipelines.store.files import digest
from pipelines.store.lookups import Lookup
from pipelines.training import health
from pipelines.training.dry_run import method_options, why_not_trainable
from pipelines.training.earlier import TrainingRecord
from pipelines.training.launch import CURVES, Training, run_training, training_name

VERSION = 1
FINAL = Fraction(1)
OBSTACLE = "why it was not pretrained"
UNREAD = (
    "The encoder is frozen and the head reads its embeddings, so pretraining could change no score. "
    "It counts with probe.head=linear or encoder.frozen=false."
)

Checkpoints = dict[Fraction, Artifact]  # by share of the training steps

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pretraining(Training):
    blueprint: Blueprint | AggregatorBlueprint
    method: type[Objective]
    method_name: str
    options: Settings
    corpus: Corpus
    trained_on: list[VideoOrigin]

    def objective(self) -> Objective:
        return self.method(self.blueprint.build(), self.options, self.corpus)

    def write(self, folder: Path, objective: Objective) -> dict[str, Any]:
        backbone = objective.backbone
        sampled = [self.trained_on[row] for row in objective.usable_videos()]
        rank = health.feature_rank(objective, self.feed, self.settings.batch_size // self.settings.accumulate)
        warnings = health.loss_warnings(objective, json.loads((folder / CURVES).read_bytes()))
        return write_checkpoint(folder, backbone, self.blueprint, self.method_name, sampled) | {
            "videos_sampled": len(sampled),
            "feature_rank": rank,
            "notes": health.sampling_notes(len(sampled), len(self.trained_on)),
            "warnings": warnings + health.collapse_warnings(rank, backbone.width),
        }


def published_shares(recipe: Recipe) -> list[Fraction]:
    count = 1 if recipe.pretrain.method == "none" else recipe.pretrain.checkpoints
    return [Fraction(number + 1, count) for number in range(count)]


def evaluated_shares(recipe: Recipe) -> list[Fraction]:
    return published_shares(recipe) if recipe.pretrain.evaluate_all_checkpoints else [FINAL]


def latest_checkpoints(context: Context, fold: int | None) -> Checkpoints:
    """What the latest training with these settings has published so far, even if the data has changed since."""
    record = TrainingRecord(context, fold, _training_settings(context.recipe))
    names = record.checkpoint_names()
    context.notes.extend(record.notes())
    for name in names.values():
        context.store.hold(name)
    found = {share: Artifact.open(context.store.path(name)) for share, name in names.items()}
    optional = context.recipe.pretrain.optional
    return {
        share: kept for share, kept in found.items() if kept and (optional or OBSTACLE not in kept.manifest["inputs"])
    }


def look_up_pretrain(
    context: Context, fold: int | None, data: Sharded, embedded: Embedded | None, *transfers: Sharded
) -> Lookup[Checkpoints]:
    recipe, store, method = context.recipe, context.store, context.recipe.pretrain.method
    inputs, footage = weights_input(context) | (embedded.origin if embedded else {}), []
    notes: list[str] = []
    if context.skips_pretraining:
        inputs[OBSTACLE] = UNREAD
    elif method != "none":
        footage = _training_footage(data, transfers)
        if embedded:
            footage, notes = _fitting(footage, embedded, recipe.pretrain.cache_gb)
        video_ids = [video.video_id for video in footage]
        corpus = corpus_of(data, video_ids, recipe.shards.fps, labelled=OBJECTIVES[method].uses_labels)
        contents = (
            embedded.contents if embedded else {name: video.content for name, video in data.shards.videos.items()}
        )
        inputs["training clips"] = digest([contents[video_id] for video_id in video_ids])
        inputs["redactions"] = hashlib.sha256(corpus.stretches.tobytes()).hexdigest()
        inputs["labels"] = digest([hashlib.sha256(corpus.actions.tobytes()).hexdigest(), corpus.class_counts])
        if obstacle := why_not_trainable(recipe, corpus):
            inputs[OBSTACLE] = obstacle
    settings = _training_settings(recipe)
    specs = {s: Spec("checkpoint", VERSION, settings | {"share": str(s)}, inputs) for s in published_shares(recipe)}
    needed = evaluated_shares(recipe)
    store.hold(training_name(specs[FINAL]))
    found = {share: store.find(spec) for share, spec in specs.items()}
    # Once per command, although cells of a sweep may share the checkpoint.
    force = "pretrain" in context.force and not _is_newer(found[FINAL], context.started)
    cached = not force and all(found[share] for share in needed)
    record = TrainingRecord(context, fold, settings)
    reason = "" if cached or not context.pretrains else record.why_passed_over(specs[FINAL], footage)

    def run() -> tuple[Checkpoints, Path]:
        if reason:
            context.notes.append(f"Pretraining starts from step 0, and the saved training is kept aside: {reason}.")
            log.warning("%s", context.notes[-1])
        record.note(specs, footage, notes)
        context.notes.extend(notes)
        if OBSTACLE in inputs:
            context.notes.append(f"Not pretraining, so the encoder is used as loaded. {inputs[OBSTACLE]}")
            log.warning("%s", context.notes[-1])
        if method == "none" or OBSTACLE in inputs:
            for share in needed:
                store.build(specs[share], partial(_write_untrained, context, embedded), force=force)
        elif not cached:
            _train(context, data, embedded, footage, corpus, specs, force)
        checkpoints = {share: store.require(specs[share]) for share in needed}
        return checkpoints, checkpoints[FINAL].path

    preview = {share: store.require(specs[share]) for share in needed} if cached else None
    return Lookup(cached, run, {"checkpoint": specs[FINAL]}, reason, preview=preview)


def _is_newer(checkpoint: Artifact | None, time: float) -> bool:
    return checkpoint is not None and (checkpoint.path / MANIFEST).stat().st_mtime > time


def _training_footage(data: Sharded, transfers: tuple[Sharded, ...]) -> list[VideoOrigin]:
    usable = [video for video in data.footage("train") if video.source]
    left_out = set(evaluated_elsewhere(data, transfers))
    if all(video.video_id in left_out for video in usable):
        raise DataError(f"{data.dataset.name} has no usable training video outside the evaluation sets. Add some.")
    return sorted(video for video in usable if video.video_id not in left_out)


def _fitting(footage: list[VideoOrigin], embedded: Embedded, cache_gb: float) -> tuple[list[VideoOrigin], list[str]]:
    """The videos that have embeddings for pretraining, and a note if that is not all of them."""
    fitting = [video for video in footage if video.video_id in embedded.for_pretraining]
    if not fitting:
        raise SettingsError(f"No training video's embeddings fit in pretrain.cache_gb={cache_gb:g}. Raise it.")
    note = (
        f"Pretraining had only the {len(fitting)} of {len(footage)} training videos whose embeddings fit in "
        f"pretrain.cache_gb={cache_gb:g}: {some(video.video_id for video in fitting)}."
    )
    return fitting, [note] * (len(fitting) < len(footage))


def _write_untrained(context: Context, embedded: Embedded | None, folder: Path) -> dict[str, Any]:
    blueprint = blueprint_of(context, "mean", embedded)
    return write_checkpoint(folder, blueprint.build(), blueprint, "none", [])


def _train(
    context: Context,
    data: Sharded,
    embedded: Embedded | None,
    footage: list[VideoOrigin],
    corpus: Corpus,
    specs: dict[Fraction, Spec],
    force: bool,
) -> None:
    recipe, method = context.recipe, context.recipe.pretrain.method
    blueprint, options = blueprint_of(context, OBJECTIVES[method].aggregator, embedded), method_options(recipe, method)
    video_ids = [video.video_id for video in footage]
    feed: Feed = PixelFeed(data.shards.index, video_ids)
    if embedded:
        feed = RowFeed(embedded.rows, video_ids, CLIP_FRAMES / recipe.shards.fps)
    training = Pretraining(
        title=f"Pretraining {short_name(method)}",
        store=context.store,
        outputs=specs,
        needed=frozenset(evaluated_shares(recipe)),
        settings=recipe.pretrain,
        compute=recipe.compute,
        seed=recipe.seed,
        feed=feed,
        videos=len(video_ids),
        force=force,
        blueprint=blueprint,
        method=OBJECTIVES[method],
        method_name=short_name(method),
        options=options,
        corpus=corpus,
        trained_on=footage,
    )
    run_training(training)


def _training_settings(recipe: Recipe) -> dict[str, Any]:
    method, name = recipe.pretrain.method, short_name(recipe.pretrain.method)
    settings = {"seed": recipe.seed, **encoder_key(recipe.encoder), "pretrain": {"method": name}}
    if method == "none":
        return settings
    return settings | {
        "pretrain": {"method": name, **recipe.pretrain.optimisation()},
        "objectives": {name: keyed(method_options(recipe, method))},
        "data": {"flip": recipe.data.flip},
        **OBJECTIVES.key(method),
    }
