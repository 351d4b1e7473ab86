"""Generic classes, such as Gull, that gather several fine ones."""

import re
from collections.abc import Sequence
from pathlib import Path

from fgvc_lightning.data.lists import read_table
from fgvc_lightning.data.manifest import LABEL_HEADINGS
from fgvc_lightning.data.samples import class_key
from fgvc_lightning.errors import require

# The nine of HERBS's Table IV, which end CUB's names: 059.California_Gull.
_CUB_NAME = re.compile(
    r"\d{3}\.\w+_"
    r"(Flycatcher|Gull|Kingfisher|Sparrow|Tern|Vireo|Warbler|Woodpecker|Wren)"
)


def cub_groups(class_names: Sequence[str]) -> dict[str, str]:
    """Map those of CUB's official class names that have one to their generic class."""
    matches = map(_CUB_NAME.fullmatch, class_names)
    return {match[0]: match[1] for match in matches if match}


def read_groups(path: str | Path, class_names: Sequence[str]) -> dict[str, str]:
    """Read a CSV file with the columns `class` and `group`. It may omit classes."""
    columns = {"class": LABEL_HEADINGS, "group": ("group", "genericclass")}
    known = {class_key(name): name for name in class_names}
    groups: dict[str, str] = {}
    for line, row in read_table(Path(path), columns, required=("class", "group")):
        name, group = known.get(class_key(row["class"]), ""), class_key(row["group"])
        where = f"{path}, line {line}: {row['class']!r}"
        require(name, f"{where} is not a class, such as {class_names[0]!r}")
        require(groups.setdefault(name, group) == group, f"{where} is in two groups")
    require(groups, f"{path} lists no classes")
    return groups
