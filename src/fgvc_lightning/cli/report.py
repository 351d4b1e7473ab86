"""`fgvc report` and `fgvc sync`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from fgvc_lightning.cli.console import METRIC_HELP
from fgvc_lightning.errors import require


def report(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "fgvc report",
        description="Write report.html, its plots and its tables. Nothing is trained "
        "or uploaded.",
    )
    parser.add_argument(
        "folder", type=Path, metavar="DIR", help="a run, a sweep's OUT/NAME, or all OUT"
    )
    parser.add_argument("--metric", help=METRIC_HELP)
    arguments = parser.parse_args(argv)
    folder = arguments.folder
    require(folder.is_dir(), f"{folder} is not a folder")

    from fgvc_lightning.ablation.manifest import FILE_NAME
    from fgvc_lightning.report.publish import publish

    sweeps = sorted(path.parent for path in folder.glob(f"*/{FILE_NAME}"))
    for each in sweeps or [folder]:
        print(publish(each, force=True, metric=arguments.metric))


def sync(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "fgvc sync",
        description="Upload the W&B runs that have not been uploaded yet, and save a "
        "workspace for each sweep. Heat maps show a few training or validation photos.",
    )
    parser.add_argument(
        "folder", type=Path, metavar="DIR", help="a run, a sweep, or a folder of them"
    )
    parser.add_argument("--dry-run", action="store_true", help="only list the runs")
    arguments = parser.parse_args(argv)

    from fgvc_lightning.tracking.upload import upload

    return int(not upload(arguments.folder, dry_run=arguments.dry_run))
