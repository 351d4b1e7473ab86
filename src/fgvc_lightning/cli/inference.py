"""`fgvc predict`, `heatmap` and `export`."""

import argparse
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fgvc_lightning.cli.options import count_up_to
from fgvc_lightning.cli.startup import lasting_imports
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.files import replacing, write_csv
from fgvc_lightning.inference import outputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fgvc_lightning.data.samples import Sample
    from fgvc_lightning.inference.heatmaps import Heatmaps
    from fgvc_lightning.inference.predict import Prediction

FORMATS = ("png", "pdf", "jpg", "svg")
COLUMNS = ("path", "predicted", "confidence")
COVERAGE_FILE = "on-object.csv"
_count = count_up_to(65536)
_EXIT_CODE = "An unreadable photo is named and left out, and the exit code is then 1."


def predict(argv: Sequence[str]) -> int:
    parser = _parser("predict", "Name the class of each photo.", _EXIT_CODE)
    add = parser.add_argument
    add("--ckpt_path", type=Path, required=True, help="RUN/last.ckpt")
    add("--images", type=Path, nargs="+", required=True, help="photos or folders")
    add("--out", type=Path, help="a CSV file; by default the predictions are printed")
    add("--top_k", type=_count, default=1, metavar="K", help="classes a photo (1)")
    add("--batch_size", type=_count, default=16, metavar="N", help="default: 16")
    add("--device", default="auto", help="cpu, cuda:1, ...; default: a GPU if any")
    add(
        "--precision",
        choices=("32", "bf16-mixed", "16-mixed"),
        default="32",
        help="32, the default, repeats `fgvc test`; mixed is faster on recent hardware",
    )
    options = parser.parse_args(argv)
    if options.out:
        outputs.require_writable(options.out, [".csv"], [options.ckpt_path])
        outputs.require_own_table(options.out, COLUMNS)
    total, unreadable = _count_photos(options.images), _Unreadable()

    with lasting_imports():
        from fgvc_lightning.inference.predict import Predictor

    predictor = Predictor(
        options.ckpt_path, device=options.device, precision=options.precision
    )
    if not predictor.is_calibrated:
        _say("The confidences are not calibrated: training had no validation photos.")
    top_k = min(options.top_k, len(predictor.class_names))
    predictions = predictor.predict(
        options.images, top_k=top_k, batch_size=options.batch_size, on_error=unreadable
    )
    if options.out:
        ranks = range(2, top_k + 1)
        header = [*COLUMNS, *(f"{name}_{k}" for k in ranks for name in COLUMNS[1:])]
        write_csv(options.out, header, _rows(_progress(predictions, total)))
        _say(f"Predictions for {total - unreadable.count:,} photos: {options.out}")
    else:
        for path, _, _, top in predictions:
            classes = (f"{name} {share:.1%}" for name, share in top.items())
            print(_printable("\t".join([str(path), *classes])))
    return unreadable.exit_code()


def _rows(predictions: Iterable["Prediction"]) -> Iterator[list[Any]]:
    row = None
    for path, _, _, top in predictions:
        row = [str(path), *(x for k, p in top.items() for x in (k, round(p, 6)))]
        yield row
    require(row, "no photo could be read")  # Keeps an earlier file in place.


def heatmap(argv: Sequence[str]) -> int:
    options = _parse_heatmap(argv)
    out, images = options.out, options.images or []
    one_figure = out.suffix.lower()[1:] in FORMATS
    if one_figure:
        require(not options.root, f"with --data.root, --out {out} must be a folder")
        outputs.require_writable(out, [out.suffix.lower()], options.ckpt_path + images)
    else:
        require(not out.is_file(), f"--out {out} is a file; give a folder or a figure")
    outputs.require_apart(out, images)
    outputs.require_outside_report(out)
    total, unreadable = _count_photos(images) if images else 0, _Unreadable()
    samples = _boxed_samples(options) if options.root else []

    with lasting_imports():
        from fgvc_lightning.inference.heatmaps import Heatmaps

    brief = one_figure or len(options.ckpt_path) > 1
    heatmaps = Heatmaps(
        options.ckpt_path,
        labels=options.labels,
        maps=options.maps,
        stage=options.stage or ("last" if brief else "all"),
        device=options.device,
    )
    if one_figure:
        _save(heatmaps.figure(images, on_error=unreadable), out)
        _say(f"Figure: {out}")
    elif images:
        _draw_each(heatmaps, options, total, unreadable)
        _say(f"Figures for {total - unreadable.count:,} photos: {out}")
    if samples:
        _measure(heatmaps, samples, out / COVERAGE_FILE, unreadable)
    return unreadable.exit_code()


def _parse_heatmap(argv: Sequence[str]) -> argparse.Namespace:
    parser = _parser("heatmap", "Draw and measure what models look at.", _EXIT_CODE)
    add = parser.add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("--ckpt_path", type=Path, required=True, help="one or more", **several)
    add("--images", type=Path, help="photos or folders", **several)
    add(
        "--out",
        type=Path,
        required=True,
        help="a folder, for a figure a photo; or FILE.png, FILE.pdf, for one of all",
    )
    add("--labels", help="the models' headings; default: their folders", **several)
    add("--maps", help="such as grad_cam; default: those of all the models", **several)
    add(
        "--stage",
        type=lambda text: text if text in ("all", "last") else _count(text),
        metavar="N|last|all",
        help="default: all for one model and one photo in a figure, else last",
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


def _draw_each(
    heatmaps: "Heatmaps",
    options: argparse.Namespace,
    total: int,
    on_error: "_Unreadable",
) -> None:
    from fgvc_lightning.inference.photos import each_photo
    from fgvc_lightning.inference.sheet import draw

    folders = [path for path in options.images if path.is_dir()]
    files = {path.resolve() for path in options.images if not path.is_dir()}
    homes = (path if path.is_dir() else path.parent for path in options.images)
    shared = os.path.commonpath(map(os.path.abspath, homes))
    photos = _progress(each_photo(options.images), total)
    for path, sheet in heatmaps.sheets(photos, on_error):
        # The photo's suffix stays, so that a.jpg and a.png get a figure each.
        name = f"{os.path.relpath(path, shared)}.{options.format}"
        target = options.out / name
        outputs.require_apart(target, folders)
        require(
            target.resolve() not in files, f"--out would overwrite the input {target}"
        )
        _save(draw(sheet), target)


def _save(figure: "Figure", path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, dpi="figure")
    figure.clear()  # Or its pictures would wait for a full garbage collection.


def _boxed_samples(options: argparse.Namespace) -> list["Sample"]:
    from fgvc_lightning.data.layouts import read_dataset

    index = read_dataset(options.root, options.dataset)
    outputs.require_apart(options.out, [index.root])
    outputs.require_own_table(options.out / COVERAGE_FILE, ["model", "map"])
    samples = [sample for sample in index.splits[options.split] if sample.box]
    require(samples, f"{options.root} has no {options.split} photos with boxes")
    return samples


def _measure(
    heatmaps: "Heatmaps", samples: list["Sample"], out: Path, on_error: "_Unreadable"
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
    write_csv(out, header, rows)
    print(_printable(tabulate(rows, header, floatfmt=".1%", disable_numparse=[0])))
    _say(f"Shares on the object: {out}")


def export(argv: Sequence[str]) -> int:
    parser = _parser(
        "export",
        "Write a checkpoint as ONNX, with its class names and preprocessing.",
        "The file is written only if onnxruntime gives torch's results.",
    )
    parser.add_argument("--ckpt_path", type=Path, required=True, help="RUN/last.ckpt")
    parser.add_argument("--out", type=Path, required=True, help="FILE.onnx")
    options = parser.parse_args(argv)
    outputs.require_writable(options.out, [".onnx"], [options.ckpt_path])

    with lasting_imports():
        from fgvc_lightning.inference.export import export_onnx

    difference = export_onnx(options.ckpt_path, options.out)
    _say(f"{options.out}: its probabilities were within {difference:.0e} of torch's.")
    return 0


class _Unreadable:
    """Names and counts the photos that are left out."""

    def __init__(self) -> None:
        self.messages: set[str] = set()

    def __call__(self, error: UserError) -> None:
        if str(error) not in self.messages:
            self.messages.add(str(error))
            _say(str(error))

    @property
    def count(self) -> int:
        return len(self.messages)

    def exit_code(self) -> int:
        if self.count:
            _say(f"Left out as unreadable: {self.count:,}")
        return int(self.count > 0)


def _count_photos(sources: list[Path]) -> int:
    from fgvc_lightning.data.images import find_images
    from fgvc_lightning.data.samples import some

    ignored: list[str] = []
    total = sum(1 for source in sources for _ in find_images(source, ignored))
    if ignored:
        _say(f"Ignored, as not photos ({len(ignored):,}): {some(ignored, 3)}")
    require(total, f"there are no photos in {some(sources)}")
    return total


def _progress(items: Iterable[Any], total: int) -> Iterable[Any]:
    from tqdm import tqdm

    return tqdm(items, total=total, unit="photo", delay=1)


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _printable(text: str) -> str:
    """File names may hold bytes that are no text."""
    return text.encode(errors="backslashreplace").decode()


def _parser(command: str, description: str, epilog: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        f"fgvc {command}", description=description, epilog=epilog, allow_abbrev=False
    )
