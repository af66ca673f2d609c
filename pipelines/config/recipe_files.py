"""Reading a recipe from YAML and overrides, with errors that name the key."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from mvp.components import short_name
from mvp.config import SettingsError
from mvp.encoders.settings import EncoderSettings
from mvp.outside import file_of, is_outside
from mvp.urls import is_url
from pipelines.config.invocation import located
from pipelines.config.overrides import OUTSIDE_OPTION, as_layer, key_parts, merged, nested
from pipelines.config.recipe import Recipe
from pipelines.config.recipe_yaml import SettingsLoader

BUILT_IN = Path(__file__).parents[1] / "recipes"
LONGEST_CHAIN = 20
WITH_FEATURES = "with_features"  # the section of a recipe that applies only where data.features is set
DATA_PLACES = ("root", "annotations", "features", "recognised")

Layer = tuple[Path | None, dict[str, Any]]  # settings, with their file unless they were typed


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def suggestion(word: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."


def recipe_path(name: str, folder: Path) -> Path:
    if name in built_in_recipes():
        return BUILT_IN / f"{name}.yaml"
    path = located(name, folder)
    if not path.is_file():
        raise SettingsError(
            f"{name} is neither a YAML file nor a built-in recipe. {suggestion(name, built_in_recipes())}"
        )
    return path.resolve()


def load_recipe(name: str, overrides: Sequence[str] = (), folder: Path = Path()) -> Recipe:
    """Relative paths start at the YAML file that holds them; those in `name` and `overrides` start at `folder`."""
    layers: list[Layer] = [(None, with_absolute_paths(as_layer(overrides), folder))]
    parent: Any = name
    while parent is not None:
        path = recipe_path(str(parent), folder)
        if len(layers) > LONGEST_CHAIN:
            raise SettingsError(f"{path} extends itself. Change `extends`.")
        layer, folder = _read_yaml(path), path.parent
        parent = layer.pop("extends", None)
        layers.append((path, with_absolute_paths(layer, folder)))
    settings: dict[str, Any] = {}
    full_names = {short_name(name): name for _, layer in reversed(layers) for name in _outside_methods(layer)}
    data = [layer["data"] for _, layer in layers if isinstance(layer.get("data"), dict) and "features" in layer["data"]]
    for _, layer in reversed(layers):
        with_features = layer.pop(WITH_FEATURES, {})
        if not isinstance(with_features, dict):
            raise SettingsError(f"{WITH_FEATURES} holds settings, such as {{pretrain: {{steps: 500}}}}.")
        for part in (layer, with_features) if data and data[0]["features"] else (layer,):
            settings = _laid_over(settings, _with_full_names(part, full_names))
    return validated(Recipe, settings, layers=layers)


def validated[Model: BaseModel](
    model: type[Model], settings: dict[str, Any], prefix: str = "", layers: Sequence[Layer] = ()
) -> Model:
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        lines = [_origin(layers, fault["loc"]) + _explain(model, fault, prefix) for fault in error.errors()]
        raise SettingsError("\n".join(lines)) from None


def with_absolute_paths(value: Any, folder: Path, key: str = "", section: str = "") -> Any:
    if isinstance(value, dict):
        return {_absolute_name(at, folder): with_absolute_paths(value[at], folder, str(at), key) for at in value}
    if isinstance(value, list) and (key == "sweep" or "." in key):  # the grids, or the values of one's dotted key
        section, _, key = key.rpartition(".")
        return [with_absolute_paths(item, folder, key, section) for item in value]
    if isinstance(value, list):
        return [with_absolute_paths(item, folder) for item in value]
    if isinstance(value, str) and not is_url(value):  # left for the setting to refuse
        path = located(value, folder)
        if (key in DATA_PLACES and section != "probe") or (key == "ids" and "," not in value and path.is_file()):
            return str(path.resolve())
        if key in ("weights", "text_model") and path.exists():  # otherwise a name on the hub
            # A link to a file is kept: its suffix gives the format, and the hub's cache links to files with none.
            return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)
    return _absolute_name(value, folder)


def _absolute_name(name: Any, folder: Path) -> Any:
    """Gives `file.py:Class` its full path, also within a sweep's key such as objectives.file.py:Class.option."""
    if isinstance(name, str) and OUTSIDE_OPTION.fullmatch(name):
        return ".".join(_absolute_name(part, folder) for part in key_parts(name))
    if isinstance(name, str) and (file := file_of(name)):
        return f"{located(file, folder).resolve()}:{short_name(name)}"
    return name


def _outside_methods(layer: dict[str, Any]) -> list[str]:
    pretrain, grids = layer.get("pretrain"), layer.get("sweep")
    names = [pretrain.get("method")] if isinstance(pretrain, dict) else []
    for grid in grids if isinstance(grids, list) else ():
        names[:0] = grid.get("pretrain.method") or () if isinstance(grid, dict) else ()
    return [name for name in names if isinstance(name, str) and is_outside(name)]


def _with_full_names(layer: dict[str, Any], full_names: dict[str, str]) -> dict[str, Any]:
    """`objectives.Class` is short for `objectives.file.py:Class`."""
    if not isinstance(layer.get("objectives"), dict):
        return layer
    options: dict[str, Any] = {}
    for name, own in layer["objectives"].items():
        options = merged(options, {full_names.get(name, name): own})
    return layer | {"objectives": options}


def _laid_over(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    result = merged(below, above)
    encoder, earlier = above.get("encoder"), below.get("encoder")
    if isinstance(encoder, dict) and isinstance(earlier, dict):
        name = earlier.get("name", EncoderSettings().name)
        if encoder.get("name", name) != name:
            result["encoder"] = encoder  # another encoder's weights and input shape would not fit
    return result


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            layer = yaml.load(file, SettingsLoader)
    except yaml.YAMLError as error:
        raise SettingsError(f"The recipe cannot be read: {' '.join(str(error).split())}") from None
    if not isinstance(layer, dict):
        raise SettingsError(f"{path} holds no settings. Start it with a line such as `extends: epic100`.")
    return nested(layer.items())


def _origin(layers: Sequence[Layer], location: Sequence[str | int]) -> str:
    """Names the user's file, if that is where a key was last set."""

    def has(settings: Any, keys: Sequence[str | int]) -> bool:
        return not (keys and isinstance(settings, dict)) or (keys[0] in settings and has(settings[keys[0]], keys[1:]))

    path = next((path for path, settings in layers if has(settings, location)), None)
    return f"{path}: " if path and path.parent != BUILT_IN else ""


def _explain(model: type[BaseModel], fault: Any, prefix: str) -> str:
    *sections, last = [str(part) for part in fault["loc"]] or [""]
    key = prefix + ".".join([*sections, last])
    if fault["type"] == "extra_forbidden":
        for section in sections:
            if field := model.model_fields.get(section):
                kinds = (field.annotation, *get_args(field.annotation))
                model = next((kind for kind in kinds if hasattr(kind, "model_fields")), model)  # type: ignore[assignment]
        return f"Unknown key {key}. {suggestion(last, fault.get('ctx', {}).get('known') or model.model_fields)}"
    found = "" if isinstance(fault["input"], dict) else f" (got {fault['input']!r})"
    cause = "Write a list, such as [a,b]" if fault["type"] == "tuple_type" else fault["msg"]
    return f"{key or 'Recipe'}: {cause.removeprefix('Value error, ')}{found}."
