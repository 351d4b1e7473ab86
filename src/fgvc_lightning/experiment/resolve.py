"""Resolves arguments into a run's full settings.

Later layers win: the recipe, the preset, the run of `--init_from`, `--config` files,
the command line.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import torch

from fgvc_lightning.config import recipes
from fgvc_lightning.config.arguments import read_choices
from fgvc_lightning.config.parser import RunCLI, cli_for, data_class, import_class
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.experiment.identity import class_count
from fgvc_lightning.experiment.sizing import choose_size, size_of
from fgvc_lightning.records import RunConfig, Settings
from fgvc_lightning.runs import PRESET_EDITION
from fgvc_lightning.training.classifier import Classifier

_PATHS = (("data", "root"), ("data", "cache_dir"), ("model", "weights"))
# The model's options that each of Lightning's replaces.
_REPLACED = {
    "optimizer": (
        "optimizer",
        "lr",
        "head_lr_factor",
        "momentum",
        "nesterov",
        "weight_decay",
        "layer_decay",
    ),
    "lr_scheduler": ("warmup",),
}


def resolve(
    arguments: Sequence[str],
    *,
    base: str | None = None,
    size: Settings | None = None,
    earlier: RunConfig | None = None,
    shared_files: bool = False,
) -> RunConfig:
    """Turn the arguments of `fgvc fit`, less `--out`, into checked plain data.

    Args:
        arguments: The words of the command.
        base: A sweep's recipe, for the methods that it suits.
        size: The model that a sweep chose for all its cells under `fast`.
        earlier: The config of the run being resumed, whose size and preset stay.
        shared_files: The config files serve several methods, so this one goes without
            the options that it lacks.
    """
    base = base and recipes.choose("base", base, recipes.recipe_files())
    class_path, recipe, preset, minutes, inherited, settings, overrides = read_choices(
        arguments, base
    )
    method = import_class("--model", class_path, Classifier)
    own_data, init_from = (
        settings.pop("data", inherited.get("data")),
        settings.pop("init_from", None),
    )
    cli = cli_for(method, data_class(own_data))
    for option in recipes.own_options(method):
        cli.require_known(option)
    if shared_files:
        settings = {
            key: value
            for key, value in settings.items()
            if not key.startswith("model.")
            or ".".join(key.split(".")[:2]) in cli.options
        }
    recipe, recipe_settings = recipes.recipe_of(method, recipe, base)
    edition = str(
        settings.pop(
            "preset_edition", earlier["preset_edition"] if earlier else PRESET_EDITION
        )
    )
    require(edition in ("1", "2"), f"--preset_edition must be 1 or 2, got {edition}")

    def parse(*layers: str) -> dict[str, Any]:
        packaged = recipe_settings | recipes.preset_for(method, recipe, preset, layers)
        # Recipes may have options that the method or a user's data module lacks.
        packaged = {
            k: v
            for k, v in packaged.items()
            if not (own_data and k.startswith("data."))
        }
        usual = {k: v for k, v in (packaged | inherited).items() if k in cli.options}
        return _parse(
            cli, usual | (size if size and minutes else {}), settings, overrides
        )

    generated = not (own_data or (inherited | settings).get("data.root"))
    layers = ["generated"] if generated else []
    if edition == "2":
        layers.append("pretrained" if generated else "photos")
    parsed = parse(*layers)
    can_probe = method.start_from is not Classifier.start_from and edition == "2"
    if parsed["model"].get("freeze_backbone") and can_probe:
        probed = parse(*layers, "frozen")
        parsed = probed if probed["model"]["probe"] else parsed
    model = parsed["model"]
    if own_data:
        parsed["data"] = {"class_path": own_data, **parsed.get("data", {})}
    for key, most in method.capped_defaults.items():
        if key in model and model[key] in (None, inherited.get(f"model.{key}")):
            model[key] = _at_most_the_classes(model[key] or most, parsed["data"])
    parsed["model"] = {"class_path": class_path, "init_args": model}
    optional = {"init_from": init_from, "sized_for_minutes": minutes}
    parsed |= {key: value for key, value in optional.items() if value}
    config = cast(
        RunConfig,
        {"preset": preset, "preset_edition": int(edition), "recipe": recipe, **parsed},
    )
    if minutes is None or size is not None:
        return config
    size = size_of(earlier, minutes) or choose_size([config], torch.get_num_threads())
    return resolve(
        arguments, base=base, size=size, earlier=earlier, shared_files=shared_files
    )


def _parse(
    cli: RunCLI, usual: Settings, settings: Settings, overrides: list[str]
) -> dict[str, Any]:
    config = cli.parse(usual | settings, overrides)
    seed = config["seed_everything"]
    require(
        0 <= seed < 2**32, f"--seed_everything must be from 0 to 2³² − 1, got {seed}"
    )
    for section, key in _PATHS:
        if isinstance(path := config.get(section, {}).get(key), str):
            config[section][key] = str(Path(path).expanduser().absolute())
    for own in _REPLACED.keys() & config.keys():
        for key in _REPLACED[own]:
            unchanged = usual.get(f"model.{key}", cli.defaults.get(f"model.{key}"))
            require(
                config["model"].get(key) == unchanged,
                f"--model.{key} would have no effect beside --{own}; use --{own}'s "
                "own options",
            )
    return config


def _at_most_the_classes(number: int, data: dict[str, Any]) -> int:
    with suppress(UserError):  # The error is reported later, when the data is needed.
        return min(number, class_count(data))
    return number
