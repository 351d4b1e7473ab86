"""A run folder: its files, and the record of its result."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from fgvc_lightning.errors import UserError, require
from fgvc_lightning.files import read_csv, read_yaml, write_text
from fgvc_lightning.records import RunConfig

FORMAT = 1
# Rises when a preset changes. A run or sweep keeps the edition that it began with.
PRESET_EDITION = 2
PREDICTION_COLUMNS = ("path", "label", "predicted", "confidence")
CONTENT = "content_hash"  # The column of scores.csv that says which file a photo was.
PAGE, FIGURES = "report.html", "figures"  # In a sweep's folder too.


def require_known_format(found: object, source: Path) -> None:
    """Refuse a stored file that a later release wrote."""
    require(
        found == FORMAT,
        f"{source} has format {found!r}, and this release reads format {FORMAT}; "
        "upgrade fgvc-lightning",
    )


def score(result: dict[str, Any], split: str) -> float | None:
    """A run's declared score on "val" or "test", as a fraction."""
    return result["metrics"].get(f"{split}/{result['metric']}")


def overlap(data: dict[str, Any], split: str = "test") -> str:
    """From a result's `data`, a sentence on photos that training has also seen."""
    like = "copies or near-copies of photos that training used"
    if count := data.get(f"{split}_left_out"):
        return f"Left out of the score because they are {like}: {count:,}."
    if count := data.get(f"{split}_copies_kept"):
        return f"The official split is scored whole, including {like}: {count:,}."
    return ""


def as_number(level: str) -> float | str:
    """A sweep's level as a number if it is one, so that plots can order it."""
    with suppress(ValueError, TypeError):
        if math.isfinite(float(level)):
            return float(level)
    return level


@dataclass(frozen=True)
class RunFolder:
    """Where one training run keeps its files.

    `result.json` appears when training ends, and gains `test/` metrics only once
    `predictions.csv` is written, so it alone says how far a run has come.
    """

    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def checkpoint(self) -> Path:
        return self.path / "last.ckpt"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def history(self) -> Path:
        """One row an epoch: `epoch`, each `train/` loss term, each `val/` metric."""
        return self.path / "history.csv"

    @property
    def predictions(self) -> Path:
        """One row a test photo, with `PREDICTION_COLUMNS`."""
        return self.path / "predictions.csv"

    @property
    def scores(self) -> Path:
        """One row a test photo: `path`, `CONTENT`, and the scores for tables."""
        return self.path / "scores.csv"

    @property
    def per_class(self) -> Path:
        return self.path / "per-class.csv"

    @property
    def confusion(self) -> Path:
        """One row a filled cell of the confusion matrix."""
        return self.path / "confusion.csv"

    @property
    def split(self) -> Path:
        return self.path / "split.csv"

    @property
    def groups(self) -> Path:
        return self.path / "groups.csv"

    def read_result(self) -> dict[str, Any] | None:
        """Return the record, or None if training has not ended."""
        if not self.result.exists():
            return None
        try:
            result = json.loads(self.result.read_bytes())
            found = result["format"]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.result} is not a run's result: {error}") from error
        require_known_format(found, self.result)
        return result

    def read_config(self) -> RunConfig | None:
        """The settings of a run that has begun to train here."""
        if not (
            self.config.is_file() and (self.checkpoint.exists() or self.result.exists())
        ):
            return None
        config = read_yaml(self.config)
        if not {"format", "preset", "model", "data"} <= config.keys():
            return None
        return cast(RunConfig, {"preset_edition": 1, **config})

    def write_result(self, result: dict[str, Any]) -> None:
        write_text(self.result, json.dumps({"format": FORMAT, **result}, indent=2))

    def is_tested(self) -> bool:
        result = self.read_result()
        return result is not None and "test/top1" in result["metrics"]

    def read_history(self) -> list[dict[str, float]]:
        rows = read_csv(self.history) if self.history.exists() else []
        return [{key: float(text) for key, text in row.items() if text} for row in rows]

    def read_predictions(self) -> list[dict[str, str]]:
        return read_csv(self.predictions)
