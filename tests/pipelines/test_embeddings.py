"""Embeddings from an encoder: made once, stored compactly, and the same however the work is shared."""

import hashlib
import json
import subprocess
import sys
import weakref
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from torch.multiprocessing.reductions import StorageWeakRef

from mvp.backbone import Backbone
from mvp.encoders.conv import Conv
from mvp.encoders.precomputed import Precomputed
from pipelines.api import run
from pipelines.config.invocation import Invocation
from pipelines.forecast import forecast
from pipelines.inference.export import export
from pipelines.loading.reader import ClipReader
from pipelines.models.checkpoints import load_backbone
from pipelines.models.embedder import Embedder
from pipelines.models.packs import Packs
from pipelines.runner.drop import drop_videos
from pipelines.runner.execution import Execution
from pipelines.runner.housekeeping import collect_garbage, verify
from pipelines.runner.preflight import checked_recipe
from pipelines.runner.run import execute
from pipelines.runner.sweep import sweep
from pipelines.store.artifacts import Spec, Store
from tests.pipelines.test_datasets import stand_in

VIDEOS, CLIPS = 9, 72  # of the small demo
BRIEF_SEQUENCE = ("head_options.sequence.updates=2", "head_options.sequence.members=1")


@pytest.fixture
def frozen(demo_run):
    """The demo's own checkpoint, as a pretrained encoder."""
    (checkpoint,) = (stage.path for stage in demo_run.result.stages if stage.name == "pretrain")
    encoder = ("encoder.frozen=true", f"encoder.weights={checkpoint}/backbone.safetensors")
    return (*demo_run.overrides, *encoder, "tasks=order_agnostic", "pretrain.checkpoints=1")


@pytest.fixture
def encoded(monkeypatch):
    """How often each input has passed through the encoder, but for the black one that shows its map's shape."""
    counts, encode = Counter(), Conv.encode

    def counting(self, clips):
        counts.update(hashlib.sha256(clip.numpy().tobytes()).digest() for clip in clips if clip.any())
        return encode(self, clips)

    monkeypatch.setattr(Conv, "encode", counting)
    return counts


def embedded(workspace, *words, **how):
    invocation = Invocation("demo", words, workspace, until="embeddings", **how)
    execution = Execution(invocation, checked_recipe(invocation), Store(workspace))
    execution.run()
    return execution.outputs_of("embeddings")[0]


def all_rows(found):
    return np.concatenate([found.rows(video_id).rows for video_id in sorted(found.contents)]).astype(np.float32)


def built(result):
    return {stage.name for stage in result.stages if stage.status == "built"}


def test_a_sweep_over_methods_seeds_heads_and_protocols_encodes_no_clip_twice(workspace, frozen, encoded):
    grid = ("pretrain.method=mvp,cpc", "seed=0,1", "protocol.observed=2,3")
    assert sweep(Invocation("demo", (*frozen, *grid), workspace)).error is None
    run("demo", *frozen, "probe.head=sequence", "tasks=boundary_free", *BRIEF_SEQUENCE, workspace=workspace)
    for method in ("mvp-centred", "dpc", "none"):
        run("demo", *frozen, f"pretrain.method={method}", "tasks=boundary_free", workspace=workspace, until="features")
    assert encoded.total() == VIDEOS * CLIPS
    (stored,) = workspace.glob("artifacts/encoder/*/backbone.safetensors")
    assert any(name.startswith("encoder.") for name in load_file(stored))
    on_embeddings = [
        path for path in workspace.glob("artifacts/checkpoint/*/backbone.json") if "embeddings" in path.read_text()
    ]
    names = {name for path in on_embeddings for name in load_file(path.with_suffix(".safetensors"))}
    assert len(on_embeddings) > 8 and {name.partition(".")[0] for name in names} == {"aggregator"}


@pytest.mark.parametrize("frames", [8, 2, 16])
def test_a_row_is_the_grid_of_the_input_that_ends_with_its_clip(demo_run, workspace, frames):
    found = embedded(workspace, *demo_run.overrides, "encoder.frozen=true", f"encoder.frames={frames}")
    embeddings, reader = found.rows("val-0001"), ClipReader(found.data.shards.index, ["val-0001"])
    np.testing.assert_allclose(embeddings.complete_sec, 0.8 * np.arange(1, CLIPS + 1))
    embedder, plain = Embedder(load_backbone(found.encoder.path)), load_backbone(found.encoder.path).encoder
    for clip in (0, 5, CLIPS - 1):
        view = embedder.view(clip, (40, 40))
        assert view.frames.tolist() == [max(frame, 0) for frame in range(8 * clip + 8 - frames, 8 * clip + 8)]
        pixels, row = reader.read(view, 32)[None], embeddings.rows[clip].astype(np.float32)
        exact = plain((torch.from_numpy(pixels).movedim(4, 1) / 255 - 0.45) / 0.225)[0].mean(0).flatten(0, 1)
        np.testing.assert_allclose(embedder.embed(pixels)[0], row, atol=0.01 * abs(row).max())
        assert torch.cosine_similarity(exact, torch.from_numpy(row)).min() > 0.999


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 5))
def test_regions_are_equal_cells_of_the_map(down, across, grid):
    maps = torch.randn(1, 2, down, across, 3, generator=torch.Generator().manual_seed(0))
    cells = min(grid, down), min(grid, across)
    fine = maps[0].mean(0).repeat_interleave(cells[0], 0).repeat_interleave(cells[1], 1)
    expected = fine.view(cells[0], down, cells[1], across, 3).mean((1, 3)).flatten(0, 1)
    np.testing.assert_allclose(Embedder(Backbone(Precomputed(3, 1), "mean"), grid).rows(maps)[0], expected, atol=2e-3)


def test_a_stopped_run_keeps_each_finished_video(workspace, frozen, encoded, monkeypatch):
    counting = Conv.encode

    def stopping(self, clips):
        if encoded.total() > 2.5 * CLIPS:
            raise KeyboardInterrupt
        return counting(self, clips)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Conv, "encode", stopping)
        embedded(workspace, *frozen, "compute.feature_batch=10")
    encoded.clear()
    resumed = all_rows(embedded(workspace, *frozen))
    assert encoded.total() == (VIDEOS - 2) * CLIPS
    again = all_rows(embedded(workspace, *frozen, force=("embeddings",)))
    assert encoded.total() == (2 * VIDEOS - 2) * CLIPS
    np.testing.assert_allclose(resumed, again, atol=0.02 * abs(again).max())


def test_only_the_maps_of_one_window_stay_in_memory_and_no_rows(tmp_path, monkeypatch):
    maps, rows, alive, make_maps, make_rows = [], [], [], Embedder.maps, Embedder.rows

    def noting_maps(self, clips):
        alive.append((sum(not ref.expired() for ref in maps), sum(ref() is not None for ref in rows)))
        maps.append(StorageWeakRef((made := make_maps(self, clips)).untyped_storage()))
        return made

    def noting_rows(self, own):
        rows.append(weakref.ref(made := make_rows(self, own).copy()))
        return made

    monkeypatch.setattr(Embedder, "maps", noting_maps)
    monkeypatch.setattr(Embedder, "rows", noting_rows)
    words = ("demo.train_videos=2", "demo.val_videos=1", "pretrain.steps=1", "pretrain.batch_size=2", "encoder.width=8")
    words += ("tasks=boundary_free", "protocol.span_sec=3.2", "compute.feature_batch=2")  # windows of four clips
    embedded(tmp_path, *words)
    assert len(maps) == len(rows) >= 3 * CLIPS // 2
    assert (np.max(alive, axis=0) <= [3, 1]).all()  # batches, of a video's 36


def test_a_dropped_videos_rows_go_and_those_that_shared_its_packs_stay(workspace, frozen, encoded):
    def stored():
        packs = (json.loads(path.read_bytes()) for path in workspace.glob("artifacts/*-*/*/manifest.json"))
        return {(pack["kind"], own["video_id"]) for pack in packs for own in pack["facts"]["videos"].values()}

    words = (*frozen, "pretrain.method=none")
    run("demo", *words, workspace=workspace, until="features")
    before, rows = stored(), embedded(workspace, *words).rows("train-0003").rows.copy()
    own = {(kind, video_id) for kind, video_id in before if video_id == "train-0001"}
    assert {kind.partition("-")[0] for kind, _ in own} == {"thumbnails", "embeddings", "features"}
    drop_videos(workspace, ["train-0001"])
    collect_garbage(workspace, delete=True)
    assert stored() == before - own and not verify(workspace)["damaged"]
    assert np.array_equal(embedded(workspace, *words).rows("train-0003").rows, rows)
    assert encoded.total() == VIDEOS * CLIPS


def test_a_thousand_short_videos_make_few_files_and_each_is_found_again(tmp_path):
    packs = Packs(Store(tmp_path), Spec("embeddings", 1, {}, {}))
    videos = {str(number): np.full((12, 2, 3), number, np.float16) for number in range(1000)}
    with packs.writing() as writer:
        for key, rows in videos.items():
            writer.append(rows[:5])
            writer.append(rows[5:])
            writer.end_video(key, key)
        writer.append(videos["7"])  # of one that is not finished
    assert len(list(tmp_path.rglob("*"))) < 100
    assert all(np.array_equal(entry.read(), videos[key]) for key, entry in packs.require(videos).items())


@pytest.mark.acceptance
@pytest.mark.parametrize("launcher", ["processes", "torchrun"])
def test_several_processes_store_what_one_does(workspace, frozen, encoded, launcher):
    if launcher == "processes":
        embedded(workspace, *frozen, "compute.cpu_ranks=3", "pretrain.batch_size=6")
    else:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3", "--master-addr=127.0.0.1"]
        command = ["-m", "flows", "pretrain", "demo", *frozen, "pretrain.batch_size=6", "--workspace", workspace]
        subprocess.run([*torchrun, *command], check=True, capture_output=True, timeout=300)
    packs = [json.loads(path.read_bytes()) for path in workspace.glob("artifacts/embeddings-*/*/manifest.json")]
    assert [len(pack["facts"]["videos"]) for pack in packs] == [3, 3, 3]
    shared = all_rows(embedded(workspace, *frozen))
    assert not encoded
    alone = all_rows(embedded(workspace, *frozen, force=("embeddings",)))
    np.testing.assert_allclose(shared, alone, atol=0.02 * abs(alone).max())


def test_a_trained_encoder_makes_rows_and_window_features_in_one_pass(demo_run, workspace, encoded):
    words = (*demo_run.overrides, "protocol.observed=3")
    assert all_rows(embedded(workspace, *words)).shape == (VIDEOS * CLIPS, 4, 64)
    run("demo", *words, workspace=workspace, until="features")
    assert encoded.total() == 2 * VIDEOS * CLIPS  # for the method, and for its control


def test_the_cache_size_retrains_only_if_other_videos_fit_and_the_result_names_them(workspace, frozen):
    first = run("demo", *frozen, workspace=workspace)
    assert {row["method"] for row in first.metrics} == {"mvp", "as-loaded", "blind"}
    assert built(run("demo", *frozen, workspace=workspace)) == set()
    assert collect_garbage(workspace)["items"] == []
    assert built(run("demo", *frozen, "pretrain.cache_gb=99", workspace=workspace)) == set()
    two_videos = 2.5 * CLIPS * 4 * 64 * 2 / 1e9  # clips, regions, channels, bytes
    for _ in range(2):
        small = run("demo", *frozen, f"pretrain.cache_gb={two_videos}", workspace=workspace, until="pretrain")
        fitted = [video["video_id"] for video in json.loads(Path(small.stages[-1].path, "videos.json").read_bytes())]
        assert len(fitted) == 2
        assert any("2 of 6" in note and ", ".join(fitted) in note for note in small.notes)
    again = execute(Invocation("demo", (*frozen, f"pretrain.cache_gb={two_videos}"), workspace, reevaluate=True))
    assert any("2 of 6" in note for note in again.notes)


@pytest.mark.acceptance
def test_random_init_is_scored_on_request_with_other_weights(workspace, frozen, encoded):
    result = run("demo", *frozen, "pretrain.random_init_control=true", workspace=workspace)
    assert {row["method"] for row in result.metrics} == {"mvp", "as-loaded", "random-init", "blind"}
    assert encoded.total() == 2 * VIDEOS * CLIPS


def test_an_exported_model_carries_its_frozen_encoder(workspace, frozen, tmp_path):
    result = run("demo", *frozen, "tasks=boundary_free", workspace=workspace)
    video = next(workspace.glob("demo/*/v2/full_scale/val-0000.mp4"))
    expected = forecast(result.run, video, 20, workspace)
    folder = export(result.run, tmp_path / "model", workspace)
    (workspace / "artifacts").rename(workspace / "gone")
    assert forecast(folder, video, 20) == expected


def test_recognition_and_retrieval_read_the_same_rows_and_the_loaded_encoder_is_listed_once(frozen, tmp_path, encoded):
    for number in range(12):
        stand_in(tmp_path / f"videos/{'ab'[number % 2]}/{number}.mp4", 1.6)
    words = ("encoder.name=conv", *(word for word in frozen if word.startswith("encoder.")), "probe.epochs=2")
    words += (f"data.root={tmp_path / 'videos'}", "tasks=recognition,retrieval")
    result = run("folder", *words, workspace=tmp_path / "workspace")
    assert (encoded.total(), max(encoded.values())) == (24, 1)
    rows = [(row["method"], row["task"]) for row in result.metrics if row["metric"] in ("top1", "recall_at_1")]
    assert sorted(row for row in rows if row[0] != "blind") == [("none", "recognition"), ("none", "retrieval")]
    crops = execute(Invocation("folder", (*words, "protocol.spatial_views=10"), tmp_path / "workspace"))
    assert crops.error is None and len(encoded) > 240  # other crops are other inputs
