"""Gives a plan the cost of every stage, also of those whose inputs do not exist yet.

The shards stage projects how long its videos will be. Later stages are estimated from that stand-in.
"""

from collections import ChainMap
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from mvp.components import short_name
from pipelines.datasets.labels_alone import without_video
from pipelines.datasets.types import Dataset, Sharded
from pipelines.errors import BAD_INPUT
from pipelines.runner.execution import Execution
from pipelines.store.graph import Node
from pipelines.store.lookups import Cost, Lookup

if TYPE_CHECKING:
    from pipelines.runner.estimates import Estimator


CATALOG = Cost(15_000, 7, 0.1)
READ_BYTES_A_SEC = 4e8


class Outlook:
    """Must be shown the nodes in order."""

    def __init__(self, execution: Execution) -> None:
        self.context = execution.context
        self.values: ChainMap[Node, Any] = ChainMap({}, execution.outputs)  # None where there is no stand-in
        self.sharded: set[str] = set()
        self.encoders: set[str] = set()

    def follow(self, step: Node) -> None:
        """Takes a step that waits on an unbuilt stage."""
        first = step.arguments[0]
        lacks_input = isinstance(first, Node) and not self.values[first]
        self.values[step] = None if lacks_input else step.look_up(self.values).preview

    def cost(self, node: Node, lookup: Lookup[Any] | None) -> Cost:
        """Of a stage that is not cached. It has no lookup while it waits on another."""
        self.values[node] = lookup and lookup.preview
        if node.stage == "catalog":
            return CATALOG
        if node.stage == "shards":
            return self._shards(node, lookup or node.look_up(self.values))
        if node.stage == "overlap":
            self.values[node] = [self.values[need] for need in node.needs]
            return _scaled(self.estimator.overlap(self.values[node]), lookup)
        if node.stage == "embeddings" and (dataset := self._input(node, Dataset)) and dataset.catalog.features:
            return self._feature_files(node, dataset)
        if node.stage == "pretrain" and lookup is None and self._training_stays(node):
            return Cost()
        return self._with_models(node, lookup)

    @cached_property
    def estimator(self) -> "Estimator":
        from pipelines.runner.estimates import Estimator  # loads torch

        return Estimator(self.context)

    def _shards(self, node: Node, lookup: Lookup[Sharded]) -> Cost:
        assert lookup.project
        self.values[node], cost = lookup.project()
        is_first_fold = node.dataset not in self.sharded
        self.sharded.add(node.dataset)
        return cost if is_first_fold else Cost()

    def _feature_files(self, node: Node, dataset: Dataset) -> Cost:
        """They are read once and not copied."""
        files = dataset.catalog.features
        assert files
        self.values[node] = SimpleNamespace(data=without_video(self.context, dataset))
        size = sum(path.stat().st_size for path in {files.path(video_id) for video_id in files.video_ids})
        return Cost(20_000 + 200 * len(files.video_ids), 48, size / READ_BYTES_A_SEC)

    def _training_stays(self, node: Node) -> bool:
        """Whether the videos that change are none of those that it was trained on."""
        if not (self.context.store.path("checkpoint").exists() and all(self.values[need] for need in node.needs)):
            return False
        try:
            return node.look_up(self.values).cached
        except BAD_INPUT:  # which the real videos may not bear out
            return False

    def _with_models(self, node: Node, lookup: Lookup[Any] | None) -> Cost:
        from pipelines.datasets.evaluation_sets import EvaluationSet
        from pipelines.stages.evaluate import look_up_controls
        from pipelines.stages.features import look_up_finetuned_features

        estimator, frozen = self.estimator, self.context.recipe.encoder.frozen
        data, scored = self._input(node, Sharded), self._input(node, EvaluationSet)
        if data and (files := data.dataset.catalog.features):
            estimator.files_width = files.width
        if node.stage == "control":
            return estimator.checkpoint()
        if scored is None:
            assert data
            if node.stage == "pretrain":
                return estimator.pretrain(data)
            encoder = "pretrained" if node.keywords.get("load_weights", True) else "random"
            weights = Cost() if encoder in self.encoders else estimator.stored_encoder()
            self.encoders.add(encoder)
            return weights + _scaled(estimator.frozen_embeddings(data, encoder), lookup)
        if files := scored.data.dataset.catalog.features:
            estimator.files_width = files.width
        if node.stage == "embeddings":
            return _scaled(estimator.features(scored) + estimator.trained_rows(scored), lookup)
        if node.function is look_up_finetuned_features:
            return estimator.features(scored, [task.examples("val") for task in scored.tasks.values()])
        if node.stage == "features":  # a trained encoder's features are counted with its embeddings stage
            return _scaled(estimator.features(scored), lookup) if frozen else Cost()
        if node.stage == "finetune":
            return estimator.finetune(scored, short_name(node.arguments[1]))
        if node.stage == "probe":
            return estimator.probes(scored)
        return estimator.evaluations(scored, of_model=node.function is not look_up_controls)

    def _input[Kind](self, node: Node, kind: type[Kind]) -> Kind | None:
        return next((self.values[need] for need in node.needs if isinstance(self.values[need], kind)), None)


def _scaled(whole: Cost, lookup: Lookup[Any] | None) -> Cost:
    """A stage that knows its inputs knows how much of its work is stored already."""
    return whole * min(lookup.disk_bytes / (whole.disk_bytes or 1), 1) if lookup else whole
