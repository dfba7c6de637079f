"""One contract for every store, and then what is particular to each."""

import multiprocessing
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from deltawire.stores import StoreError, open_store
from deltawire.stores._redis import _name
from tests.support.redis_server import RedisServer, empty_store


@pytest.fixture(params=["sqlite", "redis", "cluster"])
def store_location(request, tmp_path):
    return empty_store(request, tmp_path)


@pytest.fixture
def store(store_location):
    with open_store(store_location) as store:
        yield store


@pytest.mark.parametrize("value", [b"", b"\x00\xff\r\n", b"x" * 2_000_000], ids=len)
def test_a_value_comes_back_unchanged(store, value):
    assert store.get("n", "clé *") is None
    store.put("n", "clé *", value)
    assert store.get("n", "clé *") == value
    assert store.lasting("n") == {"clé *": value}


def test_a_key_that_was_just_written_is_far_from_eviction(store):
    store.put("n", "k", b"v", 600)
    assert store._is_far_from_eviction("n", "k") and not store._is_far_from_eviction("n", "other")


def test_add_keeps_the_first_value(store):
    assert store.add("n", "k", b"first")
    assert not store.add("n", "k", b"second")
    assert store.get("n", "k") == b"first"


def test_swap_and_delete_need_the_old_value(store):
    assert not store.swap("n", "k", b"", b"new")
    store.put("n", "k", b"old")
    assert not store.swap("n", "k", b"other", b"new")
    assert store.swap("n", "k", b"old", b"new")
    assert not store.delete("n", "k", b"old")
    assert not store.delete("n", "k", b"")
    assert store.delete("n", "k", b"new")
    store.put("n", "k", b"again")
    assert store.delete("n", "k")
    assert not store.delete("n", "k")


def test_a_counter_stops_at_its_ceiling_and_at_zero(store):
    with ThreadPoolExecutor(4) as threads:
        counts = list(threads.map(lambda _: store.increment("n", "k", 1, 60, 10), range(16)))
    assert sorted(count.before for count in counts) == [*range(10), *[10] * 6]
    assert all(0 < count.seconds_left < 60.1 for count in counts)
    steps = (-20, 10**15, 1, 0)
    assert [store.increment("n", "k", n, 60).before for n in steps] == [10, 0, 10**15, 10**15 + 1]


def test_a_counter_lasts_from_its_first_increment(store):
    store.increment("n", "k", 5, 0.02)
    time.sleep(0.03)
    assert store.increment("n", "k", 1, 60).before == 0
    assert store.increment("n", "k", 1, 3600).seconds_left < 60.1
    assert store.increment("n", "k", 1, 3600).seconds_left < 60.1


def test_namespaces_are_separate(store):
    store.put("a", "b:c", b"1")
    store.put("a:b", "c", b"2")
    assert store.lasting("a") == {"b:c": b"1"}
    assert store.lasting("a:b") == {"c": b"2"}
    assert store.lasting("*") == {}


def test_an_expired_value_is_absent(store):
    store.put("n", "put", b"v", 0.01)
    store.add("n", "added", b"v", 0.01)
    store.put("n", "swapped", b"old")
    store.swap("n", "swapped", b"old", b"v", 0.01)
    time.sleep(0.03)
    for key in ("put", "added", "swapped"):
        assert store.get("n", key) is None
        assert not store.swap("n", key, b"v", b"new")
        assert not store.delete("n", key)
        assert store.add("n", key, b"new")


def test_a_write_replaces_the_expiry(store):
    for key in ("put", "swapped", "left"):
        store.put("n", key, b"v", 60)
    store.put("n", "put", b"w")
    store.swap("n", "swapped", b"v", b"w")
    assert store.lasting("n") == {"put": b"w", "swapped": b"w"}


def test_lasting_values_are_searched(store):
    for key, value in {"a": b"\xff\x00 one", "b": b"two"}.items():
        store.put("n", key, value)
    store.put("n", "expiring", b"one", 60)
    store.put("other", "a", b"one")
    assert store.containing("n", b"one") == [b"\xff\x00 one"]


def test_persist_keeps_what_has_not_expired(store):
    store.put("n", "live", b"v", 60)
    store.put("other", "live", b"v", 60)
    store.put("n", "gone", b"v", 0.001)
    time.sleep(0.01)
    store.persist("n")
    assert (store.lasting("n"), store.lasting("other")) == ({"live": b"v"}, {})


def test_racing_threads_lose_no_update(store):
    def increment(_):
        while not store.swap("n", "k", old := store.get("n", "k"), b"%d" % (int(old) + 1)):
            pass

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda _: store.add("n", "k", b"0"), range(8))) == 1
        list(pool.map(increment, range(40)))
    assert store.get("n", "k") == b"40"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_writes_after_its_parent_has_closed(store, store_location):
    fork = multiprocessing.get_context("fork")
    barrier = fork.Barrier(2, timeout=30)

    def write():
        store.put("n", "early", b"v")
        barrier.wait()
        barrier.wait()
        store.put("n", "late", b"v")

    store.put("n", "parent", b"v")
    child = fork.Process(target=write)
    child.start()
    barrier.wait()
    store.get("n", "early")
    store.close()
    barrier.wait()
    child.join()
    with open_store(store_location) as reopened:
        assert set(reopened.lasting("n")) == {"parent", "early", "late"}


@pytest.mark.parametrize("location", ["", ":memory:", "postgres://user:secret@127.0.0.1/db"])
def test_other_locations_are_refused(location):
    with pytest.raises(ValueError, match="SQLite") as caught:
        open_store(location)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("exists", [False, True])
def test_sqlite_files_are_private(tmp_path, exists):
    if exists:
        (tmp_path / "s.db").touch(0o644)
    with open_store(tmp_path / "s.db") as store:
        store.put("n", "k", b"v")
        modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {"s.db": 0o600, "s.db-wal": 0o600, "s.db-shm": 0o600}


@pytest.mark.parametrize(
    ("change", "message"),
    [("user_version = 3", "has format 3"), ("application_id = 0", "another program's")],
)
def test_sqlite_refuses_a_foreign_format(tmp_path, change, message):
    open_store(tmp_path / "s.db").close()
    with closing(sqlite3.connect(tmp_path / "s.db")) as connection:
        connection.execute(f"PRAGMA {change}")
    with pytest.raises(StoreError, match=message):
        open_store(tmp_path / "s.db")


def test_sqlite_names_a_path_that_it_cannot_use(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, but long enough to be read as one")
    for path in (tmp_path / "notes.txt", tmp_path / "absent" / "s.db"):
        with pytest.raises(StoreError, match=path.name):
            open_store(path)


def test_sqlite_removes_expired_rows(tmp_path):
    with open_store(tmp_path / "s.db") as store:
        store.put("n", "old", b"v", 0.001)
    time.sleep(0.01)
    with open_store(tmp_path / "s.db") as store:
        store.put("n", "new", b"v")
    with closing(sqlite3.connect(tmp_path / "s.db")) as connection:
        assert connection.execute("SELECT key FROM entries").fetchall() == [("new",)]


def test_redis_reports_an_outage_and_recovers(redis_server):
    with open_store(redis_server.url) as store:
        store.put("n", "k", b"old")
        redis_server.kill()
        with pytest.raises(StoreError, match="Redis"):
            store.get("n", "k")
        redis_server.start()
        assert store.swap("n", "k", b"old", b"new")


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru", "allkeys-lru"])
def test_redis_knows_whether_it_evicts(tmp_path, policy):
    options = ("--maxmemory", "64mb", "--maxmemory-policy", policy)
    with RedisServer(tmp_path, *options) as server, open_store(server.url) as store:
        assert store.evicts() == (policy != "noeviction")


def test_asking_after_a_key_does_not_postpone_its_eviction_by_redis(redis_server):
    with open_store(redis_server.url) as store:
        assert not store._is_far_from_eviction("n", "k")
        store.put("n", "k", b"v", 600)
        name, ask = _name("n", "k"), store._ask
        ask("RESTORE", name, 600_000, ask("DUMP", name), "REPLACE", "IDLETIME", 5000)
        assert store._is_far_from_eviction("n", "k")
        assert ask("OBJECT", "IDLETIME", name) > 4000


@pytest.mark.parametrize("password", ["SECRET/pw", "SECRET#pw", "SECRET?pw", "[SECRET]", "1/pw"])
def test_a_bad_redis_url_is_not_quoted(password):
    with pytest.raises(ValueError, match="the Redis URL is invalid") as raised:
        open_store(f"redis://:{password}@127.0.0.1:1")
    assert "SECRET" not in str(raised.value) and raised.value.__suppress_context__
