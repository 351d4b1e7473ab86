"""One reader for each benchmark, given the folder of its official annotation files."""

import os
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from fgvc_lightning.data.lists import Pairs, read_lines
from fgvc_lightning.data.samples import Box, Index, Sample, class_key, preview_list
from fgvc_lightning.data.superclasses import cub_superclasses
from fgvc_lightning.errors import UserError, require

AIRCRAFT_BANNER, AIRCRAFT_LIST = 20, "images_variant_trainval.txt"
_CORNERS = ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2")


def read_cub(root: Path) -> Index:
    index, classes, used = _read_bird_lists("cub", root)
    index.superclasses = cub_superclasses(index.class_names)
    index.warn("classes without photos", [classes[c] for c in classes if c not in used])
    return index


def read_nabirds(root: Path) -> Index:
    """A class's generic class is the node above its species: a family or an order."""
    index, classes, used = _read_bird_lists("nabirds", root)
    parents = Pairs(root / "hierarchy.txt")
    for key, label in used.items():
        species = parents[key]
        index.superclasses[index.class_names[label]] = classes[
            parents.get(species, species)
        ]
    return index


def _read_bird_lists(kind: str, lists: Path) -> tuple[Index, Pairs, dict[str, int]]:
    """Also return `classes.txt`, and the label of each of its ids that has photos."""
    classes, files, class_of, is_train = (
        Pairs(lists / f"{stem}.txt")
        for stem in ("classes", "images", "image_class_labels", "train_test_split")
    )
    boxes = _optional_pairs(lists / "bounding_boxes.txt")
    root, images = _photo_folder(lists)
    names = {class_of[key]: classes[class_of[key]] for key in files}
    used = {key: n for n, key in enumerate(key for key in classes if key in names)}
    index = Index(kind, root, [class_key(names[key]) for key in used])
    splits = {"1": index.splits["train"], "0": index.splits["test"]}
    for key, file in files.items():
        split = splits.get(is_train[key])
        if split is None:
            raise UserError(f"{is_train.path}: expected 0 or 1 for {key}")
        name = f"{images}/" + file.replace("\\", "/")
        box = boxes.four_numbers(key) if boxes else None
        split.append(Sample(f"{root}/{name}", name, used[class_of[key]], box))
    unlisted = [key for key in class_of if key not in files]
    index.warn("ids with a label but no line in images.txt", unlisted)
    return index, classes, used


def read_dogs(lists: Path) -> Index:
    """The classes are named after their folders, in the order of the lists' labels."""
    root, images = _photo_folder(lists)
    listed = {
        split: _columns(
            lists / _first(lists, f"{split}_list.mat"), None, "file_list", "labels"
        )
        for split in ("train", "test")
    }
    breeds = sorted(
        {
            (number, file.split("/")[0])
            for rows in listed.values()
            for file, number in rows
        }
    )
    index = Index("dogs", root, [name for _, name in breeds])
    labels = {number: label for label, (number, _) in enumerate(breeds)}
    require(len(labels) == len(breeds), f"{root}: the lists give two breeds one label")
    for split, rows in listed.items():
        index.splits[split] = [
            Sample(f"{root}/{images}/{file}", f"{images}/{file}", labels[number])
            for file, number in rows
        ]
    return index


def read_cars(root: Path) -> Index:
    """Read the devkit with `cars_train` and `cars_test`, or else `cars_annos.mat`."""
    rows: list[tuple[Any, ...]] = []  # Split, name, class from 1, four corners.
    if (root / "cars_train").exists():
        below = few_subfolders(root)
        below += [sub for folder in below for sub in few_subfolders(folder)]
        kits = ("devkit", ".", *(folder.relative_to(root) for folder in below))
        meta = root / _first(root, *(f"{kit}/cars_meta.mat" for kit in kits))
        for split, stem in (("train", "annos"), ("test", "annos_withlabels")):
            file = _first(root, *(f"{kit}/cars_{split}_{stem}.mat" for kit in kits))
            folder = _first(root, f"cars_{split}/cars_{split}", f"cars_{split}")
            notes = _columns(root / file, "annotations", "fname", "class", *_CORNERS)
            rows += [(split, f"{folder}/{name}", *rest) for name, *rest in notes]
    else:
        places = (".", *(folder.name for folder in few_subfolders(root)))
        meta = root / _first(root, *(f"{place}/cars_annos.mat" for place in places))
        folder = _first(root, "car_ims/car_ims", "car_ims")
        fields = ("test", "relative_im_path", "class", *_CORNERS)
        rows = [
            ("test" if test else "train", f"{folder}/{name.split('/')[-1]}", *rest)
            for test, name, *rest in _columns(meta, "annotations", *fields)
        ]
    index = Index(
        "cars", root, [name for (name,) in _columns(meta, None, "class_names")]
    )
    for split, name, number, *corners in rows:
        if not 1 <= number <= len(index.class_names):
            raise UserError(f"{name} has class {number}, which {meta} does not list")
        box = _from_corners(*map(float, corners))
        index.splits[split].append(Sample(f"{root}/{name}", name, int(number) - 1, box))
    _require_listed_photos(root, {row[1] for row in rows})
    return index


def _require_listed_photos(root: Path, listed: set[str]) -> None:
    """Cars' mirrors mix releases, whose photos are numbered differently."""
    folders = {name.rpartition("/")[0] for name in listed}
    found = {
        f"{d}/{file.name}" for d in folders for file in (root / d).glob("[!.]*.jpg")
    }
    require(
        found == listed,
        f"the photos in {root} do not match its annotations: {len(listed - found)} "
        f"are missing and {len(found - listed)} are not listed "
        f"({preview_list(sorted(found ^ listed), 3)})",
    )


def read_aircraft(lists: Path) -> Index:
    """Train on `trainval`, as the papers do, and cut off the copyright banner."""
    variants = [line.strip() for line in read_lines(lists / "variants.txt")]
    names = [class_key(variant) for variant in variants if variant]
    root, images = _photo_folder(lists)
    index = Index("aircraft", root, names, crop_bottom=AIRCRAFT_BANNER)
    labels = {name: label for label, name in enumerate(names)}
    boxes = _optional_pairs(lists / "images_box.txt")
    for split, stem in (("train", "trainval"), ("test", "test")):
        listed = Pairs(lists / f"images_variant_{stem}.txt")
        for key, variant in listed.items():
            label = labels.get(class_key(variant))
            if label is None:
                raise UserError(f"{listed.path}: {variant!r} is not in variants.txt")
            name = f"{images}/{key}.jpg"
            box = _from_corners(*boxes.four_numbers(key)) if boxes else None
            index.splits[split].append(Sample(f"{root}/{name}", name, label, box))
    return index


def banner_rows(photo: str | Path) -> int:
    """The rows of FGVC-Aircraft's copyright banner, if this is one of its files."""
    folder = os.path.dirname(os.path.abspath(photo))  # noqa: PTH100, PTH120
    return AIRCRAFT_BANNER if _holds_aircraft(folder) else 0


@lru_cache(maxsize=100_000)
def _holds_aircraft(folder: str) -> bool:
    images = Path(folder)
    if images.name.lower() != "images":
        return False
    home = (
        images.parent.parent
        if images.parent.name.lower() == "images"
        else images.parent
    )
    return any(
        (place / AIRCRAFT_LIST).exists() for place in (home, *few_subfolders(home))
    )


def few_subfolders(folder: Path) -> list[Path]:
    """The folders in `folder`, unless it is so full that it holds photos or classes."""
    try:
        with os.scandir(folder) as listing:
            entries = list(islice(listing, 50))
    except OSError:
        return []
    found = [Path(e.path) for e in entries if e.is_dir() and e.name[0] not in "._"]
    return sorted(found) if len(entries) < 50 else []


def _photo_folder(lists: Path) -> tuple[Path, str]:
    """The benchmark's root, at or above its lists, and its photos' folder in it."""
    for root in (lists, *lists.parents[:2]):
        for images in (
            "images/Images",
            "images/images",
            "Images/Images",
            "images",
            "Images",
        ):
            if (root / images).is_dir():
                return root, images
    return lists, "images"  # The photos are then reported as missing.


def _from_corners(left: float, top: float, right: float, bottom: float) -> Box:
    """Convert corners that count from 1 and lie inside the box."""
    return left - 1, top - 1, right - left + 1, bottom - top + 1


def _optional_pairs(path: Path) -> Pairs | None:
    return Pairs(path) if path.exists() else None


def _first(root: Path, *choices: str) -> str:
    """Return the first of the places where mirrors put something that has it."""
    for choice in choices:
        if (root / choice).exists():
            return choice
    raise UserError(f"{root} lacks {Path(choices[0]).name}")


def _columns(path: Path, struct: str | None, *fields: str) -> list[tuple[Any, ...]]:
    """Read a MATLAB file's variables, or the fields of one of them, as rows."""
    from scipy.io import loadmat  # Slow to import, and only two readers need it.

    try:
        content = loadmat(path, variable_names=[struct] if struct else fields)
        table = content[struct] if struct else content
        columns = [[cell.item() for cell in table[field].flat] for field in fields]
        return list(zip(*columns, strict=True))
    except Exception as error:  # SciPy raises many types on damaged files.
        wanted = ", ".join(fields)
        raise UserError(f"cannot read {wanted} from {path}: {error}") from error
