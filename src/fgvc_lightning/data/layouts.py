"""Recognises a dataset from what lies in its folder."""

from collections import Counter, defaultdict
from pathlib import Path

from fgvc_lightning.data import benchmarks, side_files
from fgvc_lightning.data.columns import Columns
from fgvc_lightning.data.csv_dataset import read_csv_dataset, read_tables
from fgvc_lightning.data.folders import NoClassFoldersError, read_folders
from fgvc_lightning.data.images import SUFFIXES, visible_entries
from fgvc_lightning.data.lists import refuse_non_text
from fgvc_lightning.data.samples import Index, preview_list, spelling
from fgvc_lightning.data.superclasses import cub_superclasses
from fgvc_lightning.errors import UserError, require

# Kind: its reader, and the files of which any one marks its lists' folder.
BENCHMARKS = {
    "nabirds": (benchmarks.read_nabirds, ["hierarchy.txt"]),  # Has CUB's files too.
    "cub": (benchmarks.read_cub, ["image_class_labels.txt", "train_test_split.txt"]),
    "dogs": (benchmarks.read_dogs, ["train_list.mat"]),
    "cars": (benchmarks.read_cars, ["cars_train", "car_ims"]),
    "aircraft": (benchmarks.read_aircraft, [benchmarks.AIRCRAFT_LIST]),
}
KINDS = (*BENCHMARKS, "folders", "csv")


def read_dataset(
    root: str | Path, kind: str | None = None, columns: Columns | None = None
) -> Index:
    """Index a folder or a CSV file, opening no photo. `kind` is one of `KINDS`."""
    kind, columns = kind and kind.lower(), columns or Columns()
    require(
        kind is None or kind in KINDS,
        f"--data.dataset must be one of {', '.join(KINDS)}, got {kind!r}",
    )
    require(str(root), "--data.root is empty")
    root = Path(root).expanduser().absolute()
    require(root.exists(), f"{root} does not exist")
    if not root.is_dir():
        require(kind in (None, "csv"), f"{root} is a file; give the {kind} folder")
        index = read_csv_dataset(root, columns)
    elif kind == "csv" or columns != Columns():
        tables = _tables_below(root, columns)
        if tables is None:
            raise UserError(
                f"{root} holds no table of photos; give the CSV file's path"
            )
        index = tables
    else:
        index = _read_folder(root, kind)
    if index.kind in ("folders", "csv"):
        _drop_untrained_classes(index)
    if index.kind != "csv":
        index.superclasses = index.superclasses or cub_superclasses(index.class_names)
    index.layout = index.layout or f"the lists of {index.kind}"
    _check_names(index)
    return index


def _read_folder(root: Path, kind: str | None) -> Index:
    if kind == "folders":
        return read_folders(root, insist=True)
    found = find_benchmarks(root)
    chosen = {folder: name for folder, name in found.items() if kind in (None, name)}
    listing = preview_list(f"{name} in {folder}" for folder, name in found.items())
    require(
        len(chosen) == 1 or not found,
        f"{root} holds {listing}; choose one with --data.root or --data.dataset",
    )
    for folder, name in chosen.items():
        return BENCHMARKS[name][0](folder)
    if not kind:
        return _read_own(root)
    index = read_folders(root)  # A mirror that has sorted the benchmark into classes.
    require(index.splits["test"], f"{root} has neither {kind}'s lists nor test/")
    index.kind = kind
    index.crop_bottom = benchmarks.AIRCRAFT_BANNER if kind == "aircraft" else 0
    return index


def _read_own(root: Path) -> Index:
    """Read class folders, or else tables. Refuse a folder in which the two disagree."""
    try:
        index = read_folders(root)
    except NoClassFoldersError:
        if tables := _tables_below(root, Columns()):
            return tables
        for entry in visible_entries(root):
            if entry.is_file() and not entry.name.lower().endswith(SUFFIXES):
                refuse_non_text(Path(entry.path))
        raise
    try:
        tables, cause = _tables_below(root, Columns()), None
    except UserError as error:  # Any table may lie beside class folders.
        tables, cause = None, error
    if tables is None:
        side_files.refuse_storage_folders(index, cause)
    else:
        same_classes, says_more = side_files.agreement(tables, index)
        whole = sum(map(len, tables.splits.values())) >= sum(
            map(len, index.splits.values())
        )
        if len(index.class_names) == 1 or (same_classes and says_more and whole):
            return tables
        require(
            same_classes and not says_more,
            f"{root} has folders ({preview_list(index.class_names, 3)}) and a table "
            f"that give other classes, splits or groups: {tables.layout}. Choose with "
            "--data.dataset folders or --data.dataset csv",
        )
    side_files.apply_split_lists(index, root)
    return index


def _tables_below(root: Path, columns: Columns) -> Index | None:
    """The tables in `root`, or in the one folder that an archive left there."""
    below = benchmarks.few_subfolders(root)
    index = read_tables(root, columns)
    if index is None and len(below) == 1 and not below[0].is_symlink():
        return _tables_below(below[0], columns)
    return index


def find_benchmarks(root: Path) -> dict[Path, str]:
    """Give each benchmark's kind by the folder of its lists: the nearest to `root`."""
    below = [Path(entry.path) for entry in visible_entries(root) if entry.is_dir()]
    folders = [root]
    for depth in range(5):
        found: dict[Path, str] = {}
        for folder in folders:
            for kind, (_, marks) in BENCHMARKS.items():
                for place in (folder, folder / "data")[: 1 + (kind == "aircraft")]:
                    if any((place / mark).exists() for mark in marks):
                        found.setdefault(place, kind)
        if found:
            return found
        if depth:
            below = [sub for each in folders for sub in benchmarks.few_subfolders(each)]
        folders = below
    return {}


def _drop_untrained_classes(index: Index) -> None:
    """Leave out photos with a label, such as `unknown`, that no training photo has."""
    names, trained = index.class_names, {s.label for s in index.splits["train"]}
    if not trained or len(trained) == len(names):
        return
    kept = [names[label] for label in sorted(trained)]
    labels = {spelling(name): label for label, name in enumerate(kept)}
    exact = {name: label for label, name in enumerate(kept)}
    new = [exact.get(name, labels.get(spelling(name))) for name in names]
    for split, samples in index.splits.items():
        present = sorted({sample.label for sample in samples})
        strange = [names[label] for label in present if new[label] is None]
        require(
            len(strange) < max(2, len(present)),
            f"{index.root}: the {split} classes ({preview_list(strange, 3)}) are not "
            f"the training classes ({preview_list(kept, 3)}); give them the same names",
        )
        index.warn(
            f"{split} labels without a training photo, which are left out", strange
        )
        samples[:] = [
            s._replace(label=label)
            for s in samples
            if (label := new[s.label]) is not None
        ]
    index.class_names = kept


def _check_names(index: Index) -> None:
    twice = [name for name, n in Counter(index.class_names).items() if n > 1]
    require(not twice, f"{index.root} names two classes alike: {preview_list(twice)}")
    spellings = defaultdict(list)
    for name in index.class_names:
        spellings[spelling(name)].append(repr(name))
    alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    index.warn("separate classes that differ only in case or spacing", alike)
