"""`fgvc data check` and `fgvc data download`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from fgvc_lightning import ownership
from fgvc_lightning.cli.console import printable
from fgvc_lightning.cli.startup import lasting_imports
from fgvc_lightning.records import RunConfig

_LABEL_OPTIONS = ("--minutes", "--config", "--model.", "--data.", "--trainer.")


def data(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="fgvc data")
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    about = "count the photos, find unreadable ones and copies, draw a contact sheet"
    check = actions.add_parser(
        "check",
        help=about,
        description=about,
        epilog="Exits with 1 if a photo is unreadable or is in two splits. With "
        "--labels, options of `fgvc fit --preset fast` such as --minutes also apply.",
    )
    check.add_argument("root", metavar="DIR", help="a dataset's folder, or a CSV file")
    check.add_argument(
        "--dataset", "--data.dataset", help="its kind, where the layout does not say"
    )
    for role in ("path", "label", "split", "group"):
        check.add_argument(
            f"--{role}_column",
            f"--data.{role}_column",
            metavar="HEADING",
            help="as in fit",
        )
    check.add_argument(
        "--out",
        type=Path,
        help="folder for the sheet and problems.csv (default: in the cache folder)",
    )
    check.add_argument(
        "--labels",
        action="store_true",
        help="also list the photos that look like another class; it takes minutes",
    )
    check.set_defaults(run=_check)

    about = "fetch, verify and unpack a benchmark; run it again to resume"
    download = actions.add_parser("download", help=about, description=about)
    download.add_argument(
        "name", type=str.lower, choices=("cub", "nabirds", "dogs", "cars", "aircraft")
    )
    download.add_argument("folder", metavar="DIR", type=Path, help="where it goes")
    download.add_argument(
        "--mirror", metavar="URL", help="a folder that serves the same archives"
    )
    download.set_defaults(run=_download)

    options, rest = parser.parse_known_args(argv)
    for word in rest:
        if word.startswith("--") and not word.startswith(_LABEL_OPTIONS):
            parser.error(f"unrecognized arguments: {word}")
    if rest and not getattr(options, "labels", False):
        parser.error(f"{' '.join(rest)} applies only to `fgvc data check --labels`")
    options.rest = rest
    return options.run(options)


def _check(options: argparse.Namespace) -> int:
    from fgvc_lightning.data.check import OWNER, PROBLEMS, SHEET, check
    from fgvc_lightning.data.columns import Columns
    from fgvc_lightning.data.file_hashes import FileHashes, cache_folder
    from fgvc_lightning.data.layouts import read_dataset

    index = read_dataset(options.root, options.dataset, Columns.of(vars(options)))
    memory = FileHashes(cache_folder(), index.root)
    out = options.out or memory.folder
    ownership.require_outside(out, [index.root])
    suspects = [out / f"suspect-labels.{kind}" for kind in ("csv", "html")]
    files = [out / PROBLEMS, out / SHEET, *(suspects if options.labels else [])]
    ownership.claim(OWNER, files, [index.root])
    config = _label_settings(options) if options.labels else None
    findings = check(index, memory)
    findings.write(out)
    print(findings.describe().encode(errors="replace").decode())
    print(f"\nContact sheet: {out / SHEET}")
    print(f"All problems:  {out / PROBLEMS}")
    if config:
        from fgvc_lightning.experiment.label_check import check_labels

        labels = check_labels(config, findings.unreadable)
        labels.write(suspects[0], suspects[1], OWNER)
        print(f"\n{printable(labels.describe())}")
        print(f"Suspect labels: {suspects[0]}\nWith examples:  {suspects[1]}")
    return 0 if findings.is_sound else 1


def _label_settings(options: argparse.Namespace) -> RunConfig:
    """Those of `fgvc fit --preset fast` on this data, so that both share one pass."""
    with lasting_imports():
        from fgvc_lightning.experiment.resolve import resolve

    names = ["root", "dataset", *(key for key in vars(options) if "_column" in key)]
    given = (f"--data.{k}={v}" for k in names if (v := getattr(options, k)))
    return resolve(["--model=Baseline", "--preset=fast", *given, *options.rest])


def _download(options: argparse.Namespace) -> int:
    from fgvc_lightning.data.download import download
    from fgvc_lightning.data.layouts import read_dataset

    folder = download(options.name, options.folder.expanduser(), options.mirror)
    index = read_dataset(folder, options.name)
    train, test = len(index.splits["train"]), len(index.splits["test"])
    print(f"{train:,} training and {test:,} test photos. Use --data.root {folder}")
    return 0
