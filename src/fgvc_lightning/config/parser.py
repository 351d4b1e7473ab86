"""The LightningCLI that checks a run's options and builds its Trainer."""

import difflib
import json
import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

from jsonargparse import ArgumentError, ArgumentParser, Namespace
from pytorch_lightning import LightningDataModule, Trainer
from pytorch_lightning.callbacks import ProgressBar, TQDMProgressBar
from pytorch_lightning.cli import (
    LightningArgumentParser,
    LightningCLI,
    LRSchedulerTypeTuple,
)
from torch.optim import Optimizer

from fgvc_lightning.config.arguments import named_options
from fgvc_lightning.config.recipes import import_from
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.own import OwnData
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.records import Settings
from fgvc_lightning.tracking.wandb_client import Tracking
from fgvc_lightning.training.classifier import Classifier

_Base = TypeVar("_Base")
_TRAINER_DEFAULTS = {
    "devices": 1,
    "enable_model_summary": False,
    "log_every_n_steps": 10,
    "num_sanity_val_steps": 0,
}
_ONE_VALUE = re.compile(r"--model\.(\w+)=[\w.+-]+")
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

    def __init__(self, method: type[Classifier], data: type = FGVCDataModule) -> None:
        self.method, self.data = method, data
        self._parsers: dict[str, ArgumentParser] = {}
        super().__init__(
            method,
            data,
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
            (self.data, "data", set()),
            (Tracking, "tracking", set()),
            (Trainer, "trainer", _MANAGED),
        ):
            parser.add_class_arguments(
                cls, key, skip=skip, instantiate=False, fail_untyped=False
            )
        parser.add_optimizer_args((Optimizer,))
        parser.add_lr_scheduler_args(LRSchedulerTypeTuple)
        parser.set_defaults({f"trainer.{k}": v for k, v in _TRAINER_DEFAULTS.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.defaults = parser.get_defaults()
        self.options = set(self.defaults.keys()) - {"config"}
        self.config = Namespace(seed_everything=False)

    def instantiate_classes(self) -> None:
        """Left to the run, which first checks its folder and may resume."""

    def parse(self, settings: Settings, overrides: Sequence[str]) -> dict[str, Any]:
        """Apply `settings`, then command-line `overrides`, giving plain data."""
        # A sweep's cells differ in a few of the model's options, each parsed once.
        words = [_ONE_VALUE.fullmatch(word) for word in overrides]
        rest = [
            word for word, simple in zip(overrides, words, strict=True) if not simple
        ]
        if any(word.startswith("--model.") for word in rest):
            words, rest = [], list(overrides)
        config = json.loads(self._parse(json.dumps(settings, default=str), *rest))
        for word in filter(None, words):
            config["model"][word[1]] = deepcopy(self._value(word[1], word[0]))
        return config

    @cache  # noqa: B019
    def _value(self, key: str, word: str) -> Any:
        self.require_known(f"model.{key}")
        if key not in self._parsers:
            others = {
                o.removeprefix("model.") for o in self.options if o.startswith("model.")
            }
            parser = self._parsers[key] = ArgumentParser(exit_on_error=False)
            skip = others - {key} | _FROM_DATA
            parser.add_class_arguments(
                self.method, "model", skip=skip, fail_untyped=False
            )
        return _plain(self._parsers[key], [word])["model"][key]

    @cache  # noqa: B019
    def _parse(self, settings: str, *overrides: str) -> str:
        for option in (*json.loads(settings), *named_options(overrides)):
            self.require_known(option)
        config = _plain(self.parser, [f"--config={settings}", *overrides])
        # Only what was set: Lightning's own defaults change between its releases.
        trainer = config["trainer"].items()
        config["trainer"] = {k: v for k, v in trainer if v != self.defaults.trainer[k]}
        return json.dumps(
            {key: value for key, value in config.items() if value is not None}
        )

    def build_trainer(self, options: dict[str, Any], **extra: Any) -> Trainer:
        """Build a Trainer; `extra` callbacks, loggers and plugins join the user's."""
        self.config_init = Namespace(trainer=_arguments(Trainer, options))
        for key in ("callbacks", "logger", "plugins"):
            own = self.config_init.trainer[key]
            own = [] if own in (None, True, False) else own
            extra[key] = [*(own if isinstance(own, list) else [own]), *extra[key]]
        extra["logger"] = extra["logger"] or False
        # Its arguments say whether a bar is shown, and its callbacks which.
        bars = [c for c in extra["callbacks"] if isinstance(c, ProgressBar)]
        shown = (
            bars or [TQDMProgressBar()]
            if options.get("enable_progress_bar", True) is not False
            else []
        )
        extra["callbacks"] = [c for c in extra["callbacks"] if c not in bars] + shown
        return self.instantiate_trainer(
            use_distributed_sampler=self.data is not FGVCDataModule, **extra
        )

    def describe_options(self) -> str:
        """The help for the model, data and tracking options."""
        sections = self.parser.format_help().split("\n\n")
        wanted = ("  --model.", "  --data.", "  --tracking.")
        return "\n\n".join(s for s in sections if any(option in s for option in wanted))

    def require_known(self, option: str) -> None:
        parts = option.split(".")
        if ".".join(parts[:2]) in self.options or parts[0] in (
            "optimizer",
            "lr_scheduler",
        ):
            return
        owner = (
            self.data
            if parts[0] == "data" and self.data is not FGVCDataModule
            else self.method
        )
        close = difflib.get_close_matches(option, self.options, n=1, cutoff=0.75)
        hint = f"; did you mean --{close[0]}?" if close else ""
        raise UserError(f"{owner.__name__} has no option --{option}{hint}")


# A parser takes a fifth of a second to build, and a sweep parses once a cell.
cli_for: Callable[..., RunCLI] = cache(RunCLI)


def import_class(option: str, class_path: str, base: type[_Base]) -> type[_Base]:
    """Import a class that the user named, perhaps from the working folder."""
    import_from(Path.cwd())
    try:
        found = resolve_name(class_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{option}: cannot import {class_path}: {error}") from error
    require(
        isinstance(found, type) and issubclass(found, base),
        f"{option}: {class_path} is not a subclass of {base.__name__}",
    )
    return found


def data_class(class_path: str | None) -> type:
    return (
        import_class("--data", class_path, LightningDataModule)
        if class_path
        else FGVCDataModule
    )


def build_data(settings: dict[str, Any]) -> Any:
    """The FGVCDataModule of a config's `data`, or its own module as `OwnData`."""
    arguments = dict(settings)
    cls = data_class(arguments.pop("class_path", None))
    if cls is FGVCDataModule and not arguments.get("transforms"):
        # There is nothing to instantiate, and building a parser takes time.
        return cls(**arguments)

    def build() -> Any:
        return cls(**vars(_arguments(cls, arguments)))

    return build() if cls is FGVCDataModule else OwnData(build)


def _arguments(cls: type, settings: dict[str, Any]) -> Namespace:
    """The arguments of `cls`, with the objects that their class paths stand for."""
    parser = _parser_of(cls)
    return parser.instantiate_classes(
        parser.parse_object({"of": deepcopy(settings)})
    ).get("of", Namespace())


@cache
def _parser_of(cls: type) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(cls, "of", instantiate=False, fail_untyped=False)
    return parser


def _plain(parser: ArgumentParser, words: list[str]) -> dict[str, Any]:
    words = [word.replace("lightning.pytorch.", "pytorch_lightning.") for word in words]
    try:
        return json.loads(
            parser.dump(parser.parse_args(words), format="json", skip_none=False)
        )
    except ArgumentError as error:
        raise UserError(_shorten(str(error))) from error


def _shorten(message: str) -> str:
    """jsonargparse lists every type it tried; keep the key, a reason and the value."""
    lines = [line.strip() for line in message.splitlines()]
    causes = [
        line
        for line in lines
        if re.search("required|Unable to|No module|not accept|cannot|valid class", line)
    ]
    kept = (
        [lines[0], causes[-1]]
        if causes and len(lines) > 3
        else [*lines[:2], *lines[2:][-1:]]
    )
    return " ".join(kept).replace("Parser key", "option")
