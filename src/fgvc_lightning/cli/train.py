"""`fgvc fit`, `validate` and `test`."""

import argparse
import shlex
from pathlib import Path
from typing import Literal

from fgvc_lightning.cli.console import command_parser, say
from fgvc_lightning.cli.startup import lasting_imports
from fgvc_lightning.config.arguments import (
    choices_parser,
    own_code_options,
    read_choices,
    respell,
)
from fgvc_lightning.runs import RunFolder

_SHOWN = ("top1", "top3", "top5", "balanced", "false_true_rate")


def fit(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "fgvc fit",
        description="Train a model. Run the same command again to resume it.",
        epilog="Any other option overrides the recipe, as in --model.gamma1 0.1, "
        "--data.image_size 224 or --trainer.devices 2. "
        "`fgvc fit --model NAME --print_config` shows their values, and "
        "`fgvc fit --model NAME --help` describes them.",
        parents=[choices_parser()],
        add_help=False,
        allow_abbrev=False,
    )
    own = argparse.ArgumentParser("fgvc fit", add_help=False, allow_abbrev=False)
    for target in (parser, own):
        target.add_argument("--out", type=Path, help="the run's folder")
        target.add_argument("--ckpt_path", type=Path, help="RUN/last.ckpt: resume RUN")
        target.add_argument(
            "--print_config", action="store_true", help="show all settings"
        )
        target.add_argument("-h", "--help", action="store_true", help="show this text")
    options, rest = own.parse_known_args(argv)
    if options.ckpt_path:
        run = RunFolder(options.ckpt_path.parent)
        if options.ckpt_path != run.checkpoint or not run.checkpoint.is_file():
            parser.error(f"--ckpt_path {options.ckpt_path} is not a run's last.ckpt")
        if options.out and options.out.resolve() != run.path.resolve():
            parser.error("a run resumes in its own folder; leave out --out")
        options.out, rest = run.path, ["--config", str(run.config), *rest]
    chosen = choices_parser().parse_known_args(respell(rest))[0]
    if options.help:
        parser.print_help()
        if not chosen.model:
            return
    elif not (chosen.model or chosen.recipe or chosen.config or chosen.init_from):
        parser.error("--model is required")
    elif not (options.out or options.print_config):
        parser.error("--out is required")
    read_choices(rest)

    import yaml

    with lasting_imports():
        from fgvc_lightning.experiment import build, identity, resolve
        from fgvc_lightning.experiment import run as training

    identity.forget_data()
    settings = resolve.resolve(
        rest, earlier=options.out and RunFolder(options.out).read_config()
    )
    if options.help:
        print("\n" + build.cli_of(settings).describe_options())
    elif options.print_config:
        print(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True), end="")
    elif result := training.fit(settings, options.out):
        _show(result["metrics"], "val")
        _report(options.out)
        words = ["fgvc", "test", "--ckpt_path", str(options.out / "last.ckpt")]
        print(f"Next: {shlex.join([*words, *own_code_options(settings)])}")


def validate(argv: list[str]) -> None:
    _evaluate("val", "validate", argv)


def test(argv: list[str]) -> None:
    _evaluate("test", "test", argv)


def _evaluate(split: Literal["val", "test"], command: str, argv: list[str]) -> None:
    parser = command_parser(
        command,
        "Score a checkpoint, by default on its own run's data.",
        "--data.*, --trainer.* and --tracking.* options are those of `fgvc fit`, "
        "such as --data.root DIR. A run of your own method or data module needs its "
        "--model or --data again.",
    )
    parser.add_argument("--ckpt_path", type=Path, required=True, help="RUN/last.ckpt")
    parser.add_argument("--out", type=Path, help="a folder for the result")
    parser.add_argument(
        "--groups", type=Path, help="a CSV file of class,group to score by"
    )
    options, rest = parser.parse_known_args(argv)

    with lasting_imports():
        from fgvc_lightning.experiment.evaluate import evaluate

    metrics = evaluate(
        split, options.ckpt_path, rest, out=options.out, groups=options.groups
    )
    _show(metrics or {}, split)
    if metrics and split == "test":
        _report(options.out or options.ckpt_path.parent)


def _report(folder: Path) -> None:
    from fgvc_lightning.report.publish import publish

    try:
        print(f"Report: {publish(folder)}")
    except Exception as error:  # The result is safe, and the page can be made again.
        say(f"warning: no report was written: {error}")


def _show(metrics: dict[str, float], split: str) -> None:
    for key in (f"{split}/{name}" for name in _SHOWN):
        if key in metrics:
            print(f"{key:22}{metrics[key]:7.2%}")
