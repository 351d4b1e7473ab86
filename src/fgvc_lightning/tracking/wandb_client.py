"""One W&B run that can neither stop nor hold up the program that feeds it.

Every call to wandb happens on a thread of its own. This module needs no torch.
"""

import os
import secrets
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Literal

import psutil

from fgvc_lightning.errors import first_line
from fgvc_lightning.files import write_text

# The longest wait for the server: to open the run, and for the last upload.
PATIENCE_SECONDS = 20.0
# Marks the files of an online run whose upload did not finish.
UNSENT = "unsent"

_SETTINGS = {
    "silent": True,
    "console": "off",
    "reinit": "create_new",
    "finish_timeout_raises": True,
    # Record nothing about the machine. W&B's probes are slow, and some use the network.
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "disable_git": True,
    "save_code": False,
}


@dataclass
class Tracking:
    """Weights & Biases.

    Args:
        mode: Nothing leaves this machine unless this is `online`.
        project: The W&B project.
        entity: The W&B user or team.
        group: The W&B group; a sweep sets its own name.
        name: The run's name.
        axes: A sweep cell's place on each axis.
    """

    mode: Literal["offline", "online", "disabled"] = "offline"
    project: str = "fgvc-lightning"
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    axes: dict[str, Any] = field(default_factory=dict)


def stored_id(folder: Path) -> str | None:
    """The id of the W&B run that mirrors `folder`."""
    path = folder / "wandb" / "id"
    return path.read_text("ascii") if path.exists() else None


def new_id(folder: Path) -> str:
    """Random, because W&B would merge two trainings that have the same settings."""
    write_text(folder / "wandb" / "id", run_id := secrets.token_hex(8))
    return run_id


def keep_wandb_private() -> None:
    """Switch off W&B's own error and usage reports. Call it before wandb starts."""
    os.environ["WANDB_ERROR_REPORTING"] = "false"


class WandbClient:
    """Starts or continues the W&B run of `folder`. `options` go to `wandb.init`."""

    def __init__(self, folder: Path, settings: Tracking, **options: Any) -> None:
        self.failed = False
        self._folder, self._settings, self._options = folder, settings, options
        self._tasks: SimpleQueue[Callable[[Any], object] | None] = SimpleQueue()
        self._exit_code = 0
        # A caller's own W&B session stays open.
        self._owns_session = "WANDB_SERVICE" not in os.environ
        self._children = set(psutil.Process().children())
        started = threading.Event()
        self._thread = threading.Thread(target=self._work, args=[started], daemon=True)
        self._thread.start()
        # A loader that forks while wandb starts a process would stall that start.
        started.wait(PATIENCE_SECONDS / 4)

    def send(self, task: Callable[[Any], object]) -> None:
        """Have `task` called with the `wandb.Run`, without waiting for it."""
        if not self.failed:
            self._tasks.put(task)

    def close(self, exit_code: int = 0) -> None:
        self._exit_code = exit_code
        self._tasks.put(None)
        self._thread.join(3 * PATIENCE_SECONDS)
        if self._thread.is_alive():
            self._give_up("it does not answer")
            for child in set(psutil.Process().children()) - self._children:
                with suppress(psutil.Error):
                    if child.name() == "wandb-core":
                        child.kill()
            self._thread.join(PATIENCE_SECONDS)

    def _work(self, started: threading.Event) -> None:
        keep_wandb_private()
        try:
            run = self._open(self._start_session())
            started.set()
            for task in iter(self._tasks.get, None):
                task(run)
            self._finish(run)
        except Exception as error:
            self._give_up(str(error) or "its service stopped")
        finally:
            started.set()
            self._end_session()

    def _start_session(self) -> Any:
        import wandb

        if self._owns_session:
            wandb.setup(wandb.Settings(silent=True, disable_git=True))
        return wandb

    def _end_session(self) -> None:
        if self._owns_session:
            with suppress(Exception, SystemExit):  # As when the service has died.
                sys.modules["wandb"].teardown()

    def _open(self, wandb: Any) -> Any:
        settings = self._settings
        options = {
            "dir": self._folder,
            "id": stored_id(self._folder) or new_id(self._folder),
            "resume": "allow",
            "project": settings.project,
            "entity": settings.entity,
            "group": settings.group,
            "name": settings.name,
            "settings": {
                **_SETTINGS,
                "init_timeout": PATIENCE_SECONDS,
                "finish_timeout": PATIENCE_SECONDS,
            },
            **self._options,
        }
        if settings.mode == "online":
            try:
                if wandb.run or wandb.login(prompt=False, verify=False):
                    return wandb.init(mode="online", **options)
                self._postpone("there is no API key; see `wandb login`")
            except Exception as error:
                self._postpone(error)
                self._end_session()  # Its service still holds the run's id.
                self._start_session()
        return wandb.init(mode="offline", **options)

    def _finish(self, run: Any) -> None:
        files = Path(run.settings.sync_dir)
        try:
            run.finish(self._exit_code)
        except TimeoutError:
            (files / UNSENT).touch()
            self._postpone("the upload did not finish")

    def _postpone(self, cause: object) -> None:
        warn(cause, f"`fgvc sync {self._folder}` uploads the run later")

    def _give_up(self, cause: object) -> None:
        if not self.failed:
            self.failed = True
            warn(cause, "going on without it")


def warn(cause: object, consequence: str) -> None:
    line = first_line(cause).rstrip(".")
    print(f"warning: W&B: {line}; {consequence}.", file=sys.stderr)
