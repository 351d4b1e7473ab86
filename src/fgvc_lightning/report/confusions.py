"""The pairs of classes that a run confuses most, with their photos."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from PIL import ImageOps

from fgvc_lightning.data.decoding import load_image
from fgvc_lightning.errors import UserError

PAIRS, PHOTOS, THUMBNAIL = 5, 3, 200

Row = Mapping[str, str]


@dataclass(frozen=True)
class Photo:
    path: str
    jpeg: bytes
    wrong: bool
    confidence: float


@dataclass(frozen=True)
class Side:
    """How often the test photos of `label` were taken for `other`."""

    label: str
    other: str
    mistakes: int
    total: int
    photos: list[Photo]


def ranked_pairs(rows: Sequence[Row]) -> list[tuple[str, ...]]:
    """Rank pairs by their mistakes in both directions. `rows` are predictions.csv."""
    counts = Counter(
        tuple(sorted((row["label"], row["predicted"])))
        for row in rows
        if row["label"] != row["predicted"]
    )
    return sorted(counts, key=lambda pair: (-counts[pair], pair))


def confused_pairs(rows: Sequence[Row], root: str | None) -> list[list[Side]]:
    ranked = ranked_pairs(rows)[:PAIRS]
    pairs = [[_side(rows, a, b, root), _side(rows, b, a, root)] for a, b in ranked]
    return [sorted(pair, key=lambda side: -side.mistakes) for pair in pairs]


def _side(rows: Sequence[Row], label: str, other: str, root: str | None) -> Side:
    """The surest mistakes, then photos that were named rightly, to compare with."""
    own = [row for row in rows if row["label"] == label]
    own.sort(key=lambda row: -float(row["confidence"]))
    wrong = [row for row in own if row["predicted"] == other]
    right = [row for row in own if row["predicted"] == label]
    shown = (wrong[: PHOTOS - bool(right)] + right)[:PHOTOS]
    photos = [
        Photo(row["path"], jpeg, row["predicted"] != label, float(row["confidence"]))
        for row in shown
        if root and (jpeg := _thumbnail(Path(root), row["path"]))
    ]
    return Side(label, other, len(wrong), len(own), photos)


def _thumbnail(root: Path, name: str) -> bytes | None:
    # A CSV dataset's names start from a folder at or above the file's own.
    for folder in root.parents if root.is_file() else [root]:
        try:
            image = load_image(folder / name, at_least=THUMBNAIL)
        except UserError:
            continue
        buffer = BytesIO()
        ImageOps.contain(image, (THUMBNAIL, THUMBNAIL)).save(buffer, "JPEG", quality=82)
        return buffer.getvalue()
    return None
