"""The packaged settings: each method's recipes, and the presets laid over them."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from fgvc_lightning.errors import UserError
from fgvc_lightning.files import read_yaml

_PACKAGE = Path(__file__).parent.parent
SECTIONS = ("model", "data", "trainer", "tracking")

# Settings by their name on the command line, such as "model.gamma1".
Settings = dict[str, Any]


def recipe_files() -> dict[str, Path]:
    """Recipe `a` is the file `a/config.yaml`, and recipe `a-b` is `a/b.yaml`."""
    return {
        f"{path.parent.name}-{path.stem}".removesuffix("-config"): path
        for path in sorted(_PACKAGE.glob("methods/*/*.yaml"))
    }


def preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_PACKAGE.glob("presets/*.yaml"))}


@cache
def methods() -> dict[str, str]:
    """Each method's class name, with the name of its own recipe."""
    return {
        read_recipe(name)[0].rpartition(".")[2]: name
        for name, path in recipe_files().items()
        if path.stem == "config"
    }


def choose(option: str, value: str, names: Mapping[str, object]) -> str:
    """Find `value` among `names`, in any letter case."""
    for name in names:
        if name.lower() == str(value).lower():
            return name
    raise UserError(f"{option} must be one of {', '.join(names)}; got {value!r}")


@cache
def read_recipe(name: str) -> tuple[str, Settings]:
    """Return a recipe's method, as a class path, and its settings."""
    content = read_yaml(recipe_files()[name])
    method, base = read_recipe(content["extends"]) if "extends" in content else ("", {})
    return content.get("method", method), {**base, **flatten(content)}


def recipe_for(lineage: Sequence[str], base: str | None) -> str:
    """The recipe of a method, given its class path and then those of its base classes.

    A sweep's `base` serves the method that it is for, and any without a recipe.
    """
    own = {read_recipe(name)[0]: name for name in methods().values()}
    found = next((own[path] for path in lineage if path in own), "baseline")
    if base and (found == "baseline" or read_recipe(base)[0] == read_recipe(found)[0]):
        return base
    return found


@cache
def read_preset(
    name: str, lineage: tuple[str, ...], layers: tuple[str, ...]
) -> Settings:
    """Return what a preset sets for a method, which inherits from its base classes."""
    content = read_yaml(preset_files()[name])
    settings: Settings = {}
    for layer in (content, *(content.get(layer, {}) for layer in layers)):
        settings |= flatten(layer)
        for path in reversed(lineage):
            own = layer.get("methods", {}).get(path.rpartition(".")[2], {})
            settings |= flatten({"model": own})
    return settings


@cache
def read_sizes(preset: str) -> tuple[float | None, list[list[Any]]]:
    """Return the minutes that a preset aims at, and the models that it picks from."""
    content = read_yaml(preset_files()[preset])
    return content.get("minutes"), content.get("sizes", [])


def flatten(content: Mapping[str, Any]) -> Settings:
    return {
        f"{section}.{key}": value
        for section in SECTIONS
        for key, value in content.get(section, {}).items()
    }
