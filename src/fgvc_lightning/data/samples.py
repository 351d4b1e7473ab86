"""The values that the data layer passes around."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPLIT_WORD = re.compile(rf"({'|'.join(SPLIT_NAMES)})(?:set|data|images?|imgs?)?s?")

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


@dataclass
class Batch:
    """What the loaders yield. It unpacks as `images, labels = batch`."""

    images: "Tensor"  # (B, 3, H, W) uint8, channels last in memory, not normalised.
    labels: "Tensor"  # (B,) int64.
    indices: "Tensor"  # (B,) int64 positions in the split's samples.

    def __getitem__(self, key: Any) -> Any:
        return (self.images, self.labels)[key]

    def pin_memory(self) -> "Batch":
        return Batch(*(part.pin_memory() for part in vars(self).values()))


@dataclass
class Index:
    """A dataset as its reader found it. Photos without a split are in "train"."""

    kind: str
    root: Path
    class_names: list[str]
    layout: str = field(default="", compare=False)  # How it was understood, in words.
    splits: dict[str, list[Sample]] = field(
        default_factory=lambda: {split: [] for split in SPLITS}
    )
    crop_bottom: int = 0
    superclasses: dict[str, str] = field(default_factory=dict)  # By class.
    warnings: list[str] = field(default_factory=list)

    # The folder that was searched for photos, to which no result may be added.
    searched: Path | None = None

    def warn(self, what: str, names: Sequence[str]) -> None:
        """Record a warning about `names`, if there are any."""
        if names:
            self.warnings.append(f"{what} ({len(names)}): {preview_list(names)}")


def split_named(name: str) -> str | None:
    """The split that a name such as `seg_train`, `TestSet` or `val2017` stands for."""
    words = (_SPLIT_WORD.fullmatch(word.lower()) for word in _WORD.findall(name))
    splits = {SPLIT_NAMES[word[1]] for word in words if word}
    if splits == {"train", "val"}:
        return "train"
    return splits.pop() if len(splits) == 1 else None


def spelling(name: str) -> str:
    """A class name without its case and spacing."""
    return "".join(
        unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()
    )


def class_key(name: str) -> str:
    """Undo what cannot be seen: accents stored apart (macOS), and no-break spaces."""
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")


def preview_list(names: Iterable[object], limit: int = 5) -> str:
    """List the first few of `names` for a message."""
    every = [str(name) for name in names]
    more = f" and {len(every) - limit} more" if len(every) > limit else ""
    return ", ".join(every[:limit]) + more
