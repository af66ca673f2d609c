"""The trainings that came before: which one a re-evaluation scores, and why a run cannot use a saved one."""

import json
import os
from dataclasses import asdict
from fractions import Fraction
from pathlib import Path
from typing import Any

from data_specs.reading import some
from pipelines.config.invocation import under_torchrun
from pipelines.datasets.overlap import TRAINED_ON
from pipelines.datasets.recall import identity
from pipelines.datasets.types import VideoOrigin
from pipelines.store.artifacts import Artifact, Spec, Store
from pipelines.store.changes import changes
from pipelines.store.context import Context
from pipelines.store.files import digest, write_json
from pipelines.store.inventory import Inventory

About = dict[str, Any]  # a training's spec, its checkpoints' names, its videos' checksums by id, and notes


class TrainingRecord:
    """Pointers, in the workspace's `latest/`, to the last training of a run and of its dataset."""

    def __init__(self, context: Context, fold: int | None, settings: dict[str, Any]) -> None:
        recipe, self.store = context.recipe, context.store
        assert recipe.data.root
        data = identity(recipe.data, Inventory.origin_of(context.store, recipe.data.root))
        shards = recipe.shards.model_dump(mode="json", include={"fps", "short_side"})
        same = [settings, recipe.encoder.weights, shards, fold]
        # This run's own training; then another run's on this dataset; then its own from before `data` was edited.
        owners = ([data, context.run_id], data, context.run_id)
        self.pointers = [self._file("training", [same, owner]) for owner in owners]
        # The run's own, whatever its settings were; then one with these settings on this dataset.
        self.descriptions = [self._file("started", [context.run_id, fold]), self._file("started", [same, data])]
        self.of_the_dataset = (self.pointers[1], self.descriptions[1])
        self.skips_pretraining = context.skips_pretraining

    def checkpoint_names(self) -> dict[Fraction, str]:
        """Of the latest training with these settings, even if the data has changed since."""
        pointer = next((pointer for pointer in self.pointers if pointer.exists()), None)
        names = json.loads(pointer.read_bytes()) if pointer else {}
        return {Fraction(share): name for share, name in names.items()}

    def notes(self) -> list[str]:
        """What the run that began that training said of it."""
        names = list(self.checkpoint_names().values())
        described = (json.loads(file.read_bytes()) for file in self.descriptions if file.exists())
        return next((about.get("notes", []) for about in described if about["checkpoints"] == names), [])

    def note(self, specs: dict[Fraction, Spec], footage: list[VideoOrigin], notes: list[str]) -> None:
        if under_torchrun() and os.environ["RANK"] != "0":  # the list of videos can be long
            return
        names = {str(share): spec.name for share, spec in specs.items()}
        videos = {video.video_id: video.source for video in footage}
        about = {"spec": asdict(specs[max(specs)]), "checkpoints": [*names.values()], "videos": videos, "notes": notes}
        for file, content in (dict.fromkeys(self.pointers, names) | dict.fromkeys(self.descriptions, about)).items():
            # A run that needs no training must not hide the one that another run has made.
            if not (self.skips_pretraining and file in self.of_the_dataset and file.exists()):
                write_json(file, content)

    def why_passed_over(self, spec: Spec, footage: list[VideoOrigin]) -> str:
        """Empty unless saved work exists that a training of `spec` cannot use."""
        about = next((json.loads(file.read_bytes()) for file in self.descriptions if file.exists()), None)
        about = about or self._from_checkpoints()
        if not about or about.get("videos") == {}:  # the encoder was used as loaded
            return ""
        if spec.name in about["checkpoints"] or _has_state(self.store, spec.name):
            return ""
        if not any(_is_saved(self.store, name) for name in about["checkpoints"]):
            return ""
        if "spec" not in about:
            return "its training videos or their labels changed"
        videos = _changed_videos(about["videos"], {video.video_id: video.source for video in footage})
        others = changes(about["spec"], spec)
        if videos:  # which explains these
            others = [text for text in others if text not in ("training clips changed", "redactions changed")]
        return "; ".join(videos + others)

    def _from_checkpoints(self) -> About | None:
        """The first release left only the pointers."""
        names = list(self.checkpoint_names().values())
        for checkpoint in filter(None, (Artifact.open(self.store.path(name)) for name in reversed(names))):
            videos = {video["video_id"]: video["source"] for video in json.loads(checkpoint.read(TRAINED_ON))}
            spec = checkpoint.manifest | {"settings": checkpoint.manifest["settings"] | {"share": "1"}}
            return {"spec": spec, "checkpoints": names, "videos": videos}
        return {"checkpoints": names} if names else None

    def _file(self, kind: str, owner: Any) -> Path:
        return self.store.workspace / f"latest/{kind}-{digest(owner)}.json"


def finetuning_record(context: Context, owner: list[str]) -> Path:
    """The file with the spec of this run's last fine-tuning for one dataset, model and task."""
    return context.store.workspace / f"latest/started-{digest([context.run_id, owner])}.json"


def why_finetuned_again(context: Context, record: Path, spec: Spec) -> str:
    """Empty unless saved work exists that a fine-tuning of `spec` cannot use."""
    if not record.exists() or _has_state(context.store, spec.name):
        return ""
    earlier = json.loads(record.read_bytes())
    name = Spec(**earlier).name
    return "; ".join(changes(earlier, spec)) if _is_saved(context.store, name) else ""


def _has_state(store: Store, checkpoint: str) -> bool:
    return any((store.workspace / "training" / Path(checkpoint).name).glob("*.pt"))


def _is_saved(store: Store, checkpoint: str) -> bool:
    return _has_state(store, checkpoint) or store.path(checkpoint).exists()


def _changed_videos(before: dict[str, str | None], after: dict[str, str | None]) -> list[str]:
    groups = {
        "new training videos": after.keys() - before.keys(),
        "videos no longer trained on": before.keys() - after.keys(),
        "changed training videos": {name for name in before.keys() & after.keys() if before[name] != after[name]},
    }
    return [f"{what}: {some(names)}" for what, names in groups.items() if names]
