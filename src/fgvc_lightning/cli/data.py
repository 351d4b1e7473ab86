"""`fgvc data check` and `fgvc data download`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from fgvc_lightning import ownership


def data(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="fgvc data")
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    about = "count the photos, find unreadable ones and copies, draw a contact sheet"
    check = actions.add_parser(
        "check",
        help=about,
        description=about,
        epilog="Exits with 1 if a photo is unreadable or is in two splits.",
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

    options = parser.parse_args(argv)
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
    ownership.claim(OWNER, [out / PROBLEMS, out / SHEET], [index.root])
    findings = check(index, memory)
    findings.write(out)
    print(findings.describe().encode(errors="replace").decode())
    print(f"\nContact sheet: {out / SHEET}")
    print(f"All problems:  {out / PROBLEMS}")
    return 0 if findings.is_sound else 1


def _download(options: argparse.Namespace) -> int:
    from fgvc_lightning.data.download import download
    from fgvc_lightning.data.layouts import read_dataset

    folder = download(options.name, options.folder.expanduser(), options.mirror)
    index = read_dataset(folder, options.name)
    train, test = len(index.splits["train"]), len(index.splits["test"])
    print(f"{train:,} training and {test:,} test photos. Use --data.root {folder}")
    return 0
