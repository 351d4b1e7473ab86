"""The LightningCLI that checks a run's options and builds its Trainer."""

import difflib
import json
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache
from typing import Any

from jsonargparse import ArgumentError, Namespace
from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.errors import UserError
from fgvc_lightning.experiment.arguments import named_options
from fgvc_lightning.experiment.recipes import Settings
from fgvc_lightning.runs import Config
from fgvc_lightning.training.classifier import Classifier
from fgvc_lightning.training.tracking import Tracking

_TRAINER_DEFAULTS = {
    "devices": 1,
    "enable_model_summary": False,
    "log_every_n_steps": 10,
    "num_sanity_val_steps": 0,
}
_FROM_DATA = {"num_classes", "image_size"}
# The run folder and the exact sharding depend on these, so they are not options.
_MANAGED = {
    "enable_checkpointing",
    "sync_batchnorm",
    "use_distributed_sampler",
    "barebones",
}


class RunCLI(LightningCLI):
    """One method's options. It parses many runs, and builds nothing until asked."""

    def __init__(self, method: type[Classifier]) -> None:
        self.method = method
        super().__init__(
            method,
            FGVCDataModule,
            save_config_callback=None,
            seed_everything_default=False,
            parser_kwargs={"prog": "fgvc fit", "exit_on_error": False},
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--seed_everything", type=int, default=0, help="The run's seed."
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for cls, key, skip in (
            (self.method, "model", _FROM_DATA),
            (FGVCDataModule, "data", set()),
            (Tracking, "tracking", set()),
            (Trainer, "trainer", _MANAGED),
        ):
            parser.add_class_arguments(
                cls, key, skip=skip, instantiate=False, fail_untyped=False
            )
        parser.set_defaults({f"trainer.{k}": v for k, v in _TRAINER_DEFAULTS.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.defaults = parser.get_defaults()
        self.options = set(self.defaults.keys()) - {"config"}
        self.config = Namespace(seed_everything=False)

    def instantiate_classes(self) -> None:
        """Left to the run, which first checks its folder and may resume."""

    def parse(self, settings: Settings, overrides: Sequence[str]) -> Config:
        """Apply `settings`, then command-line `overrides`, giving plain data."""
        for option in (*settings, *named_options(overrides)):
            self._require_known(option)
        try:
            base = self.parser.parse_object(settings)
            parsed = self.parser.parse_args(
                list(overrides), namespace=base, defaults=False
            )
            config = json.loads(
                self.parser.dump(parsed, format="json", skip_none=False)
            )
        except ArgumentError as error:
            raise UserError(_shorten(str(error))) from error
        # Only what was set: Lightning's own defaults change between its releases.
        trainer = config["trainer"].items()
        config["trainer"] = {k: v for k, v in trainer if v != self.defaults.trainer[k]}
        return config

    def build_trainer(self, options: dict[str, Any], **extra: Any) -> Trainer:
        """Build a Trainer; `extra` callbacks, loggers and plugins join the user's."""
        parsed = self.parser.parse_object({"trainer": deepcopy(options)})
        self.config_init = self.parser.instantiate_classes(parsed)
        for key in ("callbacks", "logger", "plugins"):
            own = self.config_init.trainer[key]
            own = [] if own in (None, True, False) else own
            extra[key] = [*(own if isinstance(own, list) else [own]), *extra[key]]
        extra["logger"] = extra["logger"] or False
        return self.instantiate_trainer(use_distributed_sampler=False, **extra)

    def describe_options(self) -> str:
        """The help for the model, data and tracking options."""
        sections = self.parser.format_help().split("\n\n")
        wanted = ("  --model.", "  --data.", "  --tracking.")
        return "\n\n".join(s for s in sections if any(option in s for option in wanted))

    def _require_known(self, option: str) -> None:
        if ".".join(option.split(".")[:2]) in self.options:
            return
        close = difflib.get_close_matches(option, self.options, n=1, cutoff=0.75)
        hint = f"; did you mean --{close[0]}?" if close else ""
        raise UserError(f"{self.method.__name__} has no option --{option}{hint}")


# A parser takes a fifth of a second to build, and a sweep parses once a cell.
cli_for: Callable[..., RunCLI] = cache(RunCLI)


def _shorten(message: str) -> str:
    """jsonargparse lists every type it tried; keep the key, a reason and the value."""
    lines = [line.strip() for line in message.splitlines()]
    return " ".join(lines if len(lines) <= 3 else [*lines[:2], lines[-1]]).replace(
        "Parser key", "option"
    )
