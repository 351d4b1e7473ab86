"""`fgvc import-herbs`."""

import argparse
from pathlib import Path

from fgvc_lightning.errors import require


def import_herbs(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "fgvc import-herbs",
        description="Convert a HERBS authors' checkpoint, reading only tensors.",
    )
    parser.add_argument("source", type=Path, help="their best.pt or last.pt")
    parser.add_argument("--out", type=Path, required=True, help="the new checkpoint")
    parser.add_argument(
        "--data.root",
        dest="root",
        help="the dataset that it was trained on, for the class names "
        "(default: the classes are named by number, from 0)",
    )
    parser.add_argument("--backbone", help="the timm name, if it was not Swin-L-384")
    options = parser.parse_args(argv)
    require(not options.out.exists(), f"{options.out} exists; choose another --out")

    from fgvc_lightning.data.layouts import read_dataset
    from fgvc_lightning.methods.herbs.authors import BACKBONE, import_checkpoint
    from fgvc_lightning.training.checkpoint import save_model

    # Their loader numbers the class folders in the same order as ours.
    names = read_dataset(options.root).class_names if options.root else None
    model = import_checkpoint(options.source, names, options.backbone or BACKBONE)
    save_model(model, options.out)
    print(f"Wrote {options.out}: HERBS, {model.num_classes} classes.")
