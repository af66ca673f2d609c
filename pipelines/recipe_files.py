"""Reading a recipe from YAML and overrides, with errors that name the key."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from mvp.config import SettingsError
from pipelines.overrides import as_layer, merged
from pipelines.recipe import Recipe

BUILT_IN = Path(__file__).with_name("recipes")
LONGEST_CHAIN = 20

Model = TypeVar("Model", bound=BaseModel)


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def suggestion(word: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."


def recipe_path(name: str, folder: Path) -> Path:
    if name in built_in_recipes():
        return BUILT_IN / f"{name}.yaml"
    path = folder / Path(name).expanduser()
    if not path.is_file():
        raise SettingsError(
            f"{name} is neither a YAML file nor a built-in recipe. {suggestion(name, built_in_recipes())}"
        )
    return path.resolve()


def load_recipe(name: str, overrides: Sequence[str] = (), folder: Path = Path()) -> Recipe:
    """Relative paths start at the YAML file that holds them; those in `name` and `overrides` start at `folder`."""
    layers = [with_absolute_paths(as_layer(overrides), folder)]
    parent: Any = name
    while parent is not None:
        path = recipe_path(str(parent), folder)
        if len(layers) > LONGEST_CHAIN:
            raise SettingsError(f"{path} extends itself. Change `extends`.")
        layer, folder = _read_yaml(path), path.parent
        parent = layer.pop("extends", None)
        layers.append(with_absolute_paths(layer, folder))
    settings: dict[str, Any] = {}
    for layer in reversed(layers):
        settings = _laid_over(settings, layer)
    return validated(Recipe, settings)


def validated(model: type[Model], settings: dict[str, Any], prefix: str = "") -> Model:
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        raise SettingsError("\n".join(_explain(model, fault, prefix) for fault in error.errors())) from None


def with_absolute_paths(layer: dict[str, Any], folder: Path) -> dict[str, Any]:
    result = {}
    for key, value in layer.items():
        if isinstance(value, dict):
            value = with_absolute_paths(value, folder)
        elif isinstance(value, str) and key in ("root", "annotations", "ids", "weights", "text_model"):
            path = folder.absolute() / Path(value).expanduser()
            if key in ("root", "annotations") or path.exists():  # the others may be names
                value = str(path.resolve())
        result[key] = value
    return result


def _laid_over(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    result = merged(below, above)
    encoder, earlier = above.get("encoder"), below.get("encoder")
    if isinstance(encoder, dict) and earlier and encoder.get("name", earlier.get("name")) != earlier.get("name"):
        result["encoder"] = encoder  # another encoder's weights and input shape would not fit
    for section in ("pretrain", "finetune"):
        given = above.get(section)
        lengths = ("steps", "clip_budget", "epochs")
        if isinstance(given, dict) and any(given.get(length) for length in lengths):  # the length given last holds
            result[section] = {key: value for key, value in result[section].items() if key not in lengths} | given
    return result


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        layer = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise SettingsError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(layer, dict):
        raise SettingsError(f"{path} holds no settings. Start it with a line such as `extends: epic100`.")
    return layer


def _explain(model: type[BaseModel], fault: Any, prefix: str) -> str:
    *sections, last = [str(part) for part in fault["loc"]] or [""]
    key = prefix + ".".join([*sections, last])
    if fault["type"] == "extra_forbidden":
        for section in sections:
            if field := model.model_fields.get(section):
                kinds = (field.annotation, *get_args(field.annotation))
                model = next((kind for kind in kinds if hasattr(kind, "model_fields")), model)  # type: ignore[assignment]
        return f"Unknown key {key}. {suggestion(last, model.model_fields)}"
    found = "" if isinstance(fault["input"], dict) else f" (got {fault['input']!r})"
    return f"{key or 'Recipe'}: {fault['msg'].removeprefix('Value error, ')}{found}."
