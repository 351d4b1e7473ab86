"""Takes a run folder for one run, and never from another."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import Timeout

from fgvc_lightning import ownership
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.files import remove_partial_files, write_text
from fgvc_lightning.locks import locked
from fgvc_lightning.records import RunConfig
from fgvc_lightning.runs import FORMAT, RunFolder
from fgvc_lightning.training.checkpoint import RECORD, read_checkpoint

# Long enough for the processes of a killed attempt to end.
_LOCK_SECONDS = 5


def claim_files(
    run: RunFolder, data: FGVCDataModule, files: list[Path], inputs: list[Path]
) -> None:
    """Refuse a folder in which writing `files` would harm the user's files or data."""
    ownership.require_outside(run.path, filter(None, [data.searched]))
    ownership.claim(ownership.RUN, files, [Path(data.root), *inputs])


def require_same_run(run: RunFolder, record: Mapping[str, Any]) -> None:
    """Refuse a folder whose checkpoint or result has other settings or data."""
    require(not run.path.is_file(), f"--out {run.path} is a file, not a folder")
    stored = run.read_result()
    if stored is None and run.checkpoint.exists():
        stored = read_checkpoint(run.checkpoint)[RECORD]
    if stored is None:
        return
    advice = "choose another --out"
    old, new = stored.get("settings", {}), record.get("settings", {})
    changed = [
        f"{key} is {old.get(key)} there, {new.get(key)} here"
        for key in {**new, **old}
        if not _agrees(old.get(key), new.get(key))
    ]
    require(
        not changed,
        f"{run.path} holds a run with other settings ({'; '.join(changed[:3])}); "
        f"{advice}, and add --init_from {run.path} to start from its weights",
    )
    trained_on = [r.get("data", {}).get("train_fingerprint") for r in (stored, record)]
    require(
        trained_on[0] == trained_on[1],
        f"{run.path} holds a run that was trained on other photos or labels; {advice}",
    )
    require(
        "code" not in stored or stored["code"] == record.get("code"),
        f"{run.path} holds a run that was trained by other code: the method's source, "
        f"or this package's, has changed since; {advice}",
    )


def _agrees(old: Any, new: Any) -> bool:
    """Release 0.1.0 left a callback's default arguments out."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(_agrees(old[key], new.get(key)) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_agrees, old, new))
    return old == new


@contextmanager
def holding(run: RunFolder, *, writer: bool) -> Iterator[None]:
    """Keep other commands out of the folder. Only a run's first process writes."""
    if not writer:
        yield
        return
    run.path.mkdir(parents=True, exist_ok=True)
    held = ExitStack()
    try:
        held.enter_context(locked(run.path / ".lock", _LOCK_SECONDS))
    except Timeout as error:
        raise UserError(f"another process is working in {run.path}") from error
    with held:
        remove_partial_files(run.path)
        yield


def write_config(run: RunFolder, config: RunConfig) -> None:
    text = yaml.safe_dump(
        {"format": FORMAT, **config}, sort_keys=False, allow_unicode=True
    )
    write_text(run.config, text, ownership.RUN)
