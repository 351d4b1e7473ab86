"""Fits a sweep file's axes to what the user typed and to the data that is there."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from fgvc_lightning.ablation.engine import Engine
from fgvc_lightning.ablation.manifest import Manifest
from fgvc_lightning.ablation.spec import Settings, as_text
from fgvc_lightning.runs import as_number

# Each row or column by name, with the options that it sets.
Levels = dict[str, Settings]


def narrow(levels: Levels, key: str, typed: str) -> Levels:
    """Keep the level that has the typed value, or make one that is named after it."""
    same = {name: s for name, s in levels.items() if _same(as_text(s[key]), typed)}
    return same or {typed: {key: typed}}


def locate_datasets(levels: Levels, root: str | None, engine: Engine) -> Levels:
    """Give each benchmark its folder, or None. Other data gets a row of its own."""
    located = {}
    for level, settings in levels.items():
        kind = settings["data.dataset"]
        found = root and engine.find_benchmark(Path(root).expanduser(), kind)
        located[level] = {**settings, "data.root": str(found) if found else None}
    if not any(settings["data.root"] for settings in located.values()):
        own = Path(root).absolute().name if root else "generated images"
        located[f"{own} (own)" if own in located else own] = {}
    return located


def choose_references(
    manifest: Manifest, default: dict[str, str], against: dict[str, dict[str, str]]
) -> None:
    """Point each cell at the default cell that shares its other levels.

    `against` gives, by axis and level, another level to compare with.
    """
    default = dict(default)
    for axis in manifest.axes:
        if axis.name in default and default[axis.name] not in axis.levels:
            default[axis.name] = axis.levels[0]  # The axis was narrowed.
    index = {tuple(c.at.values()): i for i, c in enumerate(manifest.cells) if c.runs}
    for cell in manifest.cells:
        if cell.runs:
            levels = cell.at.items()
            own = {a: against[a][at] for a, at in levels if at in against[a]}
            cell.reference = index.get(tuple((cell.at | (own or default)).values()))


def level_numbers(levels: Sequence[str]) -> list[float]:
    """The levels as numbers, if there are several and all are."""
    numbers = [n for n in map(as_number, levels) if isinstance(n, float)]
    return numbers if len(set(numbers)) == len(levels) > 1 else []


def on_log_scale(numbers: Sequence[float]) -> bool:
    """Whether these levels are spaced more evenly by ratio than by difference."""
    ordered = sorted(numbers)
    return (
        ordered[0] > 0
        and _unevenness([*map(math.log, ordered)]) < _unevenness(ordered) / 2
    )


def _unevenness(ordered: Sequence[float]) -> float:
    steps = [b - a for a, b in pairwise(ordered)]
    return max(steps) / min(steps)


def _same(first: str, second: str) -> bool:
    try:
        return float(first) == float(second)
    except ValueError:
        return first.lower() == second.lower()
