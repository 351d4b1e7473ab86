"""The options of `fgvc fit` that choose which other options there are."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from fgvc_lightning.errors import UserError, require
from fgvc_lightning.experiment import recipes
from fgvc_lightning.files import read_yaml
from fgvc_lightning.runs import FORMAT, require_known_format

_TOP_LEVEL = ("model", "preset", "recipe", "minutes", "seed_everything")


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
    require_known_format(content.pop("format", FORMAT), path)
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
