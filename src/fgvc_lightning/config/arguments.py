"""The options of `fgvc fit` that choose which other options there are."""

import argparse
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from fgvc_lightning.config import recipes
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.files import read_yaml
from fgvc_lightning.records import RunConfig, Settings, flatten
from fgvc_lightning.runs import FORMAT, RunFolder, require_known_format

_TOP_LEVEL = {*RunConfig.__annotations__, "minutes"}
_SIZED = {
    "model.backbone",
    "model.weights",
    "data.image_size",
    "data.resize_size",
    "data",
}
# Lightning's defaults, which its own --print_config writes. A run manages these.
_STOCK = {
    "ckpt_path": None,
    "weights_only": None,
    "optimizer": None,
    "lr_scheduler": None,
    "seed_everything": True,
    "trainer.enable_checkpointing": None,
    "trainer.sync_batchnorm": False,
    "trainer.use_distributed_sampler": True,
    "trainer.barebones": False,
}
# What a run passes on even to one with another method, recipe or preset.
_BACKBONE = ("backbone", "zoom", "finest_stride")


class Choices(NamedTuple):
    class_path: str
    recipe: str | None  # None, unless the user named one.
    preset: str
    minutes: float | None  # None, unless the preset is to size the model.
    inherited: Settings  # From the run of --init_from.
    settings: Settings  # From config files.
    overrides: list[str]  # The other words of the command line.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(message)


@cache
def choices_parser() -> argparse.ArgumentParser:
    parser = _Parser(add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add("--model", help=f"{', '.join(recipes.methods())}, or your own MODULE.CLASS")
    add("--data.root", metavar="ROOT", help="a dataset (default: generated images)")
    add("--data", help="your own LightningDataModule, as MODULE.CLASS")
    add(
        "--preset",
        help=f"{', '.join(recipes.preset_files())} (paper with data, else demo)",
    )
    add("--preset_edition", help="1 gives the presets as release 0.1.0 had them")
    add("--minutes", help="the time that --preset fast sizes its model for (10)")
    add("--recipe", help=f"{', '.join(recipes.recipe_files())} (default: the model's)")
    add("--init_from", metavar="RUN", help="start from this run's weights and settings")
    add(
        "-c",
        "--config",
        type=Path,
        action="append",
        default=[],
        help="a YAML file of options",
    )
    return parser


def read_choices(arguments: Sequence[str], base: str | None = None) -> Choices:
    """Check whatever can be checked without torch. `base` is a sweep's recipe."""
    settings, overrides = split_arguments(arguments)
    inherited = _inherit(settings) if settings.get("init_from") else {}

    def take(key: str) -> str | None:
        return settings.pop(key, inherited.pop(key, None))

    model, recipe = take("model"), take("recipe")
    # "herbs+Mine" is how a config names a method's own recipe.
    recipe = (
        None
        if recipe is None or "+" in str(recipe)
        else recipes.choose("--recipe", recipe, recipes.recipe_files())
    )
    if model is None:
        require(recipe or base, f"choose a --model: {', '.join(recipes.methods())}")
        model = recipes.read_recipe(recipe or base or "")[0]
    given = inherited | settings
    usual = "paper" if given.get("data.root") or given.get("data") else "demo"
    preset = recipes.choose("--preset", take("preset") or usual, recipes.preset_files())
    asked, minutes = (
        settings.pop("minutes", None),
        recipes.read_preset(preset).get("minutes"),
    )
    if not _SIZED.isdisjoint([*given, *named_options(overrides)]):
        minutes = None
    if asked is not None:
        require(
            minutes,
            "--minutes chooses the backbone and image size of --preset fast, so it "
            "needs that preset and none of those options",
        )
        minutes = _minutes(asked)
    return Choices(
        method_path(model), recipe, preset, minutes, inherited, settings, overrides
    )


def method_path(model: str) -> str:
    """The class path that --model stands for."""
    known = recipes.methods()
    return (
        model if "." in str(model) else known[recipes.choose("--model", model, known)]
    )


def own_code_options(config: Mapping[str, Any]) -> list[str]:
    """What a later command needs to import this run's method and data module."""
    own = flatten(config)
    known = recipes.methods().values()
    return [
        w
        for k in ("model", "data")
        if k in own and own[k] not in known
        for w in (f"--{k}", own[k])
    ]


def split_arguments(arguments: Sequence[str]) -> tuple[Settings, list[str]]:
    """Return the config files' settings with the choices on top, and the overrides."""
    chosen, overrides = choices_parser().parse_known_args(respell(arguments))
    settings: Settings = {}
    for path in vars(chosen).pop("config"):
        settings |= _read_config(path)
    settings |= {key: value for key, value in vars(chosen).items() if value is not None}
    if str(settings.get("data")).endswith("FGVCDataModule"):
        del settings["data"]
    return settings, overrides


def respell(arguments: Sequence[str]) -> list[str]:
    """Shorten LightningCLI's `--model.class_path` and `--model.init_args.NAME`."""
    long = re.compile(r"^(--model|--data)(\.init_args(?=\.)|\.class_path\b)")
    return [long.sub(r"\1", word) for word in arguments]


def named_options(overrides: Sequence[str]) -> list[str]:
    """The options among these words, without their dashes and values."""
    return [re.split(r"[=+]", word[2:])[0] for word in overrides if word[:2] == "--"]


def _read_config(path: Path) -> Settings:
    """Read a run's config.yaml, a stock LightningCLI's, or any part of one."""
    settings = flatten(read_yaml(path))
    if "format" in settings and "data" not in settings:  # Only 0.1.0 left these out.
        settings = {"data.decoder": 1, "preset_edition": 1} | settings
    require_known_format(settings.pop("format", FORMAT), path)
    settings.pop("sized_for_minutes", None)
    settings = {
        k: v for k, v in settings.items() if k not in _STOCK or v is not _STOCK[k]
    }
    require(
        "ckpt_path" not in settings, f"{path}: give --ckpt_path on the command line"
    )
    for key in settings:
        require(key in _TOP_LEVEL or "." in str(key), f"{path}: unknown key {key!r}")
    return settings


def _inherit(settings: Settings) -> Settings:
    """The settings that a run takes from the one that it starts from."""
    source = Path(settings["init_from"]).expanduser().absolute()
    run = RunFolder(source if source.is_dir() else source.parent)
    checkpoint = run.checkpoint if source.is_dir() else source
    require(checkpoint.is_file(), f"--init_from: there is no checkpoint {checkpoint}")
    settings["init_from"] = str(checkpoint)
    earlier = _read_config(run.config) if run.read_config() else {}
    dropped = ["tracking.", "init_from", "model.weights"]
    if settings.get("data", earlier.get("data")) != earlier.get("data"):
        dropped += ["data"]
    elif settings.get("data.root", earlier.get("data.root")) != earlier.get(
        "data.root"
    ):
        dropped += [
            "data.dataset",
            *(f"data.{c}_column" for c in ("path", "label", "split", "group")),
        ]
    model = method_path(settings.get("model") or earlier.get("model", "."))
    anew = model != earlier.get("model") or any(
        settings.get(key, earlier.get(key)) != earlier.get(key)
        for key in ("preset", "recipe")
    )
    kept = {"model", "preset", "data", *(f"model.{key}" for key in _BACKBONE)}
    return {
        key: value
        for key, value in earlier.items()
        if not key.startswith(tuple(dropped))
        and (
            not anew
            or key in kept
            or re.match(r"data\.(root|dataset|\w+_column|image_size|resize_size)", key)
        )
    }


def _minutes(value: object) -> float:
    with suppress(ValueError):
        if 0 < (minutes := float(str(value))) < math.inf:
            return minutes
    raise UserError(f"--minutes must be a number above 0, got {value}")
