"""One folder a class, with or without train, val and test folders above."""

import unicodedata
from pathlib import Path

from fgvc_lightning.data.images import visible_entries, walk_images
from fgvc_lightning.data.samples import Index, Sample
from fgvc_lightning.errors import require

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def read_folders(root: Path) -> Index:
    """Index class folders. Photos in a class's subfolders belong to the class."""
    ignored: list[str] = []
    top = _subfolders(root, ignored)
    parents = [(SPLIT_NAMES[p.name.lower()], p) for p in top if _is_split(p)]
    if parents:
        ignored += [f"{folder}/" for folder in top if not _is_split(folder)]
        folders = [
            (s, f) for s, parent in parents for f in _subfolders(parent, ignored)
        ]
    else:
        folders = [("train", folder) for folder in top]

    photos = [
        (split, class_key(folder.name), list(walk_images(str(folder), ignored)))
        for split, folder in folders
    ]
    names = sorted({name for _, name, files in photos if files})
    require(
        names,
        f"{root} holds no dataset: expected one folder of photos for each class, "
        "a benchmark's own layout, or the path of a CSV file",
    )
    index = Index("folders", names)
    labels = {name: label for label, name in enumerate(names)}
    start = len(str(root / "x")) - 1
    for split, name, files in photos:
        index.splits[split] += [Sample(f, f[start:], labels[name]) for f in files]
    empty = sorted({name for _, name, _ in photos} - set(names))
    index.warn("folders without photos, which are not classes", empty)
    index.warn("ignored, as not photos in a class folder", [f[start:] for f in ignored])
    return index


def class_key(name: str) -> str:
    """Compose accents, which macOS stores apart, so that equal names are equal."""
    return unicodedata.normalize("NFC", name)


def _is_split(folder: Path) -> bool:
    return folder.name.lower() in SPLIT_NAMES


def _subfolders(folder: Path, ignored: list[str]) -> list[Path]:
    entries = visible_entries(folder)
    ignored += [entry.path for entry in entries if not entry.is_dir()]
    return [Path(entry.path) for entry in entries if entry.is_dir()]
