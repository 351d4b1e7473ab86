"""Resolves arguments into a run's full settings.

Later layers win: the recipe, the preset, `--config` files, the command line.
"""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

from fgvc_lightning.errors import UserError, require
from fgvc_lightning.experiment import recipes
from fgvc_lightning.experiment.arguments import read_choices
from fgvc_lightning.experiment.lightning_cli import RunCLI, cli_for
from fgvc_lightning.experiment.sizing import Size, choose_size
from fgvc_lightning.runs import Config
from fgvc_lightning.training.classifier import Classifier

_PATHS = (("data", "root"), ("data", "cache_dir"), ("model", "weights"))


def resolve(arguments: Sequence[str]) -> Config:
    """Turn the arguments of `fgvc fit`, less `--out`, into checked plain data."""
    class_path, recipe, preset, minutes, settings, overrides = read_choices(arguments)
    method = import_method(class_path)
    cli = cli_for(method)
    # A recipe may hold options of its own method that this one lacks.
    packaged = {
        k: v for k, v in recipes.read_recipe(recipe)[1].items() if k in cli.options
    }
    generated = settings.get("data.root") is None
    packaged |= recipes.read_preset(preset, method.__name__, generated=generated)
    config = _parse(cli, packaged | settings, overrides)
    if minutes is not None:
        sizes = [Size(*row) for row in recipes.read_sizes(preset)[1]]
        size = choose_size(sizes, config, minutes)
        config = _parse(cli, packaged | size.settings() | settings, overrides)
    model = {"class_path": class_path, "init_args": config["model"]}
    return {"preset": preset, **config, "model": model}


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
