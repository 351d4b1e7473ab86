"""Generic classes, such as Gull, that gather several fine ones."""

import re
from collections.abc import Sequence
from pathlib import Path

from fgvc_lightning.data.columns import LABEL_HEADINGS
from fgvc_lightning.data.lists import read_table
from fgvc_lightning.data.samples import class_key
from fgvc_lightning.errors import require

# The nine of HERBS's Table IV, which end CUB's names: 059.California_Gull.
_CUB_NAME = re.compile(
    r"\d{3}\.\w+_"
    r"(Flycatcher|Gull|Kingfisher|Sparrow|Tern|Vireo|Warbler|Woodpecker|Wren)"
)


def cub_superclasses(class_names: Sequence[str]) -> dict[str, str]:
    """Map those of CUB's official class names that have one to their generic class."""
    matches = map(_CUB_NAME.fullmatch, class_names)
    return {match[0]: match[1] for match in matches if match}


def read_superclasses(path: str | Path, class_names: Sequence[str]) -> dict[str, str]:
    """Read a CSV file with the columns `class` and `group`. It may omit classes."""
    wanted, needs = (LABEL_HEADINGS, ("group", "genericclass")), "`class` and `group`"
    table = read_table(Path(path), wanted, f"the columns {needs}")
    require(all(map(table.find, wanted)), f"{path} needs the columns {needs}")
    known = {class_key(name): name for name in class_names}
    groups: dict[str, str] = {}
    columns = (table.columns[table.find(headings)[0]] for headings in wanted)
    for line, written, generic in zip(table.lines, *columns, strict=True):
        name, group = known.get(class_key(written), ""), class_key(generic)
        where = f"{path}, line {line}: {written!r}"
        require(group, f"{where} has an empty group")
        require(name, f"{where} is not a class, such as {class_names[0]!r}")
        require(groups.setdefault(name, group) == group, f"{where} is in two groups")
    require(groups, f"{path} lists no classes")
    return groups
