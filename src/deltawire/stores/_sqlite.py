"""A store in one SQLite file, for the processes of one machine.

All values are rows of one table, each with a namespace, a key and an expiry. Queries pass over an
expired row at once, and a sweep deletes it later. Two duties explain the rest:

- A ledger must not lose a write that was confirmed. So each commit is synced to the disk, and no
  connection is carried across a fork.
- Stored prompts must be gone once they have expired. So deleted rows are overwritten, the
  write-ahead log is emptied after a sweep, and only the file's owner may read it.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

from deltawire._base.errors import StoreError
from deltawire.stores._base import Store

APPLICATION_ID = int.from_bytes(b"dwir")
FORMAT_VERSION = 2
BUSY_SECONDS = 10.0
SWEEP_SECONDS = 60.0
SWEEP_ROWS = 1000

_SCHEMA = (
    """CREATE TABLE entries (namespace TEXT NOT NULL, key TEXT NOT NULL, expires REAL,
       value BLOB NOT NULL, PRIMARY KEY (namespace, key))""",
    "CREATE INDEX entries_by_expiry ON entries (expires)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_LIVE = "namespace = ? AND key = ? AND (expires IS NULL OR expires > ?)"
_PUT = """INSERT INTO entries VALUES (?, ?, ?, ?) ON CONFLICT (namespace, key)
          DO UPDATE SET expires = excluded.expires, value = excluded.value"""
_RENEW = f"UPDATE entries SET expires = max(expires, ?) WHERE {_LIVE}"
_SWEEP = "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries WHERE expires <= ? LIMIT ?)"


class SQLiteStore(Store):
    """Each write is on disk when it returns. The file is created readable by its owner only."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise ValueError("a SQLite store needs the path of a file")
        self._path = os.path.realpath(os.path.expanduser(path))
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._next_sweep = 0.0
        self._log_holds_erased = True  # An earlier process may have left it so.
        with _registry_lock:
            _stores.add(self)
        self._execute("SELECT 1", ())

    def get(self, namespace: str, key: str) -> bytes | None:
        query = f"SELECT value FROM entries WHERE {_LIVE}"
        rows, _ = self._execute(query, (namespace, key, time.time()))
        return rows[0][0] if rows else None

    def put(self, namespace: str, key: str, value: bytes, ttl: float | None = None) -> None:
        self._write(_PUT, namespace, key, _expiry(ttl), value)

    def add(self, namespace: str, key: str, value: bytes, ttl: float | None = None) -> bool:
        query = f"{_PUT} WHERE expires <= ?"
        return self._write(query, namespace, key, _expiry(ttl), value, time.time())

    def swap(
        self, namespace: str, key: str, old: bytes, new: bytes, ttl: float | None = None
    ) -> bool:
        query = f"UPDATE entries SET value = ?, expires = ? WHERE {_LIVE} AND value = ?"
        return self._write(query, new, _expiry(ttl), namespace, key, time.time(), old)

    def delete(self, namespace: str, key: str, old: bytes | None = None) -> bool:
        query = f"DELETE FROM entries WHERE {_LIVE} AND value = coalesce(?, value)"
        return self._write(query, namespace, key, time.time(), old)

    def lasting(self, namespace: str) -> dict[str, bytes]:
        # The plus sign makes SQLite use the expiry index and skip all that will expire.
        query = "SELECT key, value FROM entries WHERE expires IS NULL AND +namespace = ?"
        return dict(self._execute(query, (namespace,))[0])

    def get_many(self, namespace: str, keys: Sequence[str]) -> list[bytes | None]:
        query, now = f"SELECT value FROM entries WHERE {_LIVE}", time.time()
        with self._connected() as connection, connection:
            connection.execute("BEGIN")
            rows = [connection.execute(query, (namespace, key, now)).fetchone() for key in keys]
        return [row and row[0] for row in rows]

    def keep(self, namespace: str, values: Mapping[str, bytes], ttl: float) -> None:
        with self._connected() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            now = time.time()
            for key, value in values.items():
                if not connection.execute(_RENEW, (now + ttl, namespace, key, now)).rowcount:
                    connection.execute(_PUT, (namespace, key, now + ttl, value))

    def sweep(self) -> None:
        now = time.time()
        if self._execute("SELECT 1 FROM entries WHERE expires <= ? LIMIT 1", (now,))[0]:
            self._log_holds_erased = True
            while self._execute(_SWEEP, (now, SWEEP_ROWS))[1] == SWEEP_ROWS:
                pass
        if self._log_holds_erased:
            with self._connected() as connection:
                self._log_holds_erased = not _empty_log(connection)

    def containing(self, namespace: str, text: bytes) -> list[bytes]:
        query = """SELECT value FROM entries
                   WHERE expires IS NULL AND +namespace = ? AND instr(value, ?)"""
        return [value for (value,) in self._execute(query, (namespace, text))[0]]

    def persist(self, namespace: str) -> None:
        query = "UPDATE entries SET expires = NULL WHERE namespace = ? AND expires > ?"
        self._execute(query, (namespace, time.time()))

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _write(self, query: str, *parameters: object) -> bool:
        """Run a statement, after a sweep if one is due. Return whether it changed a row."""
        now = time.time()
        if now >= self._next_sweep:
            _, swept = self._execute(_SWEEP, (now, SWEEP_ROWS))
            self._log_holds_erased |= swept > 0
            if swept < SWEEP_ROWS:
                self._next_sweep = now + SWEEP_SECONDS
        return self._execute(query, parameters)[1] == 1

    def _execute(self, query: str, parameters: tuple[object, ...]) -> tuple[list[Any], int]:
        """Run a statement, and return its rows and the number of rows that it changed."""
        with self._connected() as connection:
            cursor = connection.execute(query, parameters)
            return cursor.fetchall(), cursor.rowcount

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._connection is None:
                    self._connection = _connect(self._path)
                yield self._connection
            except (sqlite3.Error, OSError) as error:
                raise StoreError(f"cannot use the store {self._path}: {error}") from error

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _expiry(ttl: float | None) -> float | None:
    return None if ttl is None else time.time() + ttl


def _connect(path: str) -> sqlite3.Connection:
    # Closing any descriptor of a file drops the process's locks on it, so an existing file is
    # never opened here, and no other thread connects until a new one is closed.
    with _creation_lock, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    connection = sqlite3.connect(
        path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    try:
        connection.execute("PRAGMA secure_delete = ON")
        if _check_format(connection, path) == 1:
            _migrate_from_1(connection)
        _use_wal(connection)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")
    except BaseException:
        connection.close()
        raise
    return connection


def _check_format(connection: sqlite3.Connection, path: str) -> int:
    """Return the file's format, or 0 for a file that is set up here."""
    connection.execute("BEGIN IMMEDIATE")
    application, version, tables = connection.execute(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
           FROM pragma_application_id, pragma_user_version"""
    ).fetchone()
    if not (application or version or tables):
        os.chmod(path, 0o600)
        for statement in _SCHEMA:
            connection.execute(statement)
    elif application != APPLICATION_ID:
        raise StoreError(f"{path} is another program's database: give the store its own file")
    elif not 1 <= version <= FORMAT_VERSION:
        raise StoreError(f"{path} has format {version}, and this release reads {FORMAT_VERSION}")
    connection.execute("COMMIT")
    return int(version)


def _migrate_from_1(connection: sqlite3.Connection) -> None:
    """Bring a file of format 1 up to date, by erasing the deleted prompts in its free pages."""
    connection.execute("DELETE FROM entries WHERE expires <= ?", (time.time(),))
    connection.execute("VACUUM")
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    _empty_log(connection)


def _empty_log(connection: sqlite3.Connection) -> bool:
    """Empty the write-ahead log, which keeps old pages. Return False if it is in use."""
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    finally:
        connection.execute(f"PRAGMA busy_timeout = {int(BUSY_SECONDS * 1000)}")


def _use_wal(connection: sqlite3.Connection) -> None:
    # SQLite does not wait for a busy database when it changes the journal mode.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
        else:
            return


# A connection carried across fork() makes the child believe that it holds the parent's file
# locks, which can lose commits. So every store disconnects first, and reconnects on its next use.
_stores: WeakSet[SQLiteStore] = WeakSet()
_paused: list[SQLiteStore] = []
_registry_lock = threading.Lock()
_creation_lock = threading.Lock()


def _pause_stores() -> None:
    _registry_lock.acquire()
    for store in list(_stores):
        store._lock.acquire()
        _paused.append(store)
        store._disconnect()


def _resume_stores() -> None:
    while _paused:
        _paused.pop()._lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pause_stores, after_in_parent=_resume_stores, after_in_child=_resume_stores
    )
