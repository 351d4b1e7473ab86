"""Resolves arguments into a run's full settings.

Later layers win: the recipe, the preset, `--config` files, the command line.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

import torch

from fgvc_lightning.data.columns import Columns
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.experiment import recipes
from fgvc_lightning.experiment.arguments import SIZED_FOR, read_choices
from fgvc_lightning.experiment.identity import class_count
from fgvc_lightning.experiment.lightning_cli import RunCLI, cli_for
from fgvc_lightning.experiment.sizing import choose_size, size_of
from fgvc_lightning.runs import PRESET_EDITION, Config
from fgvc_lightning.training.classifier import Classifier

_PATHS = (("data", "root"), ("data", "cache_dir"), ("model", "weights"))


def resolve(
    arguments: Sequence[str],
    *,
    base: str | None = None,
    size: recipes.Settings | None = None,
    earlier: Config | None = None,
) -> Config:
    """Turn the arguments of `fgvc fit`, less `--out`, into checked plain data.

    Args:
        arguments: The words of the command.
        base: A sweep's recipe, for the methods that it suits.
        size: The model that a sweep chose for all its cells under `fast`.
        earlier: The config of the run being resumed, whose size and preset stay.
    """
    base = base and recipes.choose("base", base, recipes.recipe_files())
    class_path, recipe, preset, minutes, settings, overrides = read_choices(
        arguments, base
    )
    method = import_method(class_path)
    cli = cli_for(method)
    lineage = tuple(f"{cls.__module__}.{cls.__qualname__}" for cls in method.__mro__)
    recipe = recipe or recipes.recipe_for(lineage, base)
    edition = str(
        settings.pop(
            "preset_edition", (earlier or {}).get("preset_edition", PRESET_EDITION)
        )
    )
    require(edition in ("1", "2"), f"--preset_edition must be 1 or 2, got {edition}")

    def parse(*layers: str) -> Config:
        packaged = recipes.read_recipe(recipe)[1] | recipes.read_preset(
            preset, lineage, layers
        )
        # A recipe or a base class may have options that this method lacks.
        packaged = {key: value for key, value in packaged.items() if key in cli.options}
        return _parse(
            cli, packaged | (size if size and minutes else {}) | settings, overrides
        )

    layers = ["generated" if edition == "2" else "generated_in_edition_1"]
    layers = layers if settings.get("data.root") is None else []
    config = parse(*layers)
    can_probe = method.start_from is not Classifier.start_from and edition == "2"
    if config["model"]["freeze_backbone"] and can_probe:
        probed = parse(*layers, "frozen")
        config = probed if probed["model"]["probe"] else config
    for key, most in method.capped_defaults.items():
        if config["model"].get(key, most) is None:
            config["model"][key] = _at_most_the_classes(most, config["data"])
    config = {
        "preset": preset,
        "preset_edition": int(edition),
        "recipe": recipe,
        **config,
    }
    if minutes is not None:
        config[SIZED_FOR] = minutes
    config["model"] = {"class_path": class_path, "init_args": config["model"]}
    if minutes is None or size is not None:
        return config
    size = size_of(earlier, minutes) or choose_size([config], torch.get_num_threads())
    return resolve(arguments, base=base, size=size, earlier=earlier)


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


def _at_most_the_classes(number: int, data: Config) -> int:
    if data["root"] is None:
        return min(number, data["generated_classes"])
    with suppress(UserError):  # Reported when the data is needed.
        return min(number, class_count(data["root"], data["dataset"], Columns.of(data)))
    return number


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
