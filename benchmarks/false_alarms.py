"""Checks the statistics' stated rates on tables whose truth is known.

python -m benchmarks.false_alarms                # simulated runs
python -m benchmarks.false_alarms --sweep DIR    # real runs: one cell's many seeds
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri
from tabulate import tabulate

from fgvc_lightning.ablation import spec
from fgvc_lightning.ablation.manifest import AxisEntry, CellEntry, Manifest
from fgvc_lightning.report import power, stats
from fgvc_lightning.report.metrics import Metric
from fgvc_lightning.report.results import Cell, Summary, TestedRun
from fgvc_lightning.report.summary import analyse, load_summary

ACCURACY = 0.7


class Scenario(NamedTuple):
    """Noise is in units of the spread of the photos' difficulty."""

    noise: list[float]  # Each cell's from the seed, the default first.
    taste: float  # How far cells favour different photos.
    twins: int = 1  # This many cells in a row share their luck.


SCENARIOS = {
    "two cells": Scenario([0.2, 0.2], 0.0),
    "15 cells, alike": Scenario([0.05] * 15, 0.2),
    "15 cells, photo noise only": Scenario([0.0] * 15, 0.4),
    "15 cells, one unstable": Scenario([0.0] * 14 + [0.4], 0.4),
    "15 cells, four unstable": Scenario([0.0] * 11 + [0.4] * 4, 0.0),
    "15 cells, unstable default": Scenario([0.4] + [0.0] * 14, 0.0),
    "15 cells, default three times as noisy": Scenario([0.3] + [0.1] * 14, 0.0),
    "15 cells, all unequal": Scenario([0.0, *(0.4 * 0.7 ** np.arange(14))], 0.2),
    "15 cells, rows share their luck": Scenario([0.2] * 15, 0.0, twins=4),
}
PUBLISHED = list(spec.load(spec.find("gamma")).published().values())


class Rates(NamedTuple):
    alarms: float  # Tables in which a cell's or a trend's margin missed the truth.
    slope_misses: float  # Tables in which the `paper` slope's margin did.
    detected: float  # Tables in which the last cell was found to differ.


def judge(credit: np.ndarray, margin: float = 0) -> Summary:
    """Treat `(cells, seeds, photos)` as a grid of four columns, as a sweep would."""
    places = [{"row": str(i // 4), "column": str(i % 4)} for i in range(len(credit))]
    texts = dict.fromkeys(
        ("name", "title", "source", "paper_setting", "command", "preset", "study"), ""
    )
    manifest = Manifest(
        **texts,
        search=False,
        margin=margin,
        spec={},
        seeds=list(range(credit.shape[1])),
        axes=[
            AxisEntry(name=a, label=a, levels=sorted({at[a] for at in places}))
            for a in places[0]
        ],
        cells=[CellEntry(at=at, reference=0) for at in places],
    )
    cells, metric = [], Metric("top1")
    for at, rows, paper in zip(places, credit, PUBLISHED, strict=False):
        runs = [
            TestedRun(
                None,
                {"config": {"seed_everything": seed}, "data": {"test_fingerprint": ""}},
                metric,
                row,
            )
            for seed, row in enumerate(rows)
        ]
        cells.append(Cell(at, str(at), "done", "", runs, [], None, paper))
    return analyse(Summary(Path(), manifest, cells, metric))


def rates(table: Callable[[], Summary], repeats: int) -> Rates:
    """`alarms` and `slope_misses` mean something only if the cells do not differ."""
    found = []
    for _ in range(repeats):
        summary = table()
        trends = [e.comparison for e in summary.effects if not e.is_paper]
        found.append(
            (
                any(each.differs for each in summary.comparisons + trends),
                summary.effects[-1].comparison.differs,
                summary.comparisons[-1].differs,
            )
        )
    return Rates(*np.mean(found, 0))


def draw(
    rng: np.random.Generator,
    difficulty: np.ndarray,
    scenario: Scenario,
    seeds: int,
    gain: float = 0,
) -> np.ndarray:
    """Credit (cells, seeds, photos). The last cell is `gain` points better."""
    noise, taste = np.array(scenario.noise)[:, None, None], scenario.taste
    cells, photos = len(noise), len(difficulty)
    twin = np.arange(cells) // scenario.twins
    hardness = (
        difficulty
        + noise * rng.normal(size=(cells, seeds, 1))[twin]
        + taste * rng.normal(size=(cells, 1, photos))
        + 0.3 * rng.normal(size=(cells, seeds, photos))[twin]
    )
    accuracy = np.full((cells, 1, 1), ACCURACY)
    accuracy[-1] += gain / 100
    return 100.0 * (
        hardness < np.sqrt(1 + noise**2 + taste**2 + 0.3**2) * ndtri(accuracy)
    )


def simulate(
    scenario: str,
    seeds: int,
    photos: int,
    repeats: int,
    gain: float = 0,
    margin: float = 0,
) -> Rates:
    """Draw new seeds and photos each time. A `margin` adds seeds, as --margin does."""
    rng = np.random.default_rng(0)

    def table() -> Summary:
        most = power.MAX_SEEDS if margin else seeds
        credit = draw(rng, rng.normal(size=photos), SCENARIOS[scenario], most, gain)
        summary = judge(credit[:, :seeds], margin)
        while margin and (more := power.next_seeds(summary, margin)[0]):
            summary = judge(credit[:, :more], margin)
        return summary

    return rates(table, repeats)


def coverage(seeds: int, photos: int, repeats: int, noise: float = 0.05) -> float:
    """How often a cell's interval holds its mean over all seeds, on fixed photos."""
    rng = np.random.default_rng(0)
    difficulty = rng.normal(size=photos)
    threshold = np.sqrt(1 + noise**2 + 0.3**2) * ndtri(ACCURACY)
    truth = 100 * ndtr((threshold - difficulty) / np.hypot(noise, 0.3)).mean()
    hits = 0
    for _ in range(repeats):
        found = stats.interval(draw(rng, difficulty, Scenario([noise], 0), seeds)[0])
        hits += abs(found.mean - truth) <= found.margin
    return hits / repeats


def resample(runs: np.ndarray, seeds: int, repeats: int, gain: float = 0) -> Rates:
    """Deal one setting's real runs into 15 cells, and mend errors in the last."""
    rng = np.random.default_rng(0)

    def table() -> Summary:
        credit = rng.permutation(runs)[: 15 * seeds].reshape(15, seeds, -1)
        credit[-1][:, rng.random(runs.shape[1]) < gain / (100 - runs.mean())] = 100
        return judge(credit)

    return rates(table, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2000)
    parser.add_argument("--photos", type=int, default=500)
    parser.add_argument("--sweep", type=Path, help="OUT/NAME, with 45 seeds or more")
    arguments = parser.parse_args()
    size, counts = (arguments.photos, arguments.repeats), (2, 3, 5)
    if arguments.sweep:
        cell = load_summary(arguments.sweep).cells[0]
        for gain in (0, 2, 4, 6, 8):
            print(f"gain {gain}:", resample(cell.credit(cell.seeds), 3, size[1], gain))
        return
    rows = [["interval covers", *(coverage(seeds, *size) for seeds in counts)]]
    slopes = []
    for name in SCENARIOS:
        found = [simulate(name, seeds, *size) for seeds in counts]
        rows.append([f"false alarm: {name}", *(each.alarms for each in found)])
        slopes.append([each.slope_misses for each in found])
    rows.append(["the paper slope misses, at worst", *np.max(slopes, 0)])
    for name, margin in (("two cells", 8), ("15 cells, unstable default", 20)):
        found = simulate(name, 3, *size, margin=margin)
        rows.append([f"false alarm with --margin {margin}: {name}", None, found.alarms])
    for gain in (7, 9):
        found = [simulate("15 cells, alike", s, *size, gain) for s in counts]
        rows.append([f"found: {gain} points", *(each.detected for each in found)])
    header = ["", *(f"{seeds} seeds" for seeds in counts)]
    print(tabulate(rows, header, tablefmt="github", floatfmt=".1%"))


if __name__ == "__main__":
    main()
