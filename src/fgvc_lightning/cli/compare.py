"""`fgvc compare`: whether two runs, or two sets of seeds, really differ."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from fgvc_lightning.cli.console import METRIC_HELP
from fgvc_lightning.errors import require
from fgvc_lightning.runs import RunFolder


def compare(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="fgvc compare",
        usage="%(prog)s RUN RUN\n       %(prog)s RUN [RUN ...] --against RUN [RUN ...]",
        description="Say whether tested runs really differ, on the photos they share.",
    )
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="run folders")
    parser.add_argument(
        "--against",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="another setting's runs, with the same seeds",
    )
    parser.add_argument("--metric", default="", help=METRIC_HELP)
    arguments = parser.parse_args(argv)
    if arguments.against is None and len(arguments.runs) != 2:
        parser.error("give two runs, or the other setting's seeds after --against")
    sides = (arguments.runs[:1], arguments.runs[1:])
    if arguments.against:
        sides = (arguments.runs, arguments.against)
    print(_judge(arguments.metric, *sides))
    return 0


def _judge(name: str, *sides: Sequence[Path]) -> str:
    import numpy as np

    from fgvc_lightning.report import stats
    from fgvc_lightning.report.pairing import on_shared_photos
    from fgvc_lightning.report.summary import load_run

    name = name or load_run(RunFolder(sides[0][0])).metric.name
    runs, note = on_shared_photos(
        [load_run(RunFolder(path), name) for side in sides for path in side]
    )
    first, second = (
        sorted(side, key=lambda run: run.seed)
        for side in (runs[: len(sides[0])], runs[len(sides[0]) :])
    )
    seeds, others = ([run.seed for run in side] for side in (first, second))
    require(
        len(seeds) == len(others) == 1 or seeds == others == sorted({*seeds}),
        f"each side needs the same seeds, once each; got {seeds} and {others}",
    )
    a, b = (np.stack([run.credit for run in side]) for side in (first, second))
    metric = first[0].metric
    number, step = metric.number, metric.step(a)
    (found,) = stats.compare([a - b], step=step)
    lines = [note] if note else []
    for letter, paths, credit in zip("AB", sides, (a, b), strict=True):
        interval = stats.interval(credit, step)
        spread = f" ± {number(interval.margin)}" if interval.margin else ""
        lines.append(
            f"{letter}  {number(interval.mean)}{spread}  {' '.join(map(str, paths))}"
        )
    lines.append(
        f"A − B = {number(found.difference, '+')} ± "
        f"{number(found.margin)}{metric.unit} of {metric.name} (95%, paired on "
        f"{a.shape[1]} test photos)."
    )
    subject = "settings" if found.seeds > 1 else "two trained models"
    if found.beyond_margin:
        better = "A" if (found.difference > 0) != metric.is_loss else "B"
        quality = "better" if metric.is_built_in else "higher"
        lines.append(f"The {subject} differ: {better} is {quality}.")
    else:
        lines.append(
            f"No difference between the {subject} is shown; differences under "
            f"{number(found.margin)}{metric.unit} cannot be seen here."
        )
    if found.seeds == 1:
        lines.append(
            "Two single runs cannot tell a better setting from a luckier seed. For "
            "that, give several seeds: fgvc compare A0 A1 A2 --against B0 B1 B2"
        )
    return "\n".join(lines)
