"""The per-photo scores that a table can be made of."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fgvc_lightning.errors import UserError, require
from fgvc_lightning.files import read_csv
from fgvc_lightning.report import stats
from fgvc_lightning.runs import CONTENT, RunFolder

_LABELS = {
    "top1": "top-1",
    "top3": "top-3",
    "top5": "top-5",
    "balanced": "accuracy per class",
    "log_loss": "calibrated log-loss",
    "brier": "Brier score",
}


@dataclass(frozen=True)
class Metric:
    """One of the scores above, or any other column of a run's scores.csv."""

    name: str

    @classmethod
    def typed(cls, text: str) -> "Metric":
        """Read a user's spelling, such as `top-1` or `log-loss`."""
        known = {name.replace("_", ""): name for name in _LABELS} | {"nll": "log_loss"}
        return cls(known.get(text.lower().replace("-", "").replace("_", ""), text))

    @property
    def label(self) -> str:
        if self.name.startswith("head/"):
            return f"top-1 of the head {self.name.removeprefix('head/')}"
        return _LABELS.get(self.name, self.name)

    @property
    def is_built_in(self) -> bool:
        return self.name in _LABELS or self.name.startswith("head/")

    @property
    def is_loss(self) -> bool:
        return self.name in ("log_loss", "brier")

    @property
    def in_percent(self) -> bool:
        return self.is_built_in and not self.is_loss

    @property
    def is_published(self) -> bool:
        """Whether published accuracies can be set beside it."""
        return self.name in ("top1", "balanced")

    @property
    def unit(self) -> str:
        return " points" if self.in_percent else ""

    def number(self, value: float, sign: str = "") -> str:
        if not self.is_built_in:
            return f"{value:{sign}.4g}"
        digits = 2 if self.in_percent else 4
        return f"{round(value, digits) + 0.0:{sign}.{digits}f}"

    def step(self, credit: np.ndarray) -> float:
        """About what one photo can gain or lose."""
        if self.in_percent:
            return stats.POINTS
        return float(credit.std() if self.is_loss else np.ptp(credit)) or 1e-9

    def credit(self, folder: RunFolder, result: dict[str, Any]) -> np.ndarray:
        """Each test photo's score, in the order of their paths."""
        source = folder.predictions if self.is_published else folder.scores
        require(
            self.is_published or source.exists(),
            f"--metric {self.name} needs {source}, which release 0.1.0 did not write. "
            "Test that run's checkpoint again, or delete its folder to train it again",
        )
        try:
            rows = sorted(read_csv(source), key=lambda row: row["path"])
            credit = self._from_rows(rows, source)
        except UserError:
            raise
        except (OSError, ValueError, KeyError, IndexError) as error:
            raise UserError(
                f"cannot read {self.name} from {source}: {error}"
            ) from error
        stated = (
            result["metrics"].get(f"test/{self.name}") if self.is_published else None
        )
        require(
            len(rows) == result["data"].get("counts", {}).get("test", len(rows))
            and np.isfinite(credit).all()
            and (stated is None or abs(credit.mean() - 100 * stated) < 1e-3),
            f"{source} does not give the score in {folder.result.name}",
        )
        return credit

    def _from_rows(self, rows: list[dict[str, str]], source: Path) -> np.ndarray:
        if self.is_published:
            labels, predicted = (
                [r[key] for r in rows] for key in ("label", "predicted")
            )
            return stats.photo_credit(
                labels, predicted, balanced=self.name == "balanced"
            )
        if self.name in ("top3", "top5"):
            return np.array(
                [100.0 * (int(row["rank"]) <= int(self.name[3])) for row in rows]
            )
        columns = [key for key in rows[0] if key not in ("path", CONTENT, *_LABELS)]
        require(
            self.name in rows[0].keys() - {"path", CONTENT},
            f"--metric {self.name} is no column of {source}; choose from "
            f"{', '.join([*_LABELS, *columns])}",
        )
        values = np.array([float(row[self.name]) for row in rows])
        return 100 * values if self.in_percent else values
