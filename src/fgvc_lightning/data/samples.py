"""The values that the data layer passes around."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

Box = tuple[float, float, float, float]


class Sample(NamedTuple):
    """One labelled photo."""

    file: str  # Text, because a Path costs more than the rest of indexing.
    name: str  # Relative to the dataset's root.
    label: int
    box: Box | None = None  # x, y, width, height in pixels of the original.
    group: str = ""  # Photos of one group stay on one side of a split.

    @property
    def path(self) -> Path:
        return Path(self.file)


class Batch(NamedTuple):
    """What the loaders yield."""

    images: "Tensor"  # (B, 3, H, W) uint8, channels last in memory, not normalised.
    labels: "Tensor"  # (B,) int64.
    indices: "Tensor"  # (B,) int64 positions in the split's samples.


@dataclass
class Index:
    """A dataset as its reader found it. Photos without a split are in "train"."""

    kind: str
    root: Path
    class_names: list[str]
    splits: dict[str, list[Sample]] = field(
        default_factory=lambda: {split: [] for split in SPLITS}
    )
    crop_bottom: int = 0
    groups: dict[str, str] = field(default_factory=dict)  # Class: generic class.
    warnings: list[str] = field(default_factory=list)

    def warn(self, what: str, names: Sequence[str]) -> None:
        """Record a warning about `names`, if there are any."""
        if names:
            self.warnings.append(f"{what} ({len(names)}): {some(names)}")


def class_key(name: str) -> str:
    """Undo what cannot be seen: accents stored apart (macOS), and no-break spaces."""
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")


def some(names: Iterable[object], limit: int = 5) -> str:
    """List the first few of `names` for a message."""
    every = [str(name) for name in names]
    more = f" and {len(every) - limit} more" if len(every) > limit else ""
    return ", ".join(every[:limit]) + more
