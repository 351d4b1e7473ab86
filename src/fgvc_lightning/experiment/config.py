"""Resolves arguments into a run's full settings.

Later layers win: the recipe, the preset, `--config` files, the command line.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

from fgvc_lightning.errors import UserError, require
from fgvc_lightning.experiment import recipes
from fgvc_lightning.experiment.arguments import named_options, split_arguments
from fgvc_lightning.experiment.lightning_cli import RunCLI, cli_for
from fgvc_lightning.experiment.sizing import Size, choose_size
from fgvc_lightning.runs import Config
from fgvc_lightning.training.classifier import Classifier

_SIZED = {"model.backbone", "model.weights", "data.image_size", "data.resize_size"}
_PATHS = (("data", "root"), ("data", "cache_dir"), ("model", "weights"))


def resolve(arguments: Sequence[str]) -> Config:
    """Turn the arguments of `fgvc fit`, less `--out`, into checked plain data."""
    settings, overrides = split_arguments(arguments)
    class_path, recipe = _method_and_recipe(
        settings.pop("model", None), settings.pop("recipe", None)
    )
    generated = settings.get("data.root") is None
    preset = settings.pop("preset", "demo" if generated else "paper")
    preset = recipes.choose("--preset", preset, recipes.preset_files())

    method = import_method(class_path)
    cli = cli_for(method)
    # A recipe may hold options of its own method that this one lacks.
    packaged = {
        k: v for k, v in recipes.read_recipe(recipe)[1].items() if k in cli.options
    }
    packaged |= recipes.read_preset(preset, method.__name__, generated=generated)
    asked = settings.pop("minutes", None)
    config = _parse(cli, packaged | settings, overrides)
    usual, sizes = recipes.read_sizes(preset)
    if sizes and _SIZED.isdisjoint([*settings, *named_options(overrides)]):
        minutes = _minutes(usual if asked is None else asked)
        size = choose_size([Size(*row) for row in sizes], config, minutes)
        config = _parse(cli, packaged | size.settings() | settings, overrides)
    else:
        require(
            asked is None,
            "--minutes chooses the backbone and image size of --preset fast, so it "
            "needs that preset and neither of those options",
        )
    model = {"class_path": class_path, "init_args": config["model"]}
    return {"preset": preset, **config, "model": model}


def _minutes(value: object) -> float:
    with suppress(ValueError):
        if 0 < (minutes := float(str(value))) < math.inf:
            return minutes
    raise UserError(f"--minutes must be a number above 0, got {value}")


def _parse(cli: RunCLI, settings: recipes.Settings, overrides: list[str]) -> Config:
    config = cli.parse(settings, overrides)
    seed = config["seed_everything"]
    require(
        0 <= seed < 2**32, f"--seed_everything must be from 0 to 2³² − 1, got {seed}"
    )
    for section, key in _PATHS:
        if config[section][key]:
            config[section][key] = str(
                Path(config[section][key]).expanduser().absolute()
            )
    return config


def import_method(class_path: str) -> type[Classifier]:
    try:
        method = resolve_name(class_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"--model: cannot import {class_path}: {error}") from error
    require(
        isinstance(method, type) and issubclass(method, Classifier),
        f"--model: {class_path} is not a subclass of Classifier",
    )
    return method


def method_of(config: Config) -> type[Classifier]:
    return import_method(config["model"]["class_path"])


def _method_and_recipe(model: str | None, recipe: str | None) -> tuple[str, str]:
    known = recipes.methods()
    if recipe is not None:
        recipe = recipes.choose("--recipe", recipe, recipes.recipe_files())
        if model is None:
            return recipes.read_recipe(recipe)[0], recipe
    if model is None:
        raise UserError(f"choose a --model: {', '.join(known)}")
    if "." in str(model):
        return model, recipe or known.get(model.rpartition(".")[2], "baseline")
    own = known[recipes.choose("--model", model, known)]
    return recipes.read_recipe(own)[0], recipe or own
