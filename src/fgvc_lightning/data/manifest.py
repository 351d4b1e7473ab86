"""A CSV file of paths and labels, with an optional split and group."""

import os
import unicodedata
from pathlib import Path

from fgvc_lightning.data.lists import read_table
from fgvc_lightning.data.samples import SPLIT_NAMES, Index, Sample, class_key
from fgvc_lightning.errors import UserError, require

LABEL_HEADINGS = ("label", "class", "classname", "labels", "species", "category")
COLUMNS = {
    "path": ("path", "filepath", "filepaths", "imagepath", "file", "filename", "image"),
    "label": LABEL_HEADINGS,
    "split": ("split", "subset", "set", "partition"),
    "group": ("group", "groupid"),
}


def read_manifest(path: Path) -> Index:
    """Index a CSV file. Relative paths start from the folder that holds it."""
    folder = str(path.parent)
    photos: dict[str, tuple[str, str, str]] = {}  # File: class, split, group.
    repeated, unassigned = [], []
    for line, row in read_table(path, COLUMNS, required=("path", "label")):
        file = _locate(folder, row["path"])
        split = row.get("split", "")
        facts = (
            class_key(row["label"]),
            SPLIT_NAMES.get(split.lower() or "train", ""),
            class_key(row.get("group", "")),
        )
        problem = None
        if file is None:
            problem = f"no photo {row['path']!r} (relative paths start from {folder})"
        elif not facts[1]:
            problem = f"the split must be train, val or test, got {split!r}"
        elif photos.get(file, facts) != facts:
            problem = f"{row['path']} is listed above with other values"
        if problem or file is None:
            raise UserError(f"{path}, line {line}: {problem}")
        if file in photos:
            repeated.append(row["path"])
        if not split:
            unassigned.append(line)
        photos[file] = facts
    require(photos, f"{path} lists no photos")
    if 0 < len(unassigned) < len(photos) + len(repeated):
        raise UserError(
            f"{path}, line {unassigned[0]}: the split is empty; give every row a "
            "split, or none"
        )

    index = Index("csv", path, sorted({name for name, _, _ in photos.values()}))
    labels = {name: label for label, name in enumerate(index.class_names)}
    # Names start below the folder that all share, so the data can move.
    shared = os.path.commonpath([os.path.normpath(folder), min(photos), max(photos)])
    start = len(shared.rstrip(os.sep)) + 1
    # Sorted, so that the order of the rows changes nothing.
    for file, (name, split, group) in sorted(photos.items()):
        index.splits[split].append(
            Sample(file, file[start:], labels[name], None, group)
        )
    index.warn("photos listed twice, which count once", repeated)
    return index


def _locate(folder: str, written: str) -> str | None:
    """Find a file whose path Windows or macOS may have spelt in its own way."""
    for form in (None, "NFC", "NFD"):
        text = (
            unicodedata.normalize(form, written.replace("\\", "/")) if form else written
        )
        file = os.path.normpath(os.path.join(folder, text))  # noqa: PTH118
        if os.path.isfile(file):  # noqa: PTH113
            return file
    return None
