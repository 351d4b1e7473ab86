"""Looks at every photo of a dataset, and reports what would spoil a result."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from fgvc_lightning.data.contact_sheet import THUMBNAIL, write_sheet
from fgvc_lightning.data.decoding import load_image
from fgvc_lightning.data.duplicates import connected
from fgvc_lightning.data.file_hashes import FileHashes, in_threads
from fgvc_lightning.data.samples import SPLITS, Index, Sample
from fgvc_lightning.data.splitting import warn_of_thin_splits
from fgvc_lightning.data.traits import equal, read_traits, related
from fgvc_lightning.errors import UserError
from fgvc_lightning.files import write_csv

OWNER, PROBLEMS, SHEET = "data check", "problems.csv", "contact-sheet.html"
PRINTED = 10  # Problems of one kind; problems.csv has them all.
SHEET_CLASSES, SHEET_PHOTOS, SHEET_PROBLEMS = 1000, 6, 200

UNREADABLE = "unreadable"
LEAKED = "duplicates across splits"


class Problem(NamedTuple):
    kind: str
    photos: list[tuple[str, Sample]]  # Each with its split.
    detail: str = ""


@dataclass
class Findings:
    index: Index
    problems: list[Problem]

    @property
    def is_sound(self) -> bool:
        return not any(p.kind in (UNREADABLE, LEAKED) for p in self.problems)

    @property
    def unreadable(self) -> set[str]:
        return {p.photos[0][1].file for p in self.problems if p.kind == UNREADABLE}

    def describe(self) -> str:
        """The counts for each class and split, then the warnings and problems."""
        index = self.index
        used = [split for split in SPLITS if index.splits[split]]
        counts = [Counter(s.label for s in index.splits[split]) for split in used]
        rows = [
            [name, *(count[label] for count in counts)]
            for label, name in enumerate(index.class_names)
        ]
        rows.append([f"all {len(rows)} classes", *(count.total() for count in counts)])
        table = tabulate(rows, ["class", *used], disable_numparse=[0])
        lines = [f"{index.root}: {index.layout}", "", table, ""]
        if "test" not in used:
            lines.append("There is no test split; `fgvc fit` will make one.")
        lines += [f"warning: {warning}" for warning in index.warnings]
        for kind, count in Counter(problem.kind for problem in self.problems).items():
            lines.append(f"{kind}: {count}")
            for problem in [p for p in self.problems if p.kind == kind][:PRINTED]:
                names = [f"{s.name} ({split})" for split, s in problem.photos[:4]]
                lines.append(f"  {problem.detail or ', '.join(names)}")
        if not self.problems:
            lines.append("Every photo is readable, and none is a copy of another.")
        return "\n".join(lines)

    def write(self, folder: Path) -> None:
        """Write `problems.csv` and `contact-sheet.html`."""
        names = self.index.class_names
        rows = (
            (
                number,
                problem.kind,
                sample.name,
                names[sample.label],
                split,
                problem.detail,
            )
            for number, problem in enumerate(self.problems, 1)
            for split, sample in problem.photos
        )
        header = ("problem", "kind", "path", "label", "split", "detail")
        write_csv(folder / PROBLEMS, header, rows, OWNER)

        by_class: list[list[tuple[str, Sample]]] = [[] for _ in names]
        for split, sample in _photos(self.index):
            by_class[sample.label].append((split, sample))
        strips = [
            (problem.kind, problem.photos[:SHEET_PHOTOS])
            for problem in [p for p in self.problems if p.kind != UNREADABLE]
        ][:SHEET_PROBLEMS] + [
            (name, photos[:: max(1, len(photos) // SHEET_PHOTOS)][:SHEET_PHOTOS])
            for name, photos in zip(names[:SHEET_CLASSES], by_class, strict=False)
        ]
        write_sheet(folder / SHEET, OWNER, self.index.root.name, strips)


def check(index: Index, memory: FileHashes) -> Findings:
    """Decode and compare all the photos, the test photos too."""
    warn_of_thin_splits(index)
    photos = _photos(index)
    faults = list(in_threads(_fault, [s.file for _, s in photos], "decoding"))
    judged = list(zip(photos, faults, strict=True))
    problems = [Problem(UNREADABLE, [photo], fault) for photo, fault in judged if fault]
    photos = [photo for photo, fault in judged if not fault]

    traits = read_traits([sample for _, sample in photos], memory)
    same = equal(traits, "content")
    alike = connected(chain(*related(traits)[:2]))
    near = [unit for unit in alike if len(set(traits["content"][unit])) > 1]
    for what, units in (("duplicates", connected(same)), ("near-duplicates", near)):
        for unit in units:
            copies = [photos[i] for i in unit]
            where = "within a class"
            if len({split for split, _ in copies}) > 1:
                where = "across splits"
            elif len({sample.label for _, sample in copies}) > 1:
                where = "with different labels"
            problems.append(Problem(f"{what} {where}", copies))
    problems.sort(key=lambda p: (p.kind != UNREADABLE, "across" not in p.kind, p.kind))
    return Findings(index, problems)


def _photos(index: Index) -> list[tuple[str, Sample]]:
    return [(split, sample) for split in SPLITS for sample in index.splits[split]]


def _fault(file: str) -> str:
    try:
        load_image(file, at_least=THUMBNAIL)
    except UserError as error:
        return str(error)
    return ""
