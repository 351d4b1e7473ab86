"""Each class's recall and precision, and which class is taken for which."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fgvc_lightning.files import write_csv
from fgvc_lightning.ownership import REPORT
from fgvc_lightning.report.confusions import Row, ranked_pairs
from fgvc_lightning.report.stats import exact_interval
from fgvc_lightning.runs import RunFolder

# Under this many photos, every outcome's interval spans over a third of the scale.
ENOUGH = 10
MATRIX_CLASSES = 30  # As many columns as fit a page.
_COLUMNS = (
    *("class", "training_photos", "test_photos", "predicted", "right"),
    *("recall", "recall_low", "recall_high"),
    *("precision", "precision_low", "precision_high", "note"),
)


class Share(NamedTuple):
    right: int
    photos: int

    @property
    def too_few(self) -> bool:
        return self.photos < ENOUGH

    @property
    def numbers(self) -> tuple[float, ...]:
        """The share and the ends of its interval, if there are any photos."""
        return (self.right / self.photos, *exact_interval(*self)) if self.photos else ()


class ClassScore(NamedTuple):
    name: str
    trained_on: int | None
    recall: Share
    precision: Share

    @property
    def note(self) -> str:
        few = [key for key in ("recall", "precision") if getattr(self, key).too_few]
        return ["", f"too few to judge {''.join(few)}", "too few to judge"][len(few)]


class Classes:
    """A test by class. Only the matrix's filled cells are kept, one a photo at most.

    Args:
        names: The model's classes, with or without test photos.
        rows: predictions.csv.
        trained_on: The number of training photos by class, or nothing if unknown.
    """

    def __init__(
        self, names: Sequence[str], rows: Sequence[Row], trained_on: Mapping[str, int]
    ) -> None:
        self.cells = Counter((row["label"], row["predicted"]) for row in rows)
        self.pairs = ranked_pairs(rows)
        photos, named = (Counter(r[k] for r in rows) for k in ("label", "predicted"))
        self.scores = [
            ClassScore(
                name,
                trained_on.get(name, 0) if trained_on else None,
                Share(self.cells[name, name], photos[name]),
                Share(self.cells[name, name], named[name]),
            )
            for name in dict.fromkeys([*names, *photos, *named])
        ]

    def weakest_first(self) -> list[ClassScore]:
        """By the top of recall's interval, so that one missed photo does not lead."""
        return sorted(self.scores, key=lambda score: score.recall.numbers[::-1] or (2,))

    def matrix(self) -> dict[ClassScore, list[int]]:
        """Counts by true class: of all classes, or of the most confused pairs."""
        shown = self.scores
        if len(shown) > MATRIX_CLASSES:
            by_name = {score.name: score for score in self.weakest_first()}
            names = dict.fromkeys([*(n for pair in self.pairs for n in pair), *by_name])
            shown = [by_name[name] for name in list(names)[:MATRIX_CLASSES]]
        return {a: [self.cells[a.name, b.name] for b in shown] for a in shown}

    def write(self, run: RunFolder) -> None:
        write_csv(run.per_class, _COLUMNS, self._rows(), REPORT)
        cells = ((*pair, count) for pair, count in sorted(self.cells.items()))
        write_csv(run.confusion, ("label", "predicted", "photos"), cells, REPORT)

    def _rows(self) -> Iterator[list[object]]:
        for score in self.scores:
            name, trained_on, recall, precision = score
            row = [name, trained_on, recall.photos, precision.photos, recall.right]
            for share in (recall, precision):
                row += [f"{number:.6f}" for number in share.numbers] or [""] * 3
            yield [*row, score.note]
