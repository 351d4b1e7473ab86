"""One folder a class, with or without train, val and test folders above."""

from pathlib import Path

from fgvc_lightning.data.groups import cub_groups
from fgvc_lightning.data.images import is_image, visible_entries, walk_images
from fgvc_lightning.data.samples import SPLIT_NAMES, Index, Sample, class_key
from fgvc_lightning.errors import require


def read_folders(root: Path) -> Index:
    """Index class folders. Photos in a class's subfolders belong to the class."""
    ignored: list[str] = []
    folders = _class_folders(root, ignored)
    photos = [
        (split, folder, list(walk_images(str(folder), ignored)))
        for split, folder in folders
    ]
    filled = [folder for _, folder, files in photos if files]
    if len(filled) == 1 and filled[0].parent == root and _holds_folders(filled[0]):
        index = read_folders(filled[0])  # A wrapper, as unpacking an archive leaves.
        index.warn("ignored, as outside the dataset", _outside(filled[0], ignored))
        return index
    require(
        any(f.parent != root or f.name.lower() not in SPLIT_NAMES for f in filled),
        f"{root} holds no dataset: expected a folder of photos for each class, a "
        "benchmark's own layout, or the path of a CSV file of paths and labels",
    )

    names = sorted({class_key(folder.name) for folder in filled})
    index = Index("folders", root, names, groups=cub_groups(names))
    labels = {name: label for label, name in enumerate(names)}
    start = len(str(root / "x")) - 1
    for split, folder, files in photos:
        label = labels.get(class_key(folder.name), -1)
        index.splits[split] += [Sample(file, file[start:], label) for file in files]
    empty = {class_key(folder.name) for _, folder in folders} - set(names)
    index.warn("empty classes, which are left out", sorted(empty))
    index.warn("ignored, as not photos in a class folder", [f[start:] for f in ignored])
    return index


def _class_folders(root: Path, ignored: list[str]) -> list[tuple[str, Path]]:
    """Return each class folder with its split."""
    top = _subfolders(root, ignored)
    splits = [folder for folder in top if folder.name.lower() in SPLIT_NAMES]
    # Beside `bus` and `car`, a folder of photos called `train` is a class.
    if not any(map(_holds_folders, splits)):
        return [("train", folder) for folder in top]
    ignored += [f"{folder}/" for folder in top if folder not in splits]
    return [
        (SPLIT_NAMES[split.name.lower()], folder)
        for split in splits
        for folder in _subfolders(split, ignored)
    ]


def _holds_folders(folder: Path) -> bool:
    """Whether it has more folders than photos directly inside."""
    entries = visible_entries(folder)
    folders = sum(entry.is_dir() for entry in entries)
    return folders > 0 and folders > sum(
        not e.is_dir() and is_image(e) for e in entries
    )


def _subfolders(folder: Path, ignored: list[str]) -> list[Path]:
    entries = visible_entries(folder)
    ignored += [entry.path for entry in entries if not entry.is_dir()]
    return [Path(entry.path) for entry in entries if entry.is_dir()]


def _outside(folder: Path, files: list[str]) -> list[str]:
    return [file for file in files if not file.startswith(f"{folder}/")]
