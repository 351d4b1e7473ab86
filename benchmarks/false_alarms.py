"""Simulates sweeps whose truth is known, to check the statistics' stated rates.

python -m benchmarks.false_alarms
"""

import argparse
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri
from tabulate import tabulate

from fgvc_lightning.report import stats

ACCURACY = 0.7
# name: (each cell's noise from the seed, the default first; how far cells favour
# different photos). Both are in units of the spread of the photos' difficulty.
SCENARIOS = {
    "two cells": ([0.2, 0.2], 0.0),
    "15 cells, alike": ([0.05] * 15, 0.2),
    "15 cells, photo noise only": ([0.0] * 15, 0.4),
    "15 cells, one unstable": ([0.0] * 14 + [0.4], 0.4),
    "15 cells, four unstable": ([0.0] * 11 + [0.4] * 4, 0.0),
    "15 cells, unstable default": ([0.4] + [0.0] * 14, 0.0),
    "15 cells, all unequal": ([0.0, *(0.4 * 0.7 ** np.arange(14))], 0.2),
}


class Rates(NamedTuple):
    alarms: float  # Sweeps in which any margin missed the true difference.
    detected: float  # Sweeps in which the last cell was found to differ.


def draw(
    rng: np.random.Generator,
    difficulty: np.ndarray,
    noise: np.ndarray,
    taste: float,
    seeds: int,
    accuracy: np.ndarray,
) -> np.ndarray:
    """Credit (cells, seeds, photos) whose expected mean in each cell is `accuracy`."""
    cells, photos = len(noise), len(difficulty)
    noise = noise[:, None, None]
    hardness = (
        difficulty
        + noise * rng.normal(size=(cells, seeds, 1))
        + taste * rng.normal(size=(cells, 1, photos))
        + 0.3 * rng.normal(size=(cells, seeds, photos))
    )
    spread = np.sqrt(1 + noise**2 + taste**2 + 0.3**2)
    return 100.0 * (hardness < spread * ndtri(accuracy)[:, None, None])


def simulate(
    scenario: str, seeds: int, photos: int, repeats: int, gain: float = 0
) -> Rates:
    """Draw new seeds and photos each time. The last cell is `gain` points better."""
    rng = np.random.default_rng(0)
    noise, taste = SCENARIOS[scenario]
    truth = np.array([0.0] * (len(noise) - 1) + [gain])
    alarms = detected = 0
    for _ in range(repeats):
        difficulty = rng.normal(size=photos)
        accuracy = ACCURACY + truth / 100
        credit = draw(rng, difficulty, np.array(noise), taste, seeds, accuracy)
        found = stats.compare(list(credit[1:] - credit[0]))
        pairs = zip(found, truth[1:], strict=True)
        alarms += any(abs(f.difference - true) > f.margin for f, true in pairs)
        detected += found[-1].differs
    return Rates(alarms / repeats, detected / repeats)


def coverage(seeds: int, photos: int, repeats: int, noise: float = 0.05) -> float:
    """How often a cell's interval holds its mean over all seeds, on fixed photos."""
    rng = np.random.default_rng(0)
    difficulty = rng.normal(size=photos)
    threshold = np.sqrt(1 + noise**2 + 0.3**2) * ndtri(ACCURACY)
    truth = 100 * ndtr((threshold - difficulty) / np.hypot(noise, 0.3)).mean()
    hits = 0
    for _ in range(repeats):
        credit = draw(
            rng, difficulty, np.array([noise]), 0, seeds, np.array([ACCURACY])
        )
        found = stats.interval(credit[0])
        hits += abs(found.mean - truth) <= found.margin
    return hits / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2000)
    parser.add_argument("--photos", type=int, default=500)
    arguments = parser.parse_args()
    size, counts = (arguments.photos, arguments.repeats), (2, 3, 5)
    rows = [["interval covers", *(coverage(seeds, *size) for seeds in counts)]]
    for name in SCENARIOS:
        rates = (simulate(name, seeds, *size).alarms for seeds in counts)
        rows.append([f"false alarm: {name}", *rates])
    for gain in (10, 20):
        rates = (simulate("15 cells, alike", s, *size, gain).detected for s in counts)
        rows.append([f"found: {gain} points, among 15 alike", *rates])
    header = ["", *(f"{seeds} seeds" for seeds in counts)]
    print(tabulate(rows, header, tablefmt="github", floatfmt=".1%"))


if __name__ == "__main__":
    main()
