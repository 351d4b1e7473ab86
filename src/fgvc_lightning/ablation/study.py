"""The Optuna storage, and the locks that let each run have one owner.

A claim on a run is a lock that the system drops when its holder dies, so a killed
sweep's runs are free at once, with no heartbeat to wait for. On PostgreSQL the lock
is also taken in the database, which holds where a shared disk's locks do not.
"""

import hashlib
import sqlite3
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock
import optuna
import sqlalchemy
from sqlalchemy.exc import SQLAlchemyError

from fgvc_lightning.errors import UserError, first_line, require
from fgvc_lightning.locks import is_unsupported, system_lock

_STORAGE_ERRORS = (SQLAlchemyError, optuna.exceptions.StorageInternalError)


class Claims:
    """Named locks among all the sweeps that share `out`, or a PostgreSQL database."""

    def __init__(self, out: Path, database: sqlalchemy.Connection | None) -> None:
        self._folder = out / ".locks"
        self._database = database
        self._held: dict[str, filelock.BaseFileLock] = {}

    def take(self, name: str) -> bool:
        """Take the lock if nobody holds it, this sweep included."""
        if name in self._held:
            return False
        lock = system_lock(self._folder / name)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        except OSError as error:
            if not is_unsupported(error):
                raise
            require(
                self._database is not None,
                f"the disk of {self._folder.parent} has no file locks. Choose another "
                "--out, or give --storage a PostgreSQL database",
            )
        if not self._ask("pg_try_advisory_lock", name):
            lock.release()
            return False
        self._held[name] = lock
        return True

    def release(self, name: str) -> None:
        self._held.pop(name).release()
        self._ask("pg_advisory_unlock", name)

    def release_files(self) -> None:
        while self._held:
            self._held.popitem()[1].release()

    @contextmanager
    def holding(self, name: str) -> Iterator[None]:
        while not self.take(name):
            time.sleep(0.05)
        try:
            yield
        finally:
            self.release(name)

    def _ask(self, function: str, name: str) -> bool:
        if self._database is None:
            return True
        key = int(hashlib.sha256(name.encode()).hexdigest()[:15], 16)
        query = sqlalchemy.text(f"SELECT {function}(CAST(:key AS bigint))")
        return bool(self._database.scalar(query, {"key": key}))


class Store:
    """A sweep's Optuna storage with its claims."""

    def __init__(self, storage: optuna.storages.RDBStorage, claims: Claims) -> None:
        self.storage, self.claims = storage, claims

    def study(
        self,
        name: str,
        objective: str,
        pruner: optuna.pruners.BasePruner | None = None,
        *,
        maximize: bool = True,
        table: str = "",
    ) -> optuna.Study:
        """Open or create it. If another `table` has the name, it gets a suffix."""
        with self.claims.holding("storage"), warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            held = {s.study_name: s.user_attrs for s in self.storage.get_all_studies()}
            if table and name in held and held[name].get("table") != table:
                name = f"{name}-{table}"
            study = optuna.create_study(
                study_name=name,
                storage=self.storage,
                sampler=optuna.samplers.RandomSampler(),
                pruner=pruner,
                direction="maximize" if maximize else "minimize",
                load_if_exists=True,
            )
            study.set_metric_names([objective])
            if table:
                study.set_user_attr("table", table)
        return study


@contextmanager
def open_store(folder: Path, url: str | None) -> Iterator[Store]:
    """Open the storage at `url`, or study.db in the sweep's `folder`."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    place = "--storage" if url else str(folder / "study.db")
    with ExitStack() as cleanup:
        try:
            store = _connect(folder, url, cleanup)
        except UserError:
            raise
        except (*_STORAGE_ERRORS, ImportError, ValueError) as error:
            hint = ""
            if isinstance(error, ImportError):
                hint = "; for PostgreSQL, pip install 'fgvc-lightning[postgres]'"
            raise UserError(f"cannot open {place}: {_cause(error)}{hint}") from error
        try:
            yield store
        except _STORAGE_ERRORS as error:
            raise OSError(
                f"{place} failed: {_cause(error)}. No run is lost; sweep again"
            ) from error


def _connect(folder: Path, url: str | None, cleanup: ExitStack) -> Store:
    database = None
    if url and sqlalchemy.make_url(url).get_backend_name() == "postgresql":
        engine = sqlalchemy.create_engine(
            url,
            isolation_level="AUTOCOMMIT",
            poolclass=sqlalchemy.NullPool,
            connect_args={"connect_timeout": 10},
        )
        database = cleanup.enter_context(engine.connect())
        # A machine that vanishes gives up its claims within minutes, not hours.
        database.exec_driver_sql("SET tcp_keepalives_idle = 60")
        database.exec_driver_sql("SET tcp_keepalives_interval = 10")
    claims = Claims(folder.parent, database)
    cleanup.callback(claims.release_files)
    folder.mkdir(parents=True, exist_ok=True)
    # Any folder's name is safe this way; in a URL, `?` and braces are not.
    own_file = {"creator": lambda: sqlite3.connect(folder / "study.db", timeout=60)}
    with claims.holding("storage"):  # Two sweeps creating the tables would collide.
        storage = optuna.storages.RDBStorage(
            url or "sqlite:///study.db",
            engine_kwargs={"pool_pre_ping": True} if url else own_file,
        )
    cleanup.callback(storage.engine.dispose)
    return Store(storage, claims)


def _cause(error: BaseException) -> str:
    """The driver's own words, which hold no password."""
    while error.__cause__ is not None:
        error = error.__cause__
    return first_line(error)
