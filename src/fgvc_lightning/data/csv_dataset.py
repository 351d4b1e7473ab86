"""Tables of photos and labels: one CSV file, or those that a dataset's folder holds."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, islice
from pathlib import Path, PureWindowsPath

from fgvc_lightning import ownership
from fgvc_lightning.data.columns import Columns, Listing, read_listing
from fgvc_lightning.data.folders import subfolders, unwrapped
from fgvc_lightning.data.images import SUFFIXES, is_image, visible_entries, walk_images
from fgvc_lightning.data.lists import NoHeaderError
from fgvc_lightning.data.samples import (
    Index,
    Sample,
    class_key,
    preview_list,
    split_named,
)
from fgvc_lightning.errors import UserError, require

_TABLES = (".csv", ".tsv", ".jsonl")
LIST_FOLDERS = ("splits", "lists", "meta", "metadata", "annotations", "labels", "csv")
_PHOTO_FOLDER = re.compile(r"image|img|photo|pic|jpe?g|png|data")


def read_csv_dataset(path: Path, columns: Columns) -> Index:
    """Index a CSV file. Relative paths start from the folder that holds it."""
    return _index(path, [(read_listing(path, columns), "")], columns)


def read_tables(root: Path, columns: Columns) -> Index | None:
    """Index the tables in `root` or its split folders, if one has labelled photos."""
    listings: dict[str, Listing] = {}
    unlabelled: dict[Path, UserError] = {}
    # The splits' own tables come first, and then no other counts.
    for path, split in sorted(_table_files(root).items(), key=lambda item: not item[1]):
        if not split and "train" in listings:
            break
        try:
            listing = read_listing(path, columns)
        except NoHeaderError as error:
            unlabelled[path] = error
            continue
        require(
            split not in listings and (split or not listings),
            f"{root} holds several tables of photos "
            f"({preview_list(x.table.path.name for x in (*listings.values(), listing))}"
            "); "
            "give one of them as --data.root",
        )
        listings[split] = listing
    # Only a test table may lack labels, as a competition's does.
    faults = [e for path, e in unlabelled.items() if _split_of(root, path) != "test"]
    if faults and not (listings.keys() & {"", "train"}):
        raise faults[0]
    if not listings:
        return None
    index = _index(root, [(x, split) for split, x in listings.items()], columns)
    names = [str(path.relative_to(root)) for path in unlabelled]
    index.warn("tables without labelled photos, which are ignored", names)
    return index


def _table_files(root: Path) -> dict[Path, str]:
    """Each table, with the split that its name or its folder's name gives."""
    places = [root]
    for folder in subfolders(root, []):
        if split_named(folder.name):
            places += dict.fromkeys([folder, unwrapped(folder)])
        elif folder.name.lower() in LIST_FOLDERS:
            places.append(folder)
    found = {}
    for place in places:
        ours = {name for name, _, _ in ownership.entries(place)}
        for entry in visible_entries(place):
            name = entry.name.lower()
            if (
                name.endswith(_TABLES)
                and "submission" not in name
                and entry.name not in ours
            ):
                found[Path(entry.path)] = _split_of(root, Path(entry.path))
    return found


def _split_of(root: Path, table: Path) -> str:
    return (
        split_named(table.relative_to(root).parts[0]) or split_named(table.stem) or ""
    )


def _index(root: Path, listings: list[tuple[Listing, str]], columns: Columns) -> Index:
    photos: dict[str, tuple[str, str, str]] = {}  # File: class, split, group.
    repeated, unlabelled = [], []
    for listing, table_split in listings:
        table, home = listing.table, listing.table.path.parent
        above = home.name.lower() in LIST_FOLDERS
        locators = [
            _Locator(place, len(table.lines))
            for place in (home, home.parent)[: 1 + above]
        ]
        splits = [split or table_split for split in listing.splits]
        labelled = {split for split, x in zip(splits, listing.labels, strict=True) if x}
        tested = [
            x
            for split, x in zip(splits, listing.labels, strict=True)
            if split == "test"
        ]
        # A competition fills its test labels with one placeholder.
        is_filler = table_split == "test" and len(tested) > 2 and len(set(tested)) == 1
        sparse = table.path.name.lower() == "_classes.csv"
        rows = zip(listing.paths, listing.labels, splits, listing.groups, strict=True)
        for row, (written, label, split, group) in enumerate(rows):
            if is_filler or (
                not label and (sparse or (split == "test" and split not in labelled))
            ):
                unlabelled.append(written)
                continue
            if not (written and label):
                raise table.error(row, f"the {'label' if written else 'path'} is empty")
            side = split or _split_of(table.path.parent, table.path)
            files = next(filter(None, (x.find(written, side) for x in locators)), [])
            if len(files) > 1 and (
                folder := PureWindowsPath(listing.folders[row]).name
            ):
                files = [file for file in files if Path(file).parent.name == folder]
            if len(files) != 1:
                raise table.error(
                    row,
                    f"{written!r} could be any of {preview_list(files, 3)}"
                    if files
                    else f"no photo {written!r} (relative paths start from "
                    f"{table.path.parent}); --data.path_column names another column",
                )
            facts = class_key(label), split, class_key(group)
            if photos.get(files[0], facts) != facts:
                raise table.error(row, f"{written} is listed above with other values")
            if files[0] in photos:
                repeated.append(written)
            photos[files[0]] = facts
    require(photos, f"{root} lists no labelled photos")

    home = root if root.is_dir() else root.parent
    described = [
        f"{x.table.path.relative_to(home)} ({x.description})" for x, _ in listings
    ]
    names = sorted({name for name, _, _ in photos.values()})
    index = Index("csv", root, names, "; ".join(described))
    labels = {name: label for label, name in enumerate(names)}
    # Names start below the folder that all share, so the data can move.
    shared = os.path.commonpath([os.path.normpath(home), min(photos), max(photos)])
    start = len(shared.rstrip(os.sep)) + 1
    by_folder = {}
    if not (columns.split or any(split for _, split, _ in photos.values())):
        by_folder = _splits_by_folder(photos, start)
        index.layout += "; splits from the photos' folders" if by_folder else ""
    # Sorted, so that the order of the rows changes nothing.
    for file, (name, split, group) in sorted(photos.items()):
        sample = Sample(file, file[start:], labels[name], None, group)
        index.splits[by_folder.get(file) or split or "train"].append(sample)
    index.warn("photos listed twice, which count once", repeated)
    index.warn("photos without a label, which are left out", unlabelled)
    return index


def _splits_by_folder(photos: Iterable[str], start: int) -> dict[str, str]:
    """Each photo's split, if all lie in split folders."""
    folders: dict[str, str] = {}
    found = {}
    for file in photos:
        folder = file[start:].rpartition(os.sep)[0]
        if folder not in folders:
            folders[folder] = next(
                filter(None, map(split_named, Path(folder).parts)), ""
            )
        if not folders[folder]:
            return {}
        found[file] = folders[folder]
    return found if {"train"} < set(found.values()) else {}


class _Locator:
    """Finds the file that a table's row means."""

    def __init__(self, folder: Path, rows: int) -> None:
        self.folder, self.rows = folder, rows
        self._by_ending: dict[int, dict[str, list[str]]] = {}

    def find(self, written: str, split: str) -> list[str]:
        """The file at this path, or else the photos whose paths end so."""
        # Windows or macOS may have spelt the path in its own way.
        forms = (
            unicodedata.normalize(f, written.replace("\\", "/")) for f in ("NFC", "NFD")
        )
        for text in (written, *forms):
            file = os.path.normpath(os.path.join(self.folder, text))  # noqa: PTH118
            if os.path.isfile(file):  # noqa: PTH113
                return [file]
        parts = os.path.normpath(written.replace("\\", "/")).split("/")
        if len(parts) not in self._by_ending:
            self._by_ending[len(parts)] = defaultdict(list)
            for file in self._photos:
                self._by_ending[len(parts)][_ending(file, len(parts))].append(file)
        files = self._by_ending[len(parts)].get(
            _ending("/".join(parts), len(parts)), []
        )
        if len(files) > 1 and written.lower().endswith(SUFFIXES):
            files = [file for file in files if file.endswith(parts[-1])] or files
        start = len(str(self.folder)) + 1
        sides = {file: split_named(file[start:].rpartition("/")[0]) for file in files}
        # train_images/7.jpg and test_images/7.jpg are two photos.
        return [f for f in files if sides[f] == (split or "train")] or [
            f for f in files if sides[f] != "test" or not split
        ]

    @cached_property
    def _photos(self) -> list[str]:
        """Those beside the table and below it; few from folders with unlikely names."""
        found, others = [], []
        for entry in visible_entries(self.folder):
            if not entry.is_dir():
                found += [entry.path] if is_image(entry) else []
            elif split_named(entry.name) or _PHOTO_FOLDER.search(entry.name.lower()):
                found += walk_images(entry.path, [])
            else:
                others.append(walk_images(entry.path, []))
        # The table may lie in a home folder, and a wrong path must fail quickly.
        found += islice(chain(*others), 10_000 + 10 * self.rows)
        return list(map(os.path.normpath, found))


def _ending(file: str, parts: int) -> str:
    """The last parts of a path, without a photo's suffix."""
    ending = unicodedata.normalize("NFC", "/".join(file.split("/")[-parts:]))
    return ending.rpartition(".")[0] if ending.lower().endswith(SUFFIXES) else ending
