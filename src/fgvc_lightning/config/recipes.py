"""The methods that have a name, their recipes, and the presets laid over those."""

import inspect
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from fgvc_lightning.errors import UserError
from fgvc_lightning.files import read_yaml
from fgvc_lightning.records import ENTRY_POINTS, SECTIONS, Settings, flatten

_PACKAGE = Path(__file__).parent.parent
_read = cache(read_yaml)


@cache
def recipe_files() -> dict[str, Path]:
    """Recipe `a` is the file `a/config.yaml`, and recipe `a-b` is `a/b.yaml`."""
    return {
        f"{path.parent.name}-{path.stem}".removesuffix("-config"): path
        for path in sorted(_PACKAGE.glob("methods/*/*.yaml"))
    }


@cache
def preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_PACKAGE.glob("presets/*.yaml"))}


def read_preset(name: str) -> dict[str, Any]:
    return _read(preset_files()[name])


@cache
def methods() -> dict[str, str]:
    """The class paths of the built-in and the installed methods, by name."""
    built_in = (read_recipe(name)[0] for name in recipe_files())
    installed = {
        e.name: f"{e.module}.{e.attr}" for e in entry_points(group=ENTRY_POINTS)
    }
    named = {path.rpartition(".")[2]: path for path in built_in}
    return named | {name: path for name, path in installed.items() if name not in named}


def import_from(folder: Path) -> None:
    """Let class paths name the modules in `folder`. Installed ones come first."""
    if (place := str(folder.absolute())) not in sys.path:
        sys.path.append(place)


def choose(option: str, value: str, names: Iterable[str]) -> str:
    """Find `value` among `names`, in any letter case."""
    for name in names:
        if name.lower() == str(value).lower():
            return name
    raise UserError(f"{option} must be one of {', '.join(names)}; got {value!r}")


def read_recipe(name: str) -> tuple[str, Settings]:
    """Return a recipe's method, as a class path, and its settings."""
    content = _read(recipe_files()[name])
    method, base = read_recipe(content["extends"]) if "extends" in content else ("", {})
    return content.get("method", method), base | _settings(content)


def recipe_of(
    method: type, chosen: str | None, base: str | None
) -> tuple[str, Settings]:
    """The name and settings of the recipe that the user has `chosen`, or the method's.

    A sweep's `base` serves the method that it is for, and any without a recipe.
    """
    if chosen:
        return chosen, read_recipe(chosen)[1]
    names = {path: name for name, path in recipe_files().items()}
    name: str | None = None
    own: Settings = {}
    for path in _files_of(method):
        content = _read(path)
        if found := names.get(path) or content.get("extends"):
            name, own = choose(f"{path}: extends", found, recipe_files()), {}
        own |= {} if path in names else _settings(content)
    unbound = name in (None, "baseline") and not own
    if base and (unbound or (name and read_recipe(base)[0] == read_recipe(name)[0])):
        name = base
    name = name or "baseline"
    return f"{name}+{method.__name__}" if own else name, read_recipe(name)[1] | own


def preset_for(
    method: type, recipe: str, preset: str, layers: Sequence[str]
) -> Settings:
    """What a preset and its `layers` set, each followed by the method's own for it."""
    files = [*_files_of(method), recipe_files()[recipe.partition("+")[0]]]
    # Only a variant of a recipe adds settings to those of the class.
    if files[-1].stem == "config":
        files.pop()
    content = read_preset(preset)
    settings: Settings = {}
    for layer in ("", *layers):
        settings |= _settings(content.get(layer, {}) if layer else content)
        for path in files:
            own = (
                _read(path).get("presets", {}).get(f"{preset}-{layer}".rstrip("-"), {})
            )
            settings |= {k if "." in k else f"model.{k}": v for k, v in own.items()}
    return settings


def own_options(method: type) -> list[str]:
    """The model options in the file of this class itself, all of which it must have."""
    content = _read(path) if (path := _file_of(method)) else {}
    presets = (key for own in content.get("presets", {}).values() for key in own)
    return [
        f"model.{key}"
        for key in (*content.get("model", {}), *presets)
        if "." not in key
    ]


def _files_of(method: type) -> list[Path]:
    return list(filter(None, map(_file_of, reversed(method.__mro__))))


@cache
def _file_of(cls: type) -> Path | None:
    """The YAML file beside a class whose `method` names it."""
    if not (
        hasattr(cls, "head_logits")
        and getattr(inspect.getmodule(cls), "__file__", None)
    ):
        return None
    source = Path(inspect.getfile(cls))
    path = (
        source.with_name("config.yaml")
        if source.is_relative_to(_PACKAGE)
        else source.with_suffix(".yaml")
    )
    named = str(_read(path).get("method")) if path.is_file() else ""
    return path if named.rpartition(".")[2] == cls.__name__ else None


def _settings(content: dict[str, Any]) -> Settings:
    return flatten({section: content.get(section) for section in SECTIONS})
