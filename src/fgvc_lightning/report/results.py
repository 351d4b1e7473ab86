"""A sweep's results as data. Accuracies are in percent."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fgvc_lightning.ablation.manifest import AxisEntry, Manifest
from fgvc_lightning.report import stats
from fgvc_lightning.report.metrics import Metric
from fgvc_lightning.runs import RunFolder


@dataclass(frozen=True)
class TestedRun:
    """A finished run: its record, and the credit that it earned on each test photo."""

    folder: RunFolder
    result: dict[str, Any]
    metric: Metric
    credit: np.ndarray

    @property
    def seed(self) -> int:
        # An exported or imported checkpoint has no config.
        return self.result["config"].get("seed_everything", 0)

    @property
    def score(self) -> float:
        return float(self.credit.mean())

    @property
    def test_set(self) -> tuple[str, str, int]:
        """Runs can be paired only if this is equal."""
        return (
            self.result["data"]["test_fingerprint"],
            self.metric.name,
            len(self.credit),
        )


@dataclass
class Cell:
    """One cell of a grid, or one trial of a search."""

    at: dict[str, str]  # axis name -> level
    name: str  # Such as "γ₂ = 0.2, γ₁ = 0.1".
    # done, pending, failed, skipped or absent; in a search also tried or pruned.
    status: str
    reason: str  # Why it was skipped, or the causes of its failures.
    runs: list[TestedRun]
    folders: list[RunFolder]  # One for each seed, finished or not.
    validation: float | None
    paper: float | None
    interval: stats.Interval | None = None  # Student's, over its own seeds.
    # The same without the luck that a seed's cells share. Tables show this one.
    paired: stats.Interval | None = None
    is_default: bool = False
    comparison: stats.Comparison | None = None  # This cell minus its default.
    disagreement: float | None = None  # The share of photos that the two score unlike.
    against: str = ""  # What it is compared with, if that is not a default cell.
    tuned: str = ""  # The value that it chose under `tune`.
    parameters: int | None = None
    gmac: float | None = None

    @property
    def seeds(self) -> frozenset[int]:
        return frozenset(run.seed for run in self.runs)

    def credit(self, seeds: frozenset[int]) -> np.ndarray:
        """`(seeds, photos)`, in the order of the seeds."""
        by_seed = {run.seed: run.credit for run in self.runs}
        return np.stack([by_seed[seed] for seed in sorted(seeds)])


@dataclass(frozen=True)
class Effect:
    """One question that the whole grid answers together: a row of effects.csv."""

    name: str  # An axis's name, "axis: level", or "paper".
    change: str  # In words, such as "γ₁ from 0.05 to 0.2".
    comparison: stats.Comparison
    verdict: str
    # For a trend: its axis, and each cell's level and score without the other axes'
    # effects.
    axis: AxisEntry | None = None
    points: tuple[tuple[str, float], ...] = ()
    is_paper: bool = False
    # The cells that surely differ from their reference against the published direction.
    opposed: tuple[str, ...] = ()


@dataclass
class Summary:
    """A sweep's table. `cells` run through the last axis first."""

    folder: Path
    manifest: Manifest  # name, title, source, command, preset, seeds, search, spec
    cells: list[Cell]
    scoring: Metric
    step: float = stats.POINTS  # About what one photo can gain or lose.
    effects: list[Effect] = field(default_factory=list)
    winner: Cell | None = None  # From validation photos only.
    verdict: str = ""  # One paragraph a line.
    notes: list[str] = field(default_factory=list)

    @property
    def axes(self) -> list[AxisEntry]:
        return self.manifest.axes

    @property
    def risk(self) -> float:
        """Stopping when the noise looks low favours luck, so it gets half the risk."""
        return stats.ALPHA / 2 if self.manifest.margin else stats.ALPHA

    @property
    def runs(self) -> list[TestedRun]:
        return [run for cell in self.cells for run in cell.runs]

    @property
    def comparisons(self) -> list[stats.Comparison]:
        return [cell.comparison for cell in self.cells if cell.comparison]

    @property
    def metric(self) -> str:
        """The score's name, for a heading."""
        labels = dict.fromkeys(run.metric.label for run in self.runs)
        return " or ".join(labels) or self.scoring.label
