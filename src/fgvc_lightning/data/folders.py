"""One folder a class, with or without folders for the splits above or below."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from fgvc_lightning.data.images import is_image, visible_entries, walk_images
from fgvc_lightning.data.samples import (
    SPLIT_NAMES,
    SPLITS,
    Index,
    Sample,
    class_key,
    preview_list,
    split_named,
)
from fgvc_lightning.errors import UserError, require

# A folder with one of these names holds unsorted photos, and is not a class.
_HEAP = re.compile(
    r"(images?|imgs?|photos?|pictures?|jpe?gs?|data)[\W_]*(part)?[\W_\d]*"
)
_INSIST = "if each of its folders is one class, give --data.dataset folders"


class NoClassFoldersError(UserError):
    """The folder's photos are not sorted into classes."""


class _Folder(NamedTuple):
    split: str
    name: str  # Its class.
    path: Path


def read_folders(root: Path, *, insist: bool = False) -> Index:
    """Index class folders. Photos in a class's subfolders belong to the class.

    A layout that could be meant in another way is refused, unless we `insist`.
    """
    ignored: list[str] = []
    top = subfolders(root, ignored)
    splits = split_folders(root, top)
    if splits:
        rest = [folder for folder in top if folder not in splits]
        folders = [
            _Folder(split, class_key(folder.name), folder)
            for place, split in splits.items()
            for folder in subfolders(unwrapped(place), ignored)
        ]
        if "train" not in splits.values():  # The training classes may lie beside test/.
            held = {folder.name for folder in folders}
            beside = [folder for folder in rest if class_key(folder.name) in held]
            folders += [_Folder("train", class_key(f.name), f) for f in beside]
            rest = [folder for folder in rest if folder not in beside]
        ignored += [f"{folder}/" for folder in rest]
    else:
        copies = _nested_copies(top)
        ignored += [f"{folder}/" for folder in copies]
        top = [folder for folder in top if folder not in copies]
        folders = [_Folder("train", class_key(folder.name), folder) for folder in top]
    photos = _photos(folders, ignored)
    filled = [folder.path for folder in photos]
    if len(filled) == 1 and not splits and _holds_folders(filled[0]):
        # A wrapper, as unpacking an archive leaves.
        index = read_folders(filled[0], insist=insist)
        outside = [file for file in ignored if not file.startswith(f"{filled[0]}/")]
        index.warn("ignored, as outside the dataset", outside)
        return index

    names = sorted({folder.name for folder in photos})
    if not names or (not insist and _are_heaps(names)):
        raise NoClassFoldersError(
            f"{root} holds no dataset: expected a folder of photos for each class, a "
            "table of photos and labels, or a benchmark's own layout"
            + (f". It has photos in {preview_list(names)}; {_INSIST}" if names else "")
        )
    layout = "a folder a class"
    if splits:
        layout += ", in " + ", ".join(f"{p.name} ({s})" for p, s in splits.items())
    elif inner := _splits_inside(root, photos, insist):
        photos, layout = inner, f"{layout}, with the splits inside each"
    elif not insist:
        _refuse_repeated_subfolders(root, photos)

    index = Index("folders", root, names, layout, searched=root)
    labels = {name: label for label, name in enumerate(names)}
    start = len(str(root / "x")) - 1
    for folder, files in photos.items():
        label = labels[folder.name]
        index.splits[folder.split] += [Sample(f, f[start:], label) for f in files]
    empty = {folder.name for folder in folders} - set(names)
    index.warn("empty classes, which are left out", sorted(empty))
    index.warn("ignored, as not photos in a class folder", [f[start:] for f in ignored])
    return index


def split_folders(root: Path, top: list[Path]) -> dict[Path, str]:
    """The folders of `top` that hold a split's classes, or none if they are classes."""
    named = {folder: split for folder in top if (split := split_named(folder.name))}
    exact = [folder for folder in named if folder.name.lower() in SPLIT_NAMES]
    # Beside `bus`, a folder of photos called `train` or `freight_train` is a class.
    telling = named if len(set(named.values())) > 1 else exact
    if not any(_holds_folders(unwrapped(folder)) for folder in telling):
        return {}
    chosen: dict[Path, str] = {}
    for split in SPLITS:
        rivals = [folder for folder in exact if named[folder] == split]
        if not rivals:
            rivals = [
                f for f in named if named[f] == split and _holds_folders(unwrapped(f))
            ]
            require(
                len(rivals) < 2,
                f"{root} has several folders for the {split} split "
                f"({preview_list(f.name for f in rivals)}); rename the one to use to "
                f"{split}",
            )
        chosen |= dict.fromkeys(rivals, split)
    return dict(sorted(chosen.items()))


def subfolders(folder: Path, ignored: list[str]) -> list[Path]:
    """The folders in `folder`, less links that lead back up or to one of the others."""
    entries = visible_entries(folder)
    ignored += [entry.path for entry in entries if not entry.is_dir()]
    here = folder.resolve()
    taken = {here, *here.parents, *(here / e.name for e in entries if e.is_dir())}
    found = []
    for entry in filter(lambda entry: entry.is_dir(), entries):
        target = Path(entry.path).resolve() if entry.is_symlink() else None
        if target in taken:
            ignored.append(f"{entry.path}/")
        else:
            found.append(Path(entry.path))
            taken |= {target} if target else set()
    return found


def unwrapped(split: Path) -> Path:
    """Go down through a split's doubled folder, or through its one heap of classes."""
    inside = subfolders(split, [])
    if len(inside) != 1:
        return split
    only = inside[0]
    wraps = split_named(only.name) or _HEAP.fullmatch(only.name.lower())
    if only.name == split.name or (wraps and _holds_folders(only)):
        return unwrapped(only)
    return split


def _nested_copies(top: list[Path]) -> list[Path]:
    """The folders that hold all the other folders again, as a careless archive has."""
    if len(top) < 3:
        return []
    return [
        folder
        for folder in top
        if all((folder / other.name).is_dir() for other in top if other != folder)
        and not any((other / folder.name).is_dir() for other in top if other != folder)
    ]


def _photos(folders: list[_Folder], ignored: list[str]) -> dict[_Folder, list[str]]:
    """Each filled folder's photos. No link brings in those of another class folder."""
    places = {folder.path.resolve() for folder in folders}
    above = {parent for place in places for parent in place.parents}

    def is_elsewhere(target: Path) -> bool:
        return target in above or not places.isdisjoint([target, *target.parents])

    found = {f: list(walk_images(str(f.path), ignored, is_elsewhere)) for f in folders}
    return {folder: files for folder, files in found.items() if files}


def _are_heaps(names: list[str]) -> bool:
    heaps = [name for name in names if _HEAP.fullmatch(name.lower())]
    roles = [split_named(name) for name in names if name not in heaps]
    # `freight_train` and `passenger_train` are classes.
    return None not in roles and (len(names) == 1 or bool(heaps) or len(set(roles)) > 1)


def _by_subfolder(folder: _Folder, files: list[str]) -> dict[str, list[str]]:
    """A class's photos by the subfolder that holds them; "" stands for none."""
    start, found = len(str(folder.path)) + 1, defaultdict(list)
    for file in files:
        name, below, _ = file[start:].partition("/")
        found[name if below else ""].append(file)
    return found


def _splits_inside(
    root: Path, photos: dict[_Folder, list[str]], insist: bool
) -> dict[_Folder, list[str]]:
    """Read CLASS/train and CLASS/test, if at least half of the classes are so."""
    parts = {
        _Folder(split_named(name) or "train", folder.name, folder.path / name): files
        for folder in photos
        for name, files in _by_subfolder(folder, photos[folder]).items()
    }
    held = [folder for folder in parts if folder.split != "train"]
    if 2 * len({folder.name for folder in held}) < len(photos):
        return {}
    if not insist and all(_holds_folders(folder.path) for folder in held):
        raise UserError(
            f"{root} holds several datasets ({preview_list(f.name for f in photos)}); "
            f"give one of them as --data.root, or, {_INSIST}"
        )
    return parts


def _refuse_repeated_subfolders(root: Path, photos: dict[_Folder, list[str]]) -> None:
    """A few folders that all hold the same folders may be splits by another name."""
    inside = [set(_by_subfolder(folder, files)) for folder, files in photos.items()]
    shared = sorted(set.intersection(*inside))
    if len(shared) > 1 and "" not in shared and len(photos) <= max(3, len(shared)):
        raise UserError(
            f"{root} has the folders {preview_list(f.name for f in photos)}, which "
            f"all hold {preview_list(shared, 3)}. If the first are splits, name them "
            "train, val and test; if they are versions, give one as --data.root; "
            f"{_INSIST}"
        )


def _holds_folders(folder: Path) -> bool:
    """Whether it has more folders than photos directly inside."""
    entries = visible_entries(folder)
    folders = sum(entry.is_dir() for entry in entries)
    return folders > 0 and folders > sum(
        not e.is_dir() and is_image(e) for e in entries
    )
