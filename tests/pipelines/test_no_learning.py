"""A training that learns nothing is never reported as better than its controls."""

import numpy as np
import pytest
from safetensors.torch import save_file

from mvp.backbone import Backbone
from mvp.encoders import build_encoder
from mvp.encoders.settings import EncoderSettings
from pipelines.api import run
from pipelines.config.invocation import Invocation
from pipelines.runner.run import execute
from tests.videos import write_video

NO_LEARNING = ("pretrain.method=mvp-centred", "pretrain.steps=1", "pretrain.learning_rate=1e-12")


@pytest.fixture(scope="module")
def shared_workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("no-learning")


@pytest.mark.acceptance
@pytest.mark.parametrize("seed", [11, 12, 13])
@pytest.mark.parametrize("frozen", ["true", "false"])
@pytest.mark.parametrize("recipe", ["demo-methods", "thermal-methods"])
def test_it_gets_no_credit(request, shared_workspace, recipe, frozen, seed):
    words = [*NO_LEARNING, f"encoder.frozen={frozen}", f"seed={seed}"]
    if recipe == "thermal-methods":
        words.append(f"data.root={request.getfixturevalue('real_data') / 'datasets/thermal'}")
    result = run(recipe, *words, workspace=shared_workspace)
    against_its_start = {row["outcome"] for row in result.differences if row["control"] == "random-init"}
    assert against_its_start == {"unclear"}
    assert result.verdicts and "better" not in {verdict["outcome"] for verdict in result.verdicts}


@pytest.fixture(scope="module")
def cycle(tmp_path_factory):
    """`folder` with frozen weights, on a cycle of five steps that each light a stripe. One video has no labels."""
    folder, rng, lines = tmp_path_factory.mktemp("cycle"), np.random.default_rng(0), ["video,start,end,label,split"]
    (root := folder / "videos").mkdir()
    for offset, split in enumerate([*["train"] * 4, *["val"] * 3, None]):

        def picture(number, width, height, offset=offset):
            pixels = rng.integers(0, 60, (4, 4, 3), np.uint8).repeat(height // 4, 0).repeat(width // 4, 1)
            step = (number // 32 + offset) % 5
            pixels[:, 6 * step : 6 * step + 6, step % 3] = 130 + 25 * step
            return pixels

        write_video(root / f"{offset}.mp4", 320, 10, size=(32, 32), picture=picture)
        lines += [f"{offset}.mp4,{3.2 * n},{3.2 * (n + 1)},step {(n + offset) % 5},{split}" for n in range(10) if split]
    (root / "labels.csv").write_text("\n".join(lines))
    encoder = build_encoder(EncoderSettings(name="conv", size=16, width=16), load_weights=False)
    save_file({n: t.contiguous() for n, t in Backbone(encoder, "mean").state_dict().items()}, folder / "w.safetensors")
    words = (f"data.root={root}", "encoder.name=conv", "encoder.size=16", "encoder.width=16", "encoder.frozen=true")
    words += (f"encoder.weights={folder / 'w.safetensors'}", "tasks=boundary_free", "shards.workers=1")
    words += ("probe.futures=20", "protocol.horizon=3", "head_options.sequence={updates: 5, members: 1}")

    def run_cycle(*more, recipe="folder", **how):
        return execute(Invocation(recipe, (*words, *more), folder / "workspace", **how))

    return run_cycle


def scores_of(result, method):
    return {row["metric"]: row["value"] for row in result.metrics if row["method"] == method}


def test_an_untrained_aggregator_gets_no_credit_for_knowing_which_clip_is_last(cycle):
    result = cycle(*NO_LEARNING, "probe.head=linear")
    loaded = scores_of(result, "as-loaded")
    assert scores_of(result, "mvp-centred") == pytest.approx(loaded, abs=0.001)
    assert loaded["next_top1"] > 0.7 > 2 * scores_of(result, "blind")["next_top1"]
    assert [verdict["outcome"] for verdict in result.verdicts] == ["unclear"]


def test_a_pretraining_that_no_head_reads_is_left_out_unless_it_is_asked_for(cycle):
    result = cycle()
    assert {row["method"] for row in result.metrics} == {"none", "blind", "clock"}
    assert result.shards["videos"] == 7 and "pretraining could change no score" in " ".join(result.notes)
    assert not any("mvp" in stage.subject for stage in result.stages)
    assert "Pretraining" not in " ".join(result.verdicts[0]["in_plain_words"])
    assert scores_of(cycle(reevaluate=True), "none") == scores_of(result, "none")

    asked = cycle("pretrain.steps=2")
    assert scores_of(asked, "mvp-centred") == scores_of(asked, "as-loaded") == scores_of(result, "none")
    assert asked.shards["videos"] == 8 and "cannot change the scores of boundary_free" in " ".join(asked.notes)
    assert "step 0" not in " ".join(asked.notes)


def test_a_run_that_leaves_pretraining_out_hides_no_trained_checkpoint(cycle, tmp_path):
    (recipe := tmp_path / "brief.yaml").write_text("extends: folder\npretrain: {steps: 3}")
    cycle("probe.head=linear", recipe=str(recipe), until="pretrain")
    assert scores_of(cycle(recipe=str(recipe)), "none")
    assert scores_of(cycle("probe.head=linear", "probe.epochs=2", recipe=str(recipe), reevaluate=True), "mvp-centred")
