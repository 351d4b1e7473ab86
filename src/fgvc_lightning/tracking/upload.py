"""Uploads the W&B runs that wait in a folder, then saves each sweep's workspace."""

import os
import subprocess
import sys
from pathlib import Path

from filelock import Timeout

from fgvc_lightning.ablation.manifest import FILE_NAME, sweep_runs
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.files import write_text
from fgvc_lightning.locks import locked
from fgvc_lightning.tracking.dashboard import VIEW, build_workspace
from fgvc_lightning.tracking.wandb_client import UNSENT, keep_wandb_private

# A file with no record. One of these would make W&B refuse all the others.
_HEADER_BYTES = 7
_FOLDERS_A_CALL = 100


def upload(root: Path, *, dry_run: bool = False) -> bool:
    """Returns whether everything arrived."""
    require(root.is_dir(), f"{root} is not a folder")
    folders = [path.parent.parent for path in root.resolve().rglob("wandb/id")]
    if (root / FILE_NAME).exists():
        folders += [run.path for run in sweep_runs(root)]
    require(folders, f"{root} holds no W&B runs")
    waiting = [
        folder
        for folder in sorted(set(folders))
        if _unsent(folder) and not _is_training(folder)
    ]
    views = [folder for folder in folders if _has_new_view(folder)]
    print(f"To upload: {len(waiting)} runs, {len(views)} workspaces.", flush=True)
    if dry_run:
        print("".join(f"  {folder}\n" for folder in waiting), end="")
    if dry_run or not (waiting or views):
        return True

    keep_wandb_private()
    import wandb

    try:
        # `wandb sync` itself would retry for ever.
        require(wandb.login(verify=True), "it is switched off; see WANDB_MODE")
        for first in range(0, len(waiting), _FOLDERS_A_CALL):
            batch = waiting[first : first + _FOLDERS_A_CALL]
            files = [file for folder in batch for file in _unsent(folder)]
            command = [sys.executable, "-m", "wandb", "sync", "--include-online"]
            logs = {"WANDB_DIR": str(batch[0])}  # Not into the working folder.
            subprocess.run([*command, *files], env=os.environ | logs, check=False)
        for folder in views:
            build_workspace(folder, wandb.Api().default_entity or "").save()
            write_text(_saved_view(folder), (folder / VIEW).read_text("ascii"))
    except Exception as error:  # Its errors have no common base.
        raise UserError(f"W&B: {error}") from error
    finally:
        wandb.teardown()
    left = [folder for folder in waiting if _unsent(folder)]
    for folder in left:
        print(f"Not uploaded: {folder}", file=sys.stderr)
    return not left


def _unsent(folder: Path) -> list[Path]:
    """Each process that worked on the run left one file."""
    return [
        file
        for file in sorted(folder.glob("wandb/*run-*/*.wandb"))
        if (file.parent.name.startswith("offline-") or file.with_name(UNSENT).exists())
        and not file.with_suffix(".wandb.synced").exists()
        and file.stat().st_size > _HEADER_BYTES
    ]


def _is_training(folder: Path) -> bool:
    """W&B would mark half of such a run as uploaded, and never send the rest."""
    try:
        with locked(folder / ".lock", 0):
            return False
    except Timeout:
        print(f"Still training, so left for later: {folder}")
        return True


def _saved_view(folder: Path) -> Path:
    return (folder / VIEW).with_suffix(".saved")


def _has_new_view(folder: Path) -> bool:
    view, saved = folder / VIEW, _saved_view(folder)
    return view.exists() and not (
        saved.exists() and saved.read_bytes() == view.read_bytes()
    )
