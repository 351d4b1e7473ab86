"""Lists and tables beside class folders, which may say more than the folders do."""

import re
from pathlib import Path

from fgvc_lightning.data.csv_dataset import LIST_FOLDERS
from fgvc_lightning.data.images import SUFFIXES, visible_entries
from fgvc_lightning.data.lists import read_lines
from fgvc_lightning.data.samples import SPLITS, Index, preview_list, split_named
from fgvc_lightning.errors import require

_TABLES = (".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".xls", ".ods")


def apply_split_lists(index: Index, root: Path) -> None:
    """Split class folders by files such as test.txt, with a photo on each line."""
    if index.splits["val"] or index.splits["test"]:
        return
    places = [root, *index.root.parents[: len(index.root.parts) - len(root.parts)]]
    places += [place / name for place in places for name in LIST_FOLDERS]
    files = [
        Path(entry.path)
        for place in dict.fromkeys(filter(Path.is_dir, places))
        for entry in visible_entries(place)
        if entry.name.lower().endswith(".txt")
    ]
    for file in files:
        if (split := split_named(file.stem)) in ("val", "test"):
            # A line may end in its label's number.
            named = {
                _key(re.sub(r"[\s,]+\d+$", "", x.strip())) for x in read_lines(file)
            }
            pool = index.splits["train"]
            if held := [sample for sample in pool if _key(sample.name) in named]:
                index.splits[split] += held
                index.splits["train"] = [s for s in pool if _key(s.name) not in named]
                index.layout += f"; {split} photos from {file.name}"


def agreement(tables: Index, folders: Index) -> tuple[bool, bool]:
    """Whether tables give the folders' classes, and whether they say any more."""
    sorted_as = {
        s.file: (split, s.label) for split in SPLITS for s in folders.splits[split]
    }
    listed = [(split, s) for split in SPLITS for s in tables.splits[split]]
    if any(s.file not in sorted_as for _, s in listed):
        return False, True
    pairs = {(s.label, sorted_as[s.file][1]) for _, s in listed}
    one_to_one = len(pairs) == len(dict(pairs)) == len({own for _, own in pairs})
    adds = any(
        s.group or split not in ("train", sorted_as[s.file][0]) for split, s in listed
    )
    return one_to_one, adds


def refuse_storage_folders(index: Index, cause: object) -> None:
    """Folders such as cam01 and cam02 are no classes if a table lies beside them."""
    stems = {re.sub(r"\d+", "", name) for name in index.class_names}
    tables = [
        e.name for e in visible_entries(index.root) if e.name.lower().endswith(_TABLES)
    ]
    require(
        not tables
        or len(stems) > 1
        or re.search(r"class|label|^c?\W*$", stems.pop().lower()),
        f"{index.root} has numbered folders ({preview_list(index.class_names, 3)}), "
        f"and its labels may be in {preview_list(tables, 3)}: "
        f"{cause or 'save that as a CSV file'}. If the folders are the classes, give "
        "--data.dataset folders",
    )


def _key(path: str) -> str:
    """A photo's folder and name, without the suffix."""
    key = "/".join(path.replace("\\", "/").split("/")[-2:])
    return key.rpartition(".")[0] if key.lower().endswith(SUFFIXES) else key
