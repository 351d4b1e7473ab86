"""Resolves arguments into a run's full settings.

Later layers win: the recipe, the preset, `--config` files, the command line.
"""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

from fgvc_lightning.errors import UserError, require
from fgvc_lightning.experiment import recipes
from fgvc_lightning.experiment.arguments import split_arguments
from fgvc_lightning.experiment.lightning_cli import cli_for
from fgvc_lightning.runs import Config
from fgvc_lightning.training.classifier import Classifier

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
    config = cli.parse(packaged | settings, overrides)
    seed = config["seed_everything"]
    require(
        0 <= seed < 2**32, f"--seed_everything must be from 0 to 2³² − 1, got {seed}"
    )
    for section, key in _PATHS:
        if config[section][key]:
            config[section][key] = str(
                Path(config[section][key]).expanduser().absolute()
            )
    model = {"class_path": class_path, "init_args": config["model"]}
    return {"preset": preset, **config, "model": model}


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
