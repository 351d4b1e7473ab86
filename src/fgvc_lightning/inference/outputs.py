"""Keeps an `--out` from destroying an input, a run's files or a user's own table."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from fgvc_lightning.errors import require
from fgvc_lightning.runs import RunFolder


def require_writable(
    out: Path, suffixes: Sequence[str], inputs: Iterable[Path]
) -> None:
    """Refuse an output file that is of the wrong kind, or is one of `inputs`."""
    require(
        out.suffix.lower() in suffixes,
        f"--out {out} must end in {' or '.join(suffixes)}",
    )
    require(not out.is_dir(), f"--out {out} is a folder")
    if out.exists():
        for path in filter(Path.exists, inputs):
            require(not out.samefile(path), f"--out would overwrite the input {path}")


def require_own_table(out: Path, header: Sequence[str]) -> None:
    """Refuse a run's CSV file, and an existing one that starts with other columns."""
    run = RunFolder(out.parent)
    tables = (run.predictions.name, run.history.name, run.split.name, run.groups.name)
    require(
        out.name.lower() not in tables
        or not (run.checkpoint.exists() or run.result.exists()),
        f"{out} belongs to the run in its folder; choose another --out",
    )
    if out.exists():
        start = ",".join(header).encode()
        with out.open("rb") as table:
            require(
                table.read(len(start)) in (start, b""),
                f"{out} holds something else and would be lost; choose another --out",
            )


def require_outside_report(out: Path) -> None:
    """Refuse a report's `figures` folder, which `fgvc report` rewrites."""
    for folder in (out.resolve(), *out.resolve().parents):
        require(
            folder.name != "figures" or not (folder.parent / "report.html").exists(),
            f"{folder} belongs to the report beside it; choose another --out",
        )


def require_apart(out: Path, folders: Iterable[Path]) -> None:
    """Refuse to put pictures where they would be taken for photos, or replace some."""
    for folder in folders:
        require(
            not (folder.is_dir() and out.resolve().is_relative_to(folder.resolve())),
            f"{out} lies inside {folder}, among the photos; choose another --out",
        )
