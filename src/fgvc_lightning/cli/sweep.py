"""`fgvc sweep`: plan, run and tabulate one sweep, or all of them."""

import argparse
import math
import shlex
import signal
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fgvc_lightning.cli.console import METRIC_HELP, command_parser, count_up_to
from fgvc_lightning.cli.startup import lasting_imports
from fgvc_lightning.errors import require

if TYPE_CHECKING:
    from fgvc_lightning.ablation.budget import Budget
    from fgvc_lightning.ablation.sweep import Sweep

# The module that trains, then what every trial would otherwise import for itself.
ENGINE = (
    "fgvc_lightning.experiment.engine",
    "torch._dynamo",
    "wandb.analytics",
    "pandas",
)
_count = count_up_to(1000)


def sweep(
    argv: Sequence[str], engine: Sequence[str] = ENGINE, *, page: bool = True
) -> int:
    """Run the command, and return 1 if any run failed. `page` writes report.html."""
    arguments = _parse(argv)

    from fgvc_lightning.ablation import launch, spec
    from fgvc_lightning.ablation.manifest import FILE_NAME
    from fgvc_lightning.config.recipes import import_from

    out = arguments.out
    require(not out.is_file(), f"--out {out} is a file")
    require(not (out / "config.yaml").exists(), f"--out {out} holds a single run")
    names = spec.papers_tables() if arguments.name == "all" else [arguments.name]
    paths = {name: spec.find(name) for name in names}
    specs = {name: spec.load(path) for name, path in paths.items()}
    if arguments.name not in ("all", *spec.packaged()):
        import_from(paths[arguments.name].parent)
    launch.preload(engine)
    # The server imports while we do. A sweep that has run before may not need it.
    if not all((out / path.stem / FILE_NAME).exists() for path in paths.values()):
        launch.start_server()

    from fgvc_lightning.ablation.budget import Budget
    from fgvc_lightning.ablation.plan import Earlier, Plan
    from fgvc_lightning.ablation.sweep import Sweep

    with lasting_imports():
        trainer: Any = import_module(engine[0])
    trainer.forget_data()
    overrides = {spec.option_name(k): v for k, v in arguments.overrides.items()}
    sweeps = []
    for name, content in specs.items():
        if arguments.seeds:
            content.seeds = list(range(arguments.seeds))
        command = _command(name, arguments)
        plan = Plan(
            content,
            out / paths[name].stem,
            overrides,
            trainer,
            command,
            arguments.threads,
            Earlier.read(out / paths[name].stem),
        )
        sweeps.append(Sweep(plan, arguments.keep))
    for each in sweeps:
        each.check()
        _prepare_table(each, arguments)
    budget = Budget(trainer, workers=arguments.workers, threads=arguments.threads)
    # A scheduler's SIGTERM stops the trials as Ctrl-C does.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _print_plan(sweeps, budget, arguments)
        if arguments.dry_run:
            return 0
        return max(_fill(each, budget, arguments, page) for each in sweeps)
    finally:
        signal.signal(signal.SIGTERM, handler)


def _prepare_table(each: "Sweep", arguments: argparse.Namespace) -> None:
    """Refuse a metric or a margin that this sweep could never give."""
    from fgvc_lightning.report import power
    from fgvc_lightning.report.metrics import Metric
    from fgvc_lightning.report.summary import summarise

    plan, metric = each.plan, Metric.typed(arguments.metric or "")
    plan.manifest.metric, plan.manifest.margin = metric.name, arguments.margin
    if not (metric.name or arguments.margin):
        return
    summary = summarise(plan.folder, plan.manifest)
    require(
        not metric.name or metric.is_built_in or summary.runs,
        f"--metric {metric.name} is unknown. It names {METRIC_HELP}",
    )
    if arguments.margin:
        power.require_reachable(summary, each.test_photos(), arguments.margin)
        plan.add_seeds(power.MIN_SEEDS)


def _print_plan(
    sweeps: list["Sweep"], budget: "Budget", arguments: argparse.Namespace
) -> None:
    from fgvc_lightning.report.power import outlook
    from fgvc_lightning.report.summary import summarise
    from fgvc_lightning.report.tables import wrap

    to_do, kept = {}, []
    for each in sweeps:
        runs = each.to_do()
        first, *notes = each.describe(runs)
        print(wrap(first), *(wrap(f"  {note}", "  ") for note in notes), sep="\n")
        if arguments.dry_run and not each.plan.manifest.search:
            print("".join(f"  {run.id}  {run.name}\n" for run in runs), end="")
            summary = summarise(each.plan.folder, each.plan.manifest)
            print(wrap(outlook(summary, each.test_photos())))
        to_do.update({(run.id, run.test): run for run in runs})
        kept += each.kept(runs)
    if to_do:
        cost = budget.describe(list(to_do.values()), kept, arguments.out)
        print(wrap(f"{len(to_do)} to train, {cost}"), flush=True)


def _fill(
    each: "Sweep", budget: "Budget", arguments: argparse.Namespace, page: bool
) -> int:
    from fgvc_lightning.ablation.study import open_store
    from fgvc_lightning.report import power
    from fgvc_lightning.report.publish import publish
    from fgvc_lightning.report.summary import summarise
    from fgvc_lightning.report.tables import terminal, wrap, write_tables

    folder, manifest, margin = each.plan.folder, each.plan.manifest, arguments.margin
    with open_store(folder, arguments.storage) as store:
        while True:
            runs = each.to_do()
            workers = budget.workers(runs)
            if runs:  # No table of other settings may stand beside this manifest.
                manifest.write(folder)
                write_tables(summarise(folder, manifest))
            each.run(store, workers)
            summary = summarise(folder, manifest)
            seeds, reason = power.next_seeds(summary, margin) if margin else (None, "")
            if seeds is None:
                break
            print(wrap(reason), flush=True)
            each.plan.add_seeds(seeds)
    if reason:
        manifest.notes.append(reason)
        summary.notes.append(reason)
        manifest.write(folder)
    print(f"\n{terminal(summary)}\n", flush=True)
    write_tables(summary)
    print(f"Tables: {folder}/{{table.md,table.csv,table.tex,effects.csv}}", flush=True)
    if page:
        run = each.plan.runs[0] if each.plan.runs else each.plan.base_run()
        print(f"Report: {publish(folder, run.config['tracking'])}")
    failed = any(cell.status == "failed" for cell in summary.cells)
    blunt = margin and power.median_margin(summary) > margin
    return int(bool(failed or blunt or not summary.runs))


def _command(name: str, arguments: argparse.Namespace) -> str:
    """The options that decide the table. The storage URL may hold a password."""
    options = {
        key: vars(arguments)[key] for key in ("out", "seeds", "margin", "metric")
    }
    options |= arguments.overrides
    if arguments.threads > 1:
        options["threads"] = arguments.threads
    words = ["fgvc", "sweep", name]
    for key, value in options.items():
        if value is not None:
            words += [f"--{key}", str(value)]
    return shlex.join(words)


def _positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a number above 0, got {text}")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = command_parser(
        "sweep",
        "Fill an ablation table, or search. Run it again to resume.",
        "Any option of `fgvc fit` may follow, such as --preset demo, "
        "--data.root DIR or --trainer.devices 2. Without data, the sweep is a demo.",
    )
    add = parser.add_argument
    add(
        "name",
        metavar="NAME|FILE",
        help="a packaged sweep (gamma, study, ...), all, or YAML",
    )
    add("--out", type=Path, default=Path("results"), help="default: results")
    add("--seeds", type=_count, metavar="N", help="use the seeds 0 to N-1")
    add(
        "--margin",
        type=_positive,
        metavar="X",
        help="add seeds until the median margin against the default is at most X",
    )
    add("--metric", help=METRIC_HELP)
    add(
        "--workers",
        type=_count,
        metavar="N",
        help="runs at a time; by default one for each GPU, or else for each core",
    )
    add(
        "--threads", type=_count, default=1, metavar="N", help="CPU threads of each run"
    )
    add("--storage", metavar="URL", help="Optuna storage; default: a file in --out")
    add(
        "--keep",
        choices=("none", "one", "all"),
        default="one",
        help="checkpoints to keep; default: one, of the default cell or the winner",
    )
    add(
        "--dry-run",
        action="store_true",
        help="list what is left, its time and disk, and what the table will be able "
        "to see",
    )
    # Split first: argparse would take an override's value for the sweep's name.
    own, overrides = [], {}
    words = iter(argv)
    for word in words:
        option, has_value, value = word.partition("=")
        if not option.startswith("--") or option in parser._option_string_actions:
            own.append(word)
            continue
        if not has_value and (value := next(words, "--")).startswith("--"):
            parser.error(f"{option} is not an option of a sweep, or lacks its value")
        key = option.removeprefix("--")
        if key in overrides and (key == "config" or key.endswith("+")):
            # For other repeated options, the last value wins.
            parser.error(f"a sweep takes {option} once")
        overrides[key] = value
    arguments = parser.parse_args(own)
    arguments.overrides = overrides
    return arguments
