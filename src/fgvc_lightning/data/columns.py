"""Finds which columns of a table hold the photos' paths, labels, splits and groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from fgvc_lightning.data.lists import NoHeaderError, Table, heading_key, read_table
from fgvc_lightning.data.samples import preview_list, split_named
from fgvc_lightning.errors import UserError, require

PATH_HEADINGS = (
    *("path", "filepath", "filepaths", "imagepath", "file", "filename", "image"),
    *(
        "paths",
        "filenames",
        "fname",
        "imagefile",
        "imagefilename",
        "imagename",
        "images",
    ),
    *(
        "imgpath",
        "imgname",
        "img",
        "photo",
        "imageid",
        "imgid",
        "photoid",
        "idcode",
        "id",
    ),
)
LABEL_HEADINGS = ("label", "class", "classname", "labels", "species", "category")
_RARER_LABELS = (
    *("labelname", "scientificname", "commonname", "breed", "variety", "target"),
    *("classid", "labelid", "categoryid", "speciesid"),
)
_RANKS = ("kingdom", "phylum", "order", "family", "genus")
_SPLIT_HEADINGS = ("split", "subset", "set", "partition")
_GROUP_HEADINGS = (
    *("group", "groupid", "individualid", "patientid", "lesionid"),
    *("observationid", "sequenceid", "seqid"),
)
_FOLDER_HEADINGS = ("relativepath", "directory", "folder")
_TRUTH = {"1": True, "1.0": True, "true": True, "yes": True}
_TRUTH |= {"0": False, "0.0": False, "false": False, "no": False}
NONE = "none"


class NoLabelsError(NoHeaderError):
    """No column of the table names classes."""


@dataclass(frozen=True)
class Columns:
    """The headings that the user chose, as `--data.label_column` and the like."""

    path: str | None = None
    label: str | None = None
    split: str | None = None
    group: str | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        return cls(*(options[f"{field.name}_column"] for field in fields(cls)))


@dataclass
class Listing:
    """A table of photos. Each sequence has a text for every row, which may be ""."""

    table: Table
    paths: Sequence[str]
    labels: Sequence[str]
    splits: Sequence[str]
    groups: Sequence[str]
    folders: Sequence[str]  # They tell apart photos of one name.
    description: str


def read_listing(path: Path, chosen: Columns) -> Listing:
    headings = [chosen.path] if chosen.path else PATH_HEADINGS
    labelling = [chosen.label] if chosen.label else LABEL_HEADINGS + _RARER_LABELS
    needs = f"`{headings[0]}` and `{labelling[0]}`; --data.path_column and "
    needs += "--data.label_column take other headings"
    table = read_table(path, (headings, labelling), f"the columns {needs}")
    require(table.lines, f"{path} lists no photos")
    if not (paths := table.find(headings)):
        raise NoHeaderError(f"{path} needs the columns {needs}")
    others = [i for i, name in enumerate(table.headings) if name and i != paths[0]]

    label = _named(table, chosen.label, "label")
    one_hot = path.name.lower() == "_classes.csv" and label is None
    split = None if one_hot else _split_column(table, chosen.split, others)
    group = _named(table, chosen.group, "group")
    if not (chosen.group or one_hot):
        group = next((i for i in table.find(_GROUP_HEADINGS) if i != label), None)
    others = [i for i in others if i not in (split, group)]
    if label is None and not one_hot:
        label = _label_column(table, others)

    roles = {"path": paths[0], "label": label, "split": split, "group": group}
    used = [
        f"{role} `{table.headings[i]}`" for role, i in roles.items() if i is not None
    ]
    unused = [table.headings[i] for i in others if i != label and label is not None]
    blank = [""] * len(table.lines)
    return Listing(
        table,
        table.columns[paths[0]],
        _from_one_hot(table, others) if label is None else table.columns[label],
        blank if split is None else _splits(table, split),
        blank if group is None else table.columns[group],
        next((table.columns[i] for i in table.find(_FOLDER_HEADINGS)), blank),
        ", ".join(used)
        + (", a column a class" if label is None else "")
        + (f"; unused: {preview_list(unused)}" if unused else ""),
    )


def _named(table: Table, heading: str | None, role: str) -> int | None:
    if heading is None or (heading.lower() == NONE and role != "label"):
        return None
    found = table.find([heading])
    if not found:
        raise NoLabelsError(
            f"--data.{role}_column: {table.path} has no column {heading!r}, only "
            f"{preview_list(table.headings, 12)}"
        )
    return found[0]


def _label_column(table: Table, others: list[int]) -> int | None:
    """The column of class names, or None if each class has a column of its own."""
    found = [i for i in table.find(LABEL_HEADINGS) if i in others]
    # In a taxonomic table, `class` is a rank such as Aves, and not the label.
    if table.find(_RANKS) and table.find(["species"]):
        found = [i for i in found if i not in table.find(["class"])]
    found += [i for i in table.find(_RARER_LABELS) if i in others]
    if not found and len(others) > 1 and _are_one_hot(table, others):
        return None
    if (
        not found
        and len(others) == 1
        and len(set(table.columns[others[0]])) < len(table.lines)
    ):
        return others[0]
    advice = (
        f"name it with --data.label_column. It has {preview_list(table.headings, 12)}"
    )
    if not found:
        raise NoLabelsError(f"{table.path} has no column called `label`; {advice}")
    first = heading_key(table.headings[found[0]])
    rivals = [i for i in found[1:] if first != "label" or i in table.find(["label"])]
    rivals = [
        i for i in rivals if not _agree(table.columns[found[0]], table.columns[i])
    ]
    rivals += table.find(_RANKS) if first == "class" else []
    require(
        not rivals,
        f"{table.path}: the label could be any of "
        f"{preview_list(table.headings[i] for i in [found[0], *rivals])}; {advice}",
    )
    return found[0]


def _agree(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two columns only give other names to the same classes."""
    pairs = set(zip(one, other, strict=True))
    return not any(other) or len(pairs) == len(set(one)) == len(set(other))


def _are_one_hot(table: Table, columns: list[int]) -> bool:
    """Mostly is enough, so that a stray cell is reported with its line."""
    cells = (table.columns[column][:1000] for column in columns)
    return all(
        2 * sum(not x or x.lower() in _TRUTH for x in part) > len(part)
        for part in cells
    )


def _from_one_hot(table: Table, classes: list[int]) -> list[str]:
    labels = [""] * len(table.lines)
    for column in classes:
        name = table.headings[column]
        for row, text in enumerate(table.columns[column]):
            if text and text.lower() not in _TRUTH:
                raise table.error(row, f"expected 0 or 1 for {name}, got {text!r}")
            if _TRUTH.get(text.lower()) and name != "Unlabeled":  # Roboflow's word.
                if labels[row]:
                    problem = (
                        f"a photo can have one class, not {labels[row]} and {name}"
                    )
                    raise table.error(row, problem)
                labels[row] = name
    return labels


def _split_column(table: Table, chosen: str | None, others: list[int]) -> int | None:
    """Go by the heading, or else by the content, since headings vary without end."""
    if chosen:
        return _named(table, chosen, "split")
    if found := table.find(_SPLIT_HEADINGS):
        return found[0]
    labelling = table.find(LABEL_HEADINGS + _RARER_LABELS + PATH_HEADINGS)
    for column in [i for i in others if i not in labelling]:
        values = set(table.columns[column]) - {""}
        splits = {split_named(value) for value in values} if len(values) < 10 else set()
        flags = split_named(table.headings[column]) and _is_flag(table.columns[column])
        if flags or len(splits - {None}) > 1 or splits in ({"train"}, {"test"}):
            found.append(column)
    if len({tuple(_splits(table, column)) for column in found}) > 1:
        raise UserError(
            f"{table.path}: the split could be any of "
            f"{preview_list(table.headings[i] for i in found)}; name it with "
            "--data.split_column"
        )
    return found[0] if found else None


def _splits(table: Table, column: int) -> list[str]:
    values, flagged = table.columns[column], split_named(table.headings[column])
    if flagged and _is_flag(values):  # Such as is_train or is_valid.
        sides = {True: flagged, False: "test" if flagged == "train" else "train"}
        return [sides[_TRUTH[value.lower()]] for value in values]
    splits = {value: split_named(value) for value in set(values)}
    for row, value in enumerate(values):
        if not splits[value] and splits != {"": None}:
            raise table.error(
                row,
                f"the split must be train, val or test, got {value!r}; "
                f"--data.split_column none ignores `{table.headings[column]}`"
                if value
                else "the split is empty; give every row a split, or none",
            )
    return [splits[value] or "" for value in values]


def _is_flag(values: Sequence[str]) -> bool:
    return all(value.lower() in _TRUTH for value in set(values))
