"""report.html: one file that needs no network, for a run or a sweep."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from fgvc_lightning import __version__, ownership
from fgvc_lightning.data.samples import preview_list
from fgvc_lightning.errors import UserError
from fgvc_lightning.files import write_text
from fgvc_lightning.report import figures, layout, sweep_figures, tables
from fgvc_lightning.report.classes import ENOUGH
from fgvc_lightning.report.details import Details
from fgvc_lightning.report.results import Summary
from fgvc_lightning.runs import FIGURES, PAGE, RunFolder


@dataclass(frozen=True)
class Picture:
    """A plot that has been saved."""

    name: str
    caption: str
    png: bytes


def write_run_page(run: RunFolder) -> None:
    result = run.read_result()
    if result is None:
        raise UserError(f"{run.path} has not finished training, so it has no report")
    details = Details(run, result)
    if details.tested:
        details.classes.write(run)
    ownership.claim(ownership.REPORT, [run.path / PAGE])
    with figures.style():
        curves = _save(figures.history_plots(run.read_history()), run.path)
    model = details.protocol.get("model", "A run")
    demo = details.config.get("preset") == "demo"
    title = f"{model}: {run.path.resolve().name}" + " (demo)" * demo
    _write(run.path, "run", curves, title=title, demo=demo, run=details, curves=curves)


def write_sweep_page(summary: Summary) -> list[Picture]:
    """Returns the plots of the result."""
    folder = summary.folder
    tested = [cell for cell in summary.cells if cell.runs]
    # The winner is chosen on validation photos, so showing it picks nothing on test.
    preferred = [summary.winner, *(c for c in tested if c.is_default), *tested]
    cell = next((cell for cell in preferred if cell and cell.runs), None)
    ownership.claim(ownership.REPORT, [folder / PAGE])
    with figures.style("".join({c for each in summary.cells for c in each.name})):
        plots = _save(sweep_figures.sweep_plots(summary), folder)
        curves = _save(sweep_figures.learning_plots(summary), folder)
        history = cell.runs[0].folder.read_history() if cell else []
        terms = _save(figures.history_plots(history, ["gradient-shares"]), folder)
    _write(
        folder,
        "sweep",
        plots + curves + terms,
        title=tables.title(summary),
        summary=summary,
        table=layout.ours(summary),
        published=layout.published(summary),
        plots=plots,
        curves=curves,
        terms=terms,
        cell=cell,
        run=cell and Details(cell.runs[0].folder, cell.runs[0].result),
        spec=yaml.safe_dump(summary.manifest.spec, sort_keys=False, allow_unicode=True),
    )
    return plots


def _save(plots: Iterable[figures.Plot], folder: Path) -> list[Picture]:
    return [Picture(p.name, p.caption, p.save(folder / FIGURES)) for p in plots]


def _write(folder: Path, kind: str, pictures: list[Picture], **content: Any) -> None:
    environment = Environment(
        loader=PackageLoader("fgvc_lightning.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["preview"] = preview_list
    environment.globals["enough"] = ENOUGH
    page = environment.get_template(f"{kind}.html.j2").render(
        version=__version__, **content
    )
    # A file's name need not be valid Unicode.
    write_text(folder / PAGE, page.encode(errors="replace").decode(), ownership.REPORT)
    _remove_old_plots(folder / FIGURES, [picture.name for picture in pictures])


def _remove_old_plots(folder: Path, names: list[str]) -> None:
    """Those of an earlier page would show other results. Users' own files stay."""
    for path in [*folder.glob("*.png"), *folder.glob("*.pdf")]:
        if path.stem not in names and ownership.owns(ownership.REPORT, path):
            path.unlink()
