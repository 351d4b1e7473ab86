"""Recognises a dataset from what lies in its folder."""

from pathlib import Path

from fgvc_lightning.data.birds import read_cub
from fgvc_lightning.data.folders import read_folders
from fgvc_lightning.data.samples import Index
from fgvc_lightning.errors import require


def read_dataset(root: Path, kind: str | None = None) -> Index:
    require(root.exists(), f"{root} does not exist")
    return read_cub(root) if (root / "images.txt").exists() else read_folders(root)
