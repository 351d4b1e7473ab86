"""The options of `fgvc fit` that choose which other options there are."""

import argparse
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from fgvc_lightning.errors import UserError, require
from fgvc_lightning.experiment import recipes
from fgvc_lightning.files import read_yaml
from fgvc_lightning.runs import FORMAT, require_known_format

# In a resolved config: the minutes for which the preset chose its model.
SIZED_FOR = "sized_for_minutes"
_TOP_LEVEL = (
    "model",
    "preset",
    "preset_edition",
    "recipe",
    "minutes",
    "seed_everything",
)
_SIZED = {"model.backbone", "model.weights", "data.image_size", "data.resize_size"}


class Choices(NamedTuple):
    class_path: str
    recipe: str | None  # None, unless the user named one.
    preset: str
    minutes: float | None  # None, unless the preset is to size the model.
    settings: recipes.Settings  # From config files.
    overrides: list[str]  # The other words of the command line.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(message)


def choices_parser() -> argparse.ArgumentParser:
    parser = _Parser(add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add("--model", help=f"{', '.join(recipes.methods())}, or your own class path")
    add(
        "--preset",
        help=f"{', '.join(recipes.preset_files())} (paper with data, else demo)",
    )
    add("--preset_edition", help="1 gives the presets as release 0.1.0 had them")
    add("--minutes", help="the time that --preset fast sizes its model for (10)")
    add("--recipe", help=f"{', '.join(recipes.recipe_files())} (default: the model's)")
    add(
        "-c",
        "--config",
        type=Path,
        action="append",
        default=[],
        help="a YAML file of options",
    )
    add("--data.root", dest="root", help="a dataset (default: generated images)")
    return parser


def read_choices(arguments: Sequence[str], base: str | None = None) -> Choices:
    """Check whatever can be checked without torch. `base` is a sweep's recipe."""
    settings, overrides = split_arguments(arguments)
    class_path, recipe = _method_and_recipe(
        settings.pop("model", None), settings.pop("recipe", None), base
    )
    usual = "demo" if settings.get("data.root") is None else "paper"
    preset = settings.pop("preset", usual)
    preset = recipes.choose("--preset", preset, recipes.preset_files())
    asked, minutes = settings.pop("minutes", None), recipes.read_sizes(preset)[0]
    if not _SIZED.isdisjoint([*settings, *named_options(overrides)]):
        minutes = None
    if asked is not None:
        require(
            minutes,
            "--minutes chooses the backbone and image size of --preset fast, so it "
            "needs that preset and none of those options",
        )
        minutes = _minutes(asked)
    return Choices(class_path, recipe, preset, minutes, settings, overrides)


def split_arguments(arguments: Sequence[str]) -> tuple[recipes.Settings, list[str]]:
    """Return the config files' settings with the choices on top, and the overrides."""
    spelt = [re.sub(r"^--model\.init_args\.", "--model.", word) for word in arguments]
    chosen, overrides = choices_parser().parse_known_args(spelt)
    settings: recipes.Settings = {}
    for path in chosen.config:
        settings |= _read_config(path)
    given = {
        "model": chosen.model,
        "preset": chosen.preset,
        "preset_edition": chosen.preset_edition,
        "recipe": chosen.recipe,
        "minutes": chosen.minutes,
        "data.root": chosen.root,
    }
    return settings | {k: v for k, v in given.items() if v is not None}, overrides


def named_options(overrides: Sequence[str]) -> list[str]:
    """The options among these words, without their dashes and values."""
    return [re.split(r"[=+]", word[2:])[0] for word in overrides if word[:2] == "--"]


def _read_config(path: Path) -> recipes.Settings:
    """Read a run's config.yaml, or any part of one."""
    content = read_yaml(path)
    if "format" in content and isinstance(content.get("data"), dict):
        content["data"].setdefault("decoder", 1)  # Only release 0.1.0 left it out.
        content.setdefault("preset_edition", 1)
    require_known_format(content.pop("format", FORMAT), path)
    content.pop(SIZED_FOR, None)
    settings: recipes.Settings = {}
    for key, value in content.items():
        if key in recipes.SECTIONS and isinstance(value, dict | None):
            section = dict(value or {})
            if key == "model" and "class_path" in section:
                settings["model"] = section.pop("class_path")
            section |= section.pop("init_args", None) or {}
            settings |= recipes.flatten({key: section})
        else:
            require(
                key in _TOP_LEVEL or "." in str(key), f"{path}: unknown key {key!r}"
            )
            settings[key] = value
    return settings


def _method_and_recipe(
    model: str | None, recipe: str | None, base: str | None
) -> tuple[str, str | None]:
    known = recipes.methods()
    if recipe is not None:
        recipe = recipes.choose("--recipe", recipe, recipes.recipe_files())
    if model is None:
        require(recipe or base, f"choose a --model: {', '.join(known)}")
        return recipes.read_recipe(recipe or base)[0], recipe
    if "." in str(model):
        return model, recipe
    return recipes.read_recipe(known[recipes.choose("--model", model, known)])[
        0
    ], recipe


def _minutes(value: object) -> float:
    with suppress(ValueError):
        if 0 < (minutes := float(str(value))) < math.inf:
            return minutes
    raise UserError(f"--minutes must be a number above 0, got {value}")
