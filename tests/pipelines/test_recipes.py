import pytest

from mvp.config import SettingsError
from pipelines.api import run
from pipelines.invocation import Invocation
from pipelines.recipe_files import built_in_recipes, load_recipe
from pipelines.runs import RunFolder
from pipelines.sweep import cells_of


@pytest.mark.parametrize("name", [name for name in built_in_recipes() if load_recipe(name).sweep])
def test_every_cell_of_the_paper_sweeps_is_valid(name, tmp_path):
    roots = [f"transfer.{other}.root={tmp_path}" for other in load_recipe(name).transfer]
    cells = cells_of(Invocation(name, (f"data.root={tmp_path}", *roots), tmp_path))
    assert len({RunFolder.of(cell).id for cell, _ in cells}) == len(cells) >= 3


def test_the_documented_recipes_exist():
    names = {"demo", "ego4d", "epic55", "epic100", "ucf101", "hmdb51", "kinetics400", "folder"}
    assert {load_recipe(name).data.label for name in names} == names


def test_a_file_extends_a_recipe_and_overrides_win(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/mine.yaml").write_text("extends: epic100\ndata: {root: videos}\npretrain: {learning_rate: 3e-4}")
    recipe = load_recipe("lab/mine.yaml", ["pretrain.steps=7", "data.annotations=labels", "tasks=remainder"], tmp_path)
    assert (recipe.data.kind, recipe.pretrain.learning_rate, recipe.pretrain.steps) == ("epic100", 3e-4, 7)
    assert (recipe.data.root, recipe.data.annotations) == (tmp_path / "lab/videos", tmp_path / "labels")
    assert recipe.tasks == ("remainder",)


def test_typed_values_keep_their_meaning():
    words = ["data.ids=[010,7]", "protocol.spatial_views=10", "data.flip=false", "pretrain.method=none"]
    recipe = load_recipe("folder", words)
    assert (recipe.data.ids, recipe.protocol.spatial_views) == (("010", "7"), 10)
    assert (recipe.data.flip, recipe.pretrain.method) == (False, "none")


def test_another_encoder_drops_the_weights_of_the_recipe():
    encoder = load_recipe("folder", ["encoder.name=mvit-b"]).encoder
    assert (encoder.weights, encoder.frozen) == (None, False)


def test_steps_replace_the_length_of_the_recipe():
    assert load_recipe("ucf101", ["pretrain.steps=3"]).pretrain.optimisation()["steps"] == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("demo probe.epoch=3", "Unknown key probe.epoch. Did you mean epochs?"),
        ("demo transfer.epic55.rot=x", "Did you mean root?"),
        ("demo pretain.steps=3", "Did you mean pretrain?"),
        ("demo pretrain.steps=-1", "pretrain.steps: Input should be greater than 0"),
        ("demo steps", "Write key=value"),
        ("demo tasks=order_agnostik", "Did you mean order_agnostic?"),
        ("demo pretrain.method=mpv", "no pretraining method"),
        ("demo objectives.mvp.ofset=1", "Unknown key objectives.mvp.ofset. Did you mean offset?"),
        ("demo encoder.weights=/no/such/file", "there is no file"),
        ("demo probe.text_model=/no/such/folder", "mvp fetch demo"),
        ("demo pretrain.method=cvrl encoder.frozen=true", "trains the encoder"),
        ("demo pretrain.method=mvp-centred pretrain.batch_size=6", "a multiple of 4"),
        ("demo compute.cpu_ranks=3 compute.gpus=0", "3 ranks cannot share"),
        ("demo finetune.tasks=summary encoder.frozen=true", "encoder.frozen=false"),
        ("epic100", "data.root=DIR"),
        ("epic100 data.root=/no/such/folder", "does not exist"),
        ("epic1000", "Did you mean epic100?"),
    ],
)
def test_bad_settings_are_named_before_any_stage(words, message, tmp_path):
    with pytest.raises(SettingsError) as caught:
        run(*words.split(), workspace=tmp_path)
    assert message in str(caught.value)
    assert not (tmp_path / "artifacts").exists()


def test_a_recipe_that_extends_itself_is_refused(tmp_path):
    (tmp_path / "loop.yaml").write_text("extends: loop.yaml")
    with pytest.raises(SettingsError, match="extends itself"):
        load_recipe("loop.yaml", folder=tmp_path)
