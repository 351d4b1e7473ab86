"""Parsers and messages that several commands share."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from fgvc_lightning.errors import require

METRIC_HELP = (
    "the per-photo score: top1, top3, top5, balanced, log_loss, brier, or another "
    "column of the runs' scores.csv"
)


def count_up_to(limit: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not (text.isdecimal() and 1 <= int(text) <= limit):
            raise argparse.ArgumentTypeError(f"must be from 1 to {limit}, got {text}")
        return int(text)

    return count


def require_suffix(out: Path, suffix: str) -> None:
    require(out.suffix.lower() == suffix, f"--out {out} must end in {suffix}")


def say(text: str) -> None:
    print(text, file=sys.stderr)


def printable(text: str) -> str:
    """File names may hold bytes that are no text."""
    return text.encode(errors="backslashreplace").decode()


def command_parser(
    command: str, description: str, epilog: str
) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        f"fgvc {command}", description=description, epilog=epilog, allow_abbrev=False
    )


def add_model_option(parser: argparse.ArgumentParser) -> None:
    text = "your own method, as MODULE.CLASS; a checkpoint imports nothing by itself"
    parser.add_argument("--model", action="append", default=[], help=text)


def import_methods(names: list[str]) -> None:
    for name in names:
        from fgvc_lightning.config.arguments import method_path
        from fgvc_lightning.config.parser import import_class
        from fgvc_lightning.training.classifier import Classifier

        import_class("--model", method_path(name), Classifier)
