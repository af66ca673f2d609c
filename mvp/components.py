"""The one registry of datasets, encoders, objectives, heads and tasks. Free of torch, for a quick start."""

import difflib
import importlib
import inspect
import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from mvp.checkout import is_source_tree, is_uncommitted, own_code
from mvp.config import Settings, SettingsError
from mvp.outside import is_outside, load_outside
from mvp.source import Module


class Component:
    """What every dataset, encoder, objective, head and task states about itself."""

    Options: ClassVar[type[Any]] = Settings
    version: ClassVar[int] = 1  # raised when a change to a built-in one alters its results


@dataclass(frozen=True)
class Registry[Kind: Component]:
    """Finds a class by its built-in name, by `file.py:Class` or by `package.module:Class`."""

    kind: str  # as messages call it
    base: str  # module:Class, like the built-in ones, which are imported only when asked for
    built_in: Mapping[str, str]
    record_check: str | None = None  # module:function that says whether a built-in one still gives its stored losses

    def __iter__(self) -> Iterator[str]:
        return iter(self.built_in)

    def __len__(self) -> int:
        return len(self.built_in)

    def __contains__(self, name: object) -> bool:
        return name in self.built_in

    def __getitem__(self, name: str) -> type[Kind]:
        self.check(name)
        if name in self.built_in:
            return pkgutil.resolve_name(self.built_in[name])
        found = load_outside(name).found
        if not (isinstance(found, type) and issubclass(found, pkgutil.resolve_name(self.base))):
            raise SettingsError(f"{name} is no {self.kind}. Derive it from {self.base.replace(':', '.')}.")
        return found

    def check(self, name: str) -> None:
        """Refuses a mistyped name, and imports nothing."""
        if name not in self.built_in and not is_outside(name):
            close = difflib.get_close_matches(name.lower(), self.built_in, n=1)
            guess = f"Did you mean {close[0]}? " if close else ""
            raise SettingsError(
                f"There is no {self.kind} {name!r}. {guess}"
                f"Choose from {', '.join(self.built_in)}, or give your own as file.py:Class."
            )

    def key(self, name: str) -> dict[str, Any]:
        """What a component's code adds to a cache key. A first version adds nothing, so stored keys stay valid."""
        component = self[name]
        if name in self.built_in:
            place, _, class_name = self.built_in[name].partition(":")
            home = Module(place, Path(inspect.getfile(importlib.import_module(place))))
            key: dict[str, Any] = {"version": component.version} if component.version > 1 else {}
            ancestors = [name]
        else:
            _, home, code = load_outside(name)
            class_name, versions = short_name(name), [vars(parent).get("version", 1) for parent in component.__mro__]
            key = {"code": code, "version": [version for version in versions if version > 1]}
            places = {f"{parent.__module__}:{parent.__name__}" for parent in component.__mro__}
            ancestors = [ancestor for ancestor, place in self.built_in.items() if place in places]
        if is_source_tree() and (is_uncommitted(home, class_name) or self._may_be_edited(ancestors)):
            key["edit"] = own_code(home, class_name)
        return {f"{self.kind} {part}": value for part, value in key.items()}

    def _may_be_edited(self, names: list[str]) -> bool:
        """Only stored losses tell a committed edit from an upgrade. The kinds that have none make no checkpoints."""
        return self.record_check is None or not all(map(pkgutil.resolve_name(self.record_check), names))


def short_name(name: str) -> str:
    """What results and keys call a component. It has no path, so moving a user's file changes nothing."""
    return name.rpartition(":")[2]
