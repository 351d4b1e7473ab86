"""Recognises a dataset from what lies in its folder."""

import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

from fgvc_lightning.data import benchmarks
from fgvc_lightning.data.folders import read_folders
from fgvc_lightning.data.images import visible_entries
from fgvc_lightning.data.manifest import read_manifest
from fgvc_lightning.data.samples import Index, some
from fgvc_lightning.errors import require

# Kind: its reader, and the files of which any one marks its folder.
BENCHMARKS = {
    "nabirds": (benchmarks.read_nabirds, ["hierarchy.txt"]),  # Has CUB's files too.
    "cub": (benchmarks.read_cub, ["image_class_labels.txt", "train_test_split.txt"]),
    "dogs": (benchmarks.read_dogs, ["train_list.mat", "lists/train_list.mat"]),
    "cars": (benchmarks.read_cars, ["cars_train", "car_ims"]),
    "aircraft": (benchmarks.read_aircraft, ["images_variant_trainval.txt"]),
}
KINDS = (*BENCHMARKS, "folders", "csv")


def read_dataset(root: str | Path, kind: str | None = None) -> Index:
    """Index a folder or a CSV file, opening no photo. `kind` is one of `KINDS`."""
    kind = kind and kind.lower()
    require(
        kind is None or kind in KINDS,
        f"--data.dataset must be one of {', '.join(KINDS)}, got {kind!r}",
    )
    require(str(root), "--data.root is empty")
    root = Path(root).expanduser().absolute()
    require(root.exists(), f"{root} does not exist")
    if root.is_dir():
        require(kind != "csv", f"{root} is a folder; give the path of the CSV file")
        index = _read_folder(root, kind)
    else:
        require(kind in (None, "csv"), f"{root} is a file; give the {kind} folder")
        index = read_manifest(root)
    _check_names(index)
    return index


def _read_folder(root: Path, kind: str | None) -> Index:
    if kind == "folders":
        return read_folders(root)
    found = find_benchmarks(root)
    chosen = {folder: name for folder, name in found.items() if kind in (None, name)}
    listing = some(f"{name} in {folder}" for folder, name in found.items())
    require(
        len(chosen) == 1 or not found,
        f"{root} holds {listing}; choose one with --data.root or --data.dataset",
    )
    for folder, name in chosen.items():
        return BENCHMARKS[name][0](folder)
    index = read_folders(root)
    if kind:  # A mirror that has sorted the benchmark into class folders.
        require(index.splits["test"], f"{root} has neither {kind}'s lists nor test/")
        index.kind = kind
        index.crop_bottom = benchmarks.AIRCRAFT_BANNER if kind == "aircraft" else 0
    return index


def find_benchmarks(root: Path) -> dict[Path, str]:
    """Give each benchmark's folder and kind: `root`, or else those one folder down."""
    below = [Path(entry.path) for entry in visible_entries(root) if entry.is_dir()]
    for folders in ([root], below):
        found: dict[Path, str] = {}
        for folder in folders:
            for kind, (_, marks) in BENCHMARKS.items():
                for place in (folder, folder / "data")[: 1 + (kind == "aircraft")]:
                    if any((place / mark).exists() for mark in marks):
                        found.setdefault(place, kind)
        if found:
            return found
    return {}


def _check_names(index: Index) -> None:
    twice = [name for name, n in Counter(index.class_names).items() if n > 1]
    require(not twice, f"{index.root} names two classes alike: {some(twice)}")
    spellings = defaultdict(list)
    for name in index.class_names:
        plain = unicodedata.normalize("NFKC", name).casefold().replace("_", " ")
        spellings["".join(plain.split())].append(repr(name))
    alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    index.warn("separate classes that differ only in case or spacing", alike)
