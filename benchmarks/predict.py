"""Times `fgvc predict` with HERBS beside the usual evaluation of its literal version.

Both times include loading the checkpoint and decoding the photos, but not the imports.
"""

import os
import tempfile
import time
from contextlib import redirect_stderr
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

from benchmarks.common import SIZES, drawn_photos, in_fresh_process, show, size_parser
from benchmarks.step import DEVICE
from fgvc_lightning import load_model
from fgvc_lightning.cli.main import main as fgvc
from fgvc_lightning.data.transforms import default_resize_size
from fgvc_lightning.experiment.hardware import default_precision
from fgvc_lightning.files import read_csv
from fgvc_lightning.training.checkpoint import save_model
from tests.reference import herbs

PHOTOS = {"small": 1000, "untuned": 200, "large": 48}


@torch.no_grad()
def literal(checkpoint: Path, files: list[str]) -> tuple[float, list[str]]:
    start = time.perf_counter()
    model = load_model(checkpoint).to(DEVICE, memory_format=torch.contiguous_format)
    side = model.backbone.image_size
    transform = transforms.Compose(
        [
            lambda file: Image.open(file).convert("RGB"),
            transforms.Resize([default_resize_size(side)] * 2),
            transforms.CenterCrop(side),
            transforms.ToTensor(),
        ]
    )
    labels = []
    for batch in DataLoader(files, 8, collate_fn=lambda some: [*map(transform, some)]):
        stages = model.backbone(torch.stack(batch).to(DEVICE))
        unused = torch.zeros(len(batch), dtype=torch.long, device=DEVICE)
        labels += herbs.run(model, stages, unused)[0].argmax(1).tolist()
    return time.perf_counter() - start, list(map(str, labels))


def ours(checkpoint: Path, files: list[str], precision: str) -> tuple[float, list[str]]:
    out, start = checkpoint.with_suffix(".csv"), time.perf_counter()
    options = [f"--ckpt_path={checkpoint}", f"--out={out}", f"--precision={precision}"]
    with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
        fgvc(["predict", *options, "--images", *files])
    return time.perf_counter() - start, [row["predicted"] for row in read_csv(out)]


def main() -> None:
    parser = size_parser(__doc__)
    parser.add_argument("--photos", type=int, help=f"default: {PHOTOS}")
    options, rows = parser.parse_args(), []
    for name in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            files = drawn_photos(Path(folder), options.photos or PHOTOS[name])
            checkpoint = Path(folder) / "model.ckpt"
            save_model(SIZES[name].build("HERBS"), checkpoint)
            usual, expected = in_fresh_process(literal, checkpoint, files)
            row = {"": str(SIZES[name]), "photos": len(files), "literal s": usual}
            for precision in sorted({"32", default_precision(DEVICE)} - {"32-true"}):
                seconds, found = in_fresh_process(ours, checkpoint, files, precision)
                same = sum(a == b for a, b in zip(found, expected, strict=True))
                row[f"{precision}: s"] = seconds
                row[f"{precision}: speed-up"] = usual / seconds
                row[f"{precision}: same class"] = same
        rows.append(row)
    show("fgvc predict", rows)


if __name__ == "__main__":
    main()
