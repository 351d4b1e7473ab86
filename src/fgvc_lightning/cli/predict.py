"""`fgvc predict`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fgvc_lightning import ownership
from fgvc_lightning.cli.console import (
    add_model_option,
    command_parser,
    count_up_to,
    import_methods,
    printable,
    require_suffix,
    say,
)
from fgvc_lightning.cli.photos import EXIT_CODE, Unreadable, count_photos, progress
from fgvc_lightning.cli.startup import lasting_imports
from fgvc_lightning.errors import require
from fgvc_lightning.files import write_csv
from fgvc_lightning.machine import reuse_freed_memory

if TYPE_CHECKING:
    from fgvc_lightning.inference.predict import Prediction

COLUMNS = ("path", "predicted", "confidence")
_count = count_up_to(65536)


def predict(argv: Sequence[str]) -> int:
    parser = command_parser("predict", "Name the class of each photo.", EXIT_CODE)
    add = parser.add_argument
    add("--ckpt_path", type=Path, required=True, help="RUN/last.ckpt")
    add("--images", type=Path, nargs="+", required=True, help="photos or folders")
    add("--out", type=Path, help="a CSV file; by default the predictions are printed")
    add("--top_k", type=_count, default=1, metavar="K", help="classes a photo (1)")
    add("--batch_size", type=_count, default=16, metavar="N", help="default: 16")
    add("--device", default="auto", help="cpu, cuda:1, ...; default: a GPU if any")
    add(
        "--precision",
        choices=("auto", "32", "bf16-mixed", "16-mixed"),
        default="auto",
        help="auto, the default, repeats `fgvc test`; 32 takes no cheaper passes",
    )
    add_model_option(parser)
    options = parser.parse_args(argv)
    if options.out:
        require_suffix(options.out, ".csv")
        ownership.claim("predict", [options.out], [options.ckpt_path, *options.images])
    total, unreadable = count_photos(options.images), Unreadable()

    with lasting_imports():
        from fgvc_lightning.inference.predict import Predictor
        from fgvc_lightning.training.loading import changed_code

    import_methods(options.model)
    reuse_freed_memory()
    predictor = Predictor(
        options.ckpt_path, device=options.device, precision=options.precision
    )
    if changed := changed_code(predictor.model):
        say(f"warning: {changed}, so its predictions may differ.")
    if "preprocessing" not in predictor.model.record:
        say(
            "This model trained on your own loader. Photos are resized and cropped "
            "our way."
        )
    if not predictor.is_calibrated:
        say("The confidences are not calibrated: training had no validation photos.")
    if predictor.threshold is None:
        say(
            "This model cannot tell unknown photos. `fgvc fit` needs at least 10 "
            "photos to set the threshold: training photos under --preset fast, or "
            "else validation photos (--data.val_fraction)."
        )
    top_k = min(options.top_k, len(predictor.class_names))
    predictions = predictor.predict(
        options.images, top_k=top_k, batch_size=options.batch_size, on_error=unreadable
    )
    if options.out:
        ranks = range(2, top_k + 1)
        header = [*COLUMNS, *(f"{name}_{k}" for k in ranks for name in COLUMNS[1:])]
        header += ["familiarity", "unknown"]
        write_csv(options.out, header, _rows(progress(predictions, total)), "predict")
        say(f"Predictions for {total - unreadable.count:,} photos: {options.out}")
    else:
        for found in predictions:
            words = [f"{name} {share:.1%}" for name, share in found.top.items()]
            words += ["unknown: unlike the training photos"] if found.unknown else []
            print(printable("\t".join([str(found.path), *words])))
    return unreadable.exit_code()


def _rows(predictions: Iterable["Prediction"]) -> Iterator[list[Any]]:
    row = None
    for found in predictions:
        path, top, familiarity = found.path, found.top, found.familiarity
        row = [str(path), *(x for k, p in top.items() for x in (k, round(p, 6)))]
        if familiarity is None:
            yield [*row, "", ""]
        else:
            yield [*row, round(familiarity, 4), str(found.unknown).lower()]
    require(row, "no photo could be read")  # Keeps an earlier file in place.
