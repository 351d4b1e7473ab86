"""`fgvc heatmap`."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fgvc_lightning import ownership
from fgvc_lightning.cli.console import (
    add_model_option,
    command_parser,
    count_up_to,
    import_methods,
    printable,
    say,
)
from fgvc_lightning.cli.photos import EXIT_CODE, Unreadable, count_photos, progress
from fgvc_lightning.cli.startup import lasting_imports
from fgvc_lightning.errors import require
from fgvc_lightning.files import replacing, write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fgvc_lightning.data.samples import Sample
    from fgvc_lightning.inference.heatmaps import Heatmaps

FORMATS = ("png", "pdf", "jpg", "svg")
OWNER, COVERAGE_FILE = "heatmap", "on-object.csv"
_count = count_up_to(65536)


def heatmap(argv: Sequence[str]) -> int:
    options = _parse_heatmap(argv)
    out, images = options.out, options.images or []
    one_figure = out.suffix.lower()[1:] in FORMATS
    if one_figure:
        require(not options.root, f"with --data.root, --out {out} must be a folder")
    ownership.require_outside(out, images)
    total, unreadable = count_photos(images) if images else 0, Unreadable()
    targets = {} if one_figure or not images else _targets(options)
    ownership.claim(OWNER, [out] if one_figure else targets.values(), images)
    samples = _boxed_samples(options) if options.root else []

    with lasting_imports():
        from fgvc_lightning.inference.heatmaps import Heatmaps
        from fgvc_lightning.inference.sheet import draw

    import_methods(options.model)
    brief = one_figure or len(options.ckpt_path) > 1
    if options.maps and not options.stage:
        options.stage = "last" if brief else "all"
    heatmaps = Heatmaps(
        options.ckpt_path,
        labels=options.labels,
        maps=options.maps,
        stage=options.stage,
        device=options.device,
    )
    if one_figure:
        _save(heatmaps.figure(images, on_error=unreadable), out)
        say(f"Figure: {out}")
    elif images:
        for path, sheet in heatmaps.sheets(progress(targets, len(targets)), unreadable):
            _save(draw(sheet), targets[path])
        say(f"Figures for {total - unreadable.count:,} photos: {out}")
    if samples:
        _measure(heatmaps, samples, out / COVERAGE_FILE, unreadable)
    return unreadable.exit_code()


def _parse_heatmap(argv: Sequence[str]) -> argparse.Namespace:
    parser = command_parser(
        "heatmap",
        "Show why a model chose a class and not the runner-up, or draw and "
        "measure the papers' maps.",
        EXIT_CODE,
    )
    add = parser.add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("--ckpt_path", type=Path, required=True, help="one or more", **several)
    add_model_option(parser)
    add("--images", type=Path, help="photos or folders", **several)
    add(
        "--out",
        type=Path,
        required=True,
        help="a folder, for a figure a photo; or FILE.png, FILE.pdf, for one of all",
    )
    add("--labels", help="the models' headings; default: their folders", **several)
    add("--maps", help="draw the papers' maps: all, or such as grad_cam", **several)
    add(
        "--stage",
        type=lambda text: text if text in ("all", "last") else _count(text),
        metavar="N|last|all",
        help="of the papers' maps; default: all for one model and one photo, else last",
    )
    add("--format", choices=FORMATS, default="png", help="of a folder's figures (png)")
    add("--device", default="auto", help="cpu, cuda:1, ...; default: a GPU if any")
    add(
        "--data.root",
        dest="root",
        type=Path,
        help=f"a dataset with boxes: write each map's share on them to {COVERAGE_FILE}",
    )
    add(
        "--data.dataset", dest="dataset", help="its kind, where the layout does not say"
    )
    add("--split", choices=("train", "test"), default="test", help="of --data.root")
    options = parser.parse_args(argv)
    if not (options.images or options.root):
        parser.error("give --images to draw, --data.root to measure, or both")
    return options


def _targets(options: argparse.Namespace) -> dict[Path, Path]:
    """Each photo's figure. Its suffix stays, so that a.jpg and a.png get one each."""
    from fgvc_lightning.data.images import find_images

    homes = (path if path.is_dir() else path.parent for path in options.images)
    shared = os.path.commonpath(map(os.path.abspath, homes))
    targets = {
        photo: options.out / f"{os.path.relpath(photo, shared)}.{options.format}"
        for source in options.images
        for photo in find_images(source)
    }
    for folder in {target.parent for target in targets.values()}:
        ownership.require_outside(folder, options.images)
    return targets


def _save(figure: "Figure", path: Path) -> None:
    with replacing(path, OWNER) as partial:
        figure.savefig(partial, dpi="figure")
    # Otherwise its pictures stay in memory until a full garbage collection.
    figure.clear()


def _boxed_samples(options: argparse.Namespace) -> list["Sample"]:
    from fgvc_lightning.data.layouts import read_dataset

    index = read_dataset(options.root, options.dataset)
    ownership.require_outside(options.out, [index.root])
    ownership.claim(OWNER, [options.out / COVERAGE_FILE])
    samples = [sample for sample in index.splits[options.split] if sample.box]
    require(samples, f"{options.root} has no {options.split} photos with boxes")
    return samples


def _measure(
    heatmaps: "Heatmaps", samples: list["Sample"], out: Path, on_error: Unreadable
) -> None:
    from tabulate import tabulate

    from fgvc_lightning.inference.coverage import Coverage, object_coverage

    rows = [
        (label, *(round(x, 4) if isinstance(x, float) else x for x in row))
        for label, predictor in zip(heatmaps.labels, heatmaps.predictors, strict=True)
        for row in object_coverage(predictor, samples, on_error=on_error)
        if heatmaps.maps is None or row.map in heatmaps.maps
    ]
    missing = set(heatmaps.maps or ()) - {row[1] for row in rows}
    require(not missing, f"these models have no map {', '.join(sorted(missing))}")
    header = ("model", *Coverage._fields)
    write_csv(out, header, rows, OWNER)
    print(printable(tabulate(rows, header, floatfmt=".1%", disable_numparse=[0])))
    say(f"Shares on the object: {out}")
