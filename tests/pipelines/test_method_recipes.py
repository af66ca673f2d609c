"""The recipes that compare methods give each a fair training."""

import pytest

from mvp.objectives import OBJECTIVES
from pipelines.config.overrides import grid_cells
from pipelines.config.recipe_files import load_recipe


def cells(name):
    grids = load_recipe(name).sweep
    return [load_recipe(name, [f"{key}={text}" for key, text in cell.items()]) for cell in grid_cells(grids, {})]


def test_every_cell_of_figure_5_trains_for_the_same_steps():
    lengths = {(cell.pretrain.steps, cell.pretrain.clip_budget, cell.pretrain.epochs) for cell in cells("mvp-figure5")}
    assert lengths == {(100_000, None, None)}


@pytest.mark.parametrize("method", ["cvrl", "cvrl-sequence", "lstcl", "constcl"])
def test_methods_that_contrast_whole_samples_get_over_a_hundred_negatives(method):
    assert load_recipe("mvp-table1", [f"pretrain.method={method}"]).pretrain.batch_size > 100


def test_a_methods_own_batch_size_gives_way_to_a_typed_one_and_leaves_the_other_keys_alone():
    assert load_recipe("mvp-table1", ["pretrain.method=cvrl", "pretrain.batch_size=8"]).pretrain.batch_size == 8
    listed, plain = (load_recipe("mvp-table1", words).pretrain for words in ([], ["pretrain.batch_size=32"]))
    assert listed.optimisation() == plain.optimisation()


def test_every_encoder_of_the_recognition_table_is_scored_on_views_of_about_the_same_span():
    spans = {(cell.encoder.frames - 1) * cell.protocol.frame_stride + 1 for cell in cells("equivariant-table1")}
    assert spans == {61, 63}


@pytest.mark.parametrize("name", ["ego4d", "epic100", "mvp-table1"])
def test_long_trainings_keep_the_baselines_published_settings(name):
    options = {method: OBJECTIVES[method].Options(**given) for method, given in load_recipe(name).objectives.items()}
    assert [own.temperature for own in options.values()] == [0.1, 0.1, 0.1, 0.2] and options["lstcl"].momentum == 0.99
    assert options["lstcl"].predictor_start == "random"
    assert {(own.crop_area, own.brightness, own.first_blur) for own in options.values()} == {((0.3, 1), 0.8, 1)}


@pytest.mark.parametrize("name", ["mvp-table1", "mvp-table2", "mvp-table3", "mvp-table4", "equivariant-table1"])
def test_the_papers_tables_probe_their_methods_through_the_aggregator(name):
    assert {cell.probe.features for cell in cells(name)} == {"aggregated"}
    assert load_recipe("demo").probe.features == load_recipe("ego4d").probe.features == "best"
