"""sweep.json: what a sweep consists of. Its runs' folders hold the results."""

import json
from pathlib import Path

from pydantic import BaseModel

from fgvc_lightning.errors import UserError, require
from fgvc_lightning.files import write_text
from fgvc_lightning.ownership import SWEEP
from fgvc_lightning.runs import FORMAT, RunFolder, require_known_format

FILE_NAME = "sweep.json"


class AxisEntry(BaseModel):
    name: str
    label: str
    levels: list[str]


class CellEntry(BaseModel):
    """One cell of a grid, or one trial of a search."""

    at: dict[str, str]  # axis name -> level
    runs: dict[int, str] = {}  # seed -> run id
    paper: float | None = None
    # "skipped", "absent" (its dataset), "pruned" or "tried" (in a search), else "".
    state: str = ""
    reason: str = ""
    # The position among the cells of the one that it is compared with.
    reference: int | None = None
    tuned: str = ""  # The value that validation chose for it, under `tune`.
    # The size of its network, and its work on one photo, in a table of methods.
    parameters: int | None = None
    gmac: float | None = None


class Manifest(BaseModel):
    format: int = FORMAT
    name: str
    title: str
    source: str
    paper_setting: str
    command: str
    preset: str
    search: bool
    study: str  # Its name in the Optuna storage.
    seeds: list[int]
    axes: list[AxisEntry]
    cells: list[CellEntry] = []
    failures: dict[str, str] = {}  # run id -> cause
    notes: list[str] = []
    margin: float | None = None  # What --margin asked for.
    metric: str = ""  # The per-photo score in the table, unless it is the runs' own.
    # The model that `fast` chose, by what it was chosen for. It is never chosen again.
    sizes: dict[str, dict] = {}
    spec: dict

    def write(self, folder: Path) -> None:
        write_text(folder / FILE_NAME, self.model_dump_json(indent=1), SWEEP)


def read_manifest(folder: Path) -> Manifest:
    """Read the manifest in OUT/NAME."""
    path = folder / FILE_NAME
    require(path.is_file(), f"{folder} is not a sweep's folder: it has no {FILE_NAME}")
    try:
        content = json.loads(path.read_bytes())
        found = content["format"]
        if found == FORMAT:
            manifest = Manifest.model_validate(content)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged; delete it and sweep again") from error
    require_known_format(found, path)
    return manifest


def run_folder(sweep_folder: Path, run_id: str) -> RunFolder:
    """Runs lie beside the sweeps' folders, so that all sweeps share them."""
    return RunFolder(sweep_folder.parent / "runs" / run_id)


def sweep_runs(folder: Path) -> list[RunFolder]:
    cells = read_manifest(folder).cells
    return [run_folder(folder.resolve(), i) for c in cells for i in c.runs.values()]
