"""A store in one SQLite file, for the processes of one machine.

All values are rows of one table, each with a namespace, a key and an expiry. Queries pass over an
expired row at once, and a sweep deletes it later. Three duties explain the rest:

- A ledger must not lose a write that was confirmed. So each commit is synced to the disk, and no
  connection is carried across a fork.
- Stored prompts must be gone once they have expired. So deleted rows are overwritten, the
  write-ahead log is emptied after a sweep, and only the file's owner may read it.
- One caller's long work must not hold up the others. So reads have connections of their own, which
  the write-ahead log lets pass a write, and a long `keep` takes turns with other writers.
"""

import os
import random
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakSet

from deltawire._base.errors import StoreError
from deltawire.stores._base import Batch, Store

APPLICATION_ID = int.from_bytes(b"dwir")
FORMAT_VERSION = 2
BUSY_SECONDS = 10.0
SWEEP_SECONDS = 60.0
SWEEP_ROWS = 1000
READERS = 4
# A long `keep` writes for one turn and then pauses, for longer than SQLite sleeps between the first
# tries of a writer that is waiting.
TURN_SECONDS, PAUSE_SECONDS = 0.05, 0.03
# A `keep` of no more is one statement. Python gives up its lock several times in each, and a busy
# process pays for every hand-over.
FEW_ROWS, FEW_BYTES = 16, 1 << 20
# How long opening a file waits for another process, which may be migrating gigabytes.
MIGRATION_SECONDS = 3600.0

_SET_FORMAT = f"PRAGMA user_version = {FORMAT_VERSION}"
_SCHEMA = (
    """CREATE TABLE entries (namespace TEXT NOT NULL, key TEXT NOT NULL, expires REAL,
       value BLOB NOT NULL, PRIMARY KEY (namespace, key))""",
    "CREATE INDEX entries_by_expiry ON entries (expires)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    _SET_FORMAT,
)
_LIVE = "namespace = ? AND key = ? AND (expires IS NULL OR expires > ?)"
_PUT = """INSERT INTO entries VALUES (?, ?, ?, ?) ON CONFLICT (namespace, key)
          DO UPDATE SET expires = excluded.expires, value = excluded.value"""
# A live row keeps its value, and its expiry if that is later. The last parameter is the time.
_KEEP = """INSERT INTO entries VALUES {} ON CONFLICT (namespace, key)
           DO UPDATE SET expires = max(expires, excluded.expires),
                         value = CASE WHEN expires <= ? THEN excluded.value ELSE value END"""
_ROW = "(?, ?, ?, ?)"
_KEEP_ONE = _KEEP.format(_ROW)
_SWEEP = "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries WHERE expires <= ? LIMIT ?)"


class _Lane:
    """A connection, which is opened on first use, and the lock of whoever is using it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.connection: sqlite3.Connection | None = None

    def disconnect(self) -> None:
        if self.connection is not None:
            self.connection.close()
            self.connection = None


class SQLiteStore(Store):
    """A store in a SQLite file, which the processes of one machine can share.

    Each write is on disk when it returns. The file is created readable by its owner only.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise ValueError("a SQLite store needs the path of a file")
        self._path = os.path.realpath(os.path.expanduser(path))
        self._lanes = [_Lane() for _ in range(1 + READERS)]  # The first is for writing.
        self._next_sweep = 0.0
        self._log_holds_erased = True  # An earlier process may have left it so.
        with _registry_lock:
            _stores.add(self)
        self._execute("SELECT 1", ())

    def get(self, namespace: str, key: str) -> bytes | None:
        query = f"SELECT value FROM entries WHERE {_LIVE}"
        with self._connected(to_read=True, is_brief=True) as connection:
            rows = connection.execute(query, (namespace, key, time.time())).fetchall()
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
        return dict(self._read(query, (namespace,)))

    def get_many(self, namespace: str, keys: Sequence[str]) -> list[bytes | None]:
        query, now = f"SELECT value FROM entries WHERE {_LIVE}", time.time()
        with self._connected(to_read=True) as connection, connection:
            connection.execute("BEGIN")
            rows = [connection.execute(query, (namespace, key, now)).fetchone() for key in keys]
        return [row and row[0] for row in rows]

    def keep(self, namespace: str, values: Mapping[str, bytes], ttl: float) -> None:
        self.keep_each(namespace, [(values, ttl)])

    def keep_each(self, namespace: str, batches: Sequence[Batch]) -> None:
        now = time.time()
        entries = [(*entry, now + ttl) for values, ttl in batches for entry in values.items()]
        if 0 < len(entries) <= FEW_ROWS and sum(len(entry[1]) for entry in entries) <= FEW_BYTES:
            cells = [cell for key, value, end in entries for cell in (namespace, key, end, value)]
            self._execute(_KEEP.format(", ".join([_ROW] * len(entries))), (*cells, now))
            return
        unwritten = iter(entries)
        while not self._keep_for_a_turn(namespace, unwritten):
            time.sleep(PAUSE_SECONDS)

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
        return [value for (value,) in self._read(query, (namespace, text))]

    def persist(self, namespace: str) -> None:
        query = "UPDATE entries SET expires = NULL WHERE namespace = ? AND expires > ?"
        self._execute(query, (namespace, time.time()))

    def close(self) -> None:
        for lane in self._lanes:
            with lane.lock:
                lane.disconnect()

    def _keep_for_a_turn(self, namespace: str, entries: Iterator[tuple[str, bytes, float]]) -> bool:
        """Commit as many of the entries as one turn allows. Return whether none is left."""
        with self._connected() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            now, end = time.time(), time.monotonic() + TURN_SECONDS
            for key, value, expiry in entries:
                connection.execute(_KEEP_ONE, (namespace, key, expiry, value, now))
                if time.monotonic() > end:
                    return False
        return True

    def _read(self, query: str, parameters: tuple[object, ...]) -> list[Any]:
        with self._connected(to_read=True) as connection:
            return connection.execute(query, parameters).fetchall()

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
    def _connected(
        self, to_read: bool = False, is_brief: bool = False
    ) -> Iterator[sqlite3.Connection]:
        """Lend the writer's connection, or else a reader's, which is a free one if there is any.

        A brief read takes the writer's if that is free, since a reader drops its cached pages after
        each write.
        """
        lane, *readers = self._lanes
        if not (is_brief and lane.lock.acquire(blocking=False)):
            if to_read:
                lane = next((each for each in readers if not each.lock.locked()), readers[-1])
            lane.lock.acquire()
        try:
            if lane.connection is None:
                lane.connection = _connect(self._path)
            yield lane.connection
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"cannot use the store {self._path}: {error}") from error
        finally:
            lane.lock.release()


def _expiry(ttl: float | None) -> float | None:
    return None if ttl is None else time.time() + ttl


def _connect(path: str) -> sqlite3.Connection:
    # Closing any descriptor of a file drops the process's locks on it, so an existing file is
    # never opened here, and no other thread connects until a new one is closed.
    with _creation_lock, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        _when_free(connection, partial(_prepare, connection, path))
        connection.execute(f"PRAGMA busy_timeout = {int(BUSY_SECONDS * 1000)}")
    except BaseException:
        connection.close()
        raise
    return connection


def _when_free(connection: sqlite3.Connection, step: Callable[[], object]) -> None:
    """Run a step of opening the file, and start it again for as long as the file is busy.

    SQLite's own waiting will not do. It does not cover a change of the journal mode, and it would
    have each process that waited for a migration run that migration again.
    """
    started = time.monotonic()
    while True:
        try:
            step()
        except sqlite3.OperationalError as error:
            is_busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
            if not is_busy or (waited := time.monotonic() - started) > MIGRATION_SECONDS:
                raise
            connection.rollback()
            # The file is free for a moment between a migration and its mark, and one that came in
            # then would repeat the work. So the tries grow rarer, and are out of step.
            time.sleep(min(0.01 + waited, 2.0) * random.uniform(0.5, 1))
        else:
            return


def _prepare(connection: sqlite3.Connection, path: str) -> None:
    """Set up or migrate the file. One that is up to date is only read, so no writer holds it up."""
    connection.execute("PRAGMA secure_delete = ON")
    if _check_format(connection, path) == 1:
        _migrate_from_1(connection)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")


def _check_format(connection: sqlite3.Connection, path: str) -> int:
    """Return the file's format, or 0 for a file that is set up here."""
    connection.execute("BEGIN")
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
    # A checkpoint after VACUUM is slow, and a process that came in meanwhile would see format 1.
    (pages,) = connection.execute("PRAGMA wal_autocheckpoint").fetchone()
    connection.execute("PRAGMA wal_autocheckpoint = 0")
    try:
        connection.execute("DELETE FROM entries WHERE expires <= ?", (time.time(),))
        connection.execute("VACUUM")
        _when_free(connection, partial(connection.execute, _SET_FORMAT))
    finally:
        connection.execute(f"PRAGMA wal_autocheckpoint = {pages}")
    _empty_log(connection)


def _empty_log(connection: sqlite3.Connection) -> bool:
    """Empty the write-ahead log, which keeps old pages. Return False if it is in use."""
    (patience,) = connection.execute("PRAGMA busy_timeout").fetchone()
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    finally:
        connection.execute(f"PRAGMA busy_timeout = {patience}")


# A connection carried across fork() makes the child believe that it holds the parent's file
# locks, which can lose commits. So every store disconnects first, and reconnects on its next use.
_stores: WeakSet[SQLiteStore] = WeakSet()
_paused: list[_Lane] = []
_registry_lock = threading.Lock()
_creation_lock = threading.Lock()


def _pause_stores() -> None:
    _registry_lock.acquire()
    for lane in [lane for store in _stores for lane in store._lanes]:
        lane.lock.acquire()
        _paused.append(lane)
        lane.disconnect()


def _resume_stores() -> None:
    while _paused:
        _paused.pop().lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pause_stores, after_in_parent=_resume_stores, after_in_child=_resume_stores
    )
