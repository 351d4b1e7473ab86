"""Runs a function in fresh processes, one a rank, that never outlive the sweep.

They are forked from a server that has imported the training code once, so a trial
starts in a tenth of a second and shares no state with the one before.
"""

import atexit
import errno
import gc
import multiprocessing
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import connection, forkserver
from pathlib import Path
from typing import Any

from fgvc_lightning.errors import DivergedError, UserError, first_line

# On macOS a forked process cannot use the GPU, so each trial imports for itself.
_FORKS = sys.platform == "linux"
_CONTEXT: Any = multiprocessing.get_context("forkserver" if _FORKS else "spawn")
_NO_MEMORY = ("out of memory", "can't allocate memory", "cannot allocate memory")
_NO_DISK = tuple(
    os.strerror(e).lower() for e in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
)


@dataclass(frozen=True)
class Failure:
    cause: str
    # When one rank fails, the others fail too. The lowest value marks the first cause.
    precedence: int

    @property
    def will_recur(self) -> bool:
        return self.precedence == 0


def preload(modules: Sequence[str]) -> None:
    """Name the modules that the fork server imports when it starts."""
    _CONTEXT.set_forkserver_preload([__name__, *modules])


def start_server() -> None:
    """Start the fork server, unless it runs. Returns while it is still importing."""
    if not _FORKS:
        return
    # The server inherits this, and so prints no traceback on an early Ctrl-C.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        forkserver.ensure_running()
    finally:
        signal.signal(signal.SIGINT, handler)


@atexit.register
def stop_server() -> None:
    """End it now: left alone, it would finish importing before it missed us."""
    server: Any = forkserver._forkserver
    if server._forkserver_pid:
        with suppress(OSError):
            os.kill(server._forkserver_pid, signal.SIGKILL)
            server._stop()


class Launch:
    """`function(*args)` in each of `ranks` processes, with their output in `log`."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        *,
        log: Path,
        ranks: int = 1,
        gpus: Sequence[str] = (),
    ) -> None:
        self.value: Any = None
        self.failure: Failure | None = None
        self._processes: list[multiprocessing.process.BaseProcess] = []
        self._open: dict[connection.Connection, Any] = {}
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        # A child would otherwise see the variables from when the server started.
        shared = {**os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        shared.update(WORLD_SIZE=str(ranks), NODE_RANK="0", GROUP_RANK="0")
        if gpus:
            shared["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        try:
            start_server()
            log.parent.mkdir(parents=True, exist_ok=True)
            for rank in map(str, range(ranks)):
                reader, writer = _CONTEXT.Pipe(duplex=False)
                variables = {**shared, "RANK": rank, "LOCAL_RANK": rank}
                process = _CONTEXT.Process(
                    target=_rank, args=(function, args, variables, log, writer)
                )
                with writer:
                    process.start()
                self._processes.append(process)
                self._open[reader] = process
        except (OSError, EOFError) as error:
            self.failure = explain(error)
        except BaseException:
            self.stop()
            raise

    def poll(self) -> bool:
        """Return whether it has ended. Then `value` or `failure` says how."""
        failures = [self.failure] if self.failure else []
        for reader, process in list(self._open.items()):
            exited = process.exitcode is not None
            if not (reader.poll() or exited):
                continue
            outcome = _receive(reader, process)
            del self._open[reader]
            if isinstance(outcome, Failure):
                failures.append(outcome)
            else:
                self.value = outcome
        if self._open and not failures:
            return False
        self.failure = min(failures, key=lambda f: f.precedence, default=None)
        self.stop(grace=0 if failures else 5)
        return True

    def stop(self, grace: float = 0) -> None:
        """End every rank, and whatever it started."""
        for process in self._processes:
            process.join(grace)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid or 0, signal.SIGKILL)
            process.kill()
        while self._processes:
            process = self._processes.pop()
            process.join()
            process.close()
        self._open.clear()


def wait(launches: Iterable[Launch], timeout: float) -> None:
    """Sleep until one of `launches` has news, or for `timeout` seconds."""
    events: list[Any] = []
    for launch in launches:
        for reader, process in launch._open.items():
            events += [reader, process.sentinel]
    connection.wait(events, timeout)


def explain(error: BaseException) -> Failure:
    """Name the cause of an error, in one line."""
    line = first_line(error)
    if isinstance(error, DivergedError):
        return Failure(f"diverged: {line}", 0)
    link: BaseException | None = error
    while link is not None:
        text = str(link).lower()
        if isinstance(link, MemoryError) or any(sign in text for sign in _NO_MEMORY):
            return Failure(f"out of memory: {first_line(link)}", 0)
        if any(sign in text for sign in _NO_DISK):
            return Failure(f"out of disk: {first_line(link)}", 0)
        link = link.__cause__ or link.__context__
    if isinstance(error, UserError) and "another process" not in line:
        return Failure(line, 0)
    return Failure(f"{type(error).__name__}: {line}", 3 if "gloo" in line else 2)


def _receive(reader: connection.Connection, process: Any) -> Any:
    with reader, suppress(EOFError, OSError):
        if reader.poll():
            return reader.recv()
    process.join(5)
    code = process.exitcode or 0
    if code == -signal.SIGKILL:
        return Failure("killed: by SIGKILL, as when the machine is out of memory", 1)
    how = f"by {signal.Signals(-code).name}" if code < 0 else f"with exit code {code}"
    return Failure(f"killed: {how}", 1)


def _rank(
    function: Callable[..., Any],
    args: Sequence[Any],
    variables: dict[str, str],
    log: Path,
    driver: connection.Connection,
) -> None:
    os.setsid()  # One signal now reaches this rank and its loader processes.
    threading.Thread(target=_end_with_driver, daemon=True).start()
    gc.freeze()  # Scanning the imported objects would copy all their memory.
    os.environ.clear()
    os.environ.update(variables)
    if _FORKS:  # Loader processes would otherwise start a fork server of their own.
        multiprocessing.set_start_method("fork", force=True)
    try:
        with log.open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        outcome = function(*args)
    except Exception as error:
        outcome = explain(error)
        with suppress(OSError):  # The disk may be full.
            traceback.print_exc()
    with suppress(OSError):
        sys.stdout.flush()
    driver.send(outcome)


def _end_with_driver() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)
