"""What is stuck around the real process must not stop it: the log's reader, a store, a worker."""

import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import httpx
import pytest

from deltawire.stores import _sqlite, open_store
from tests.gateway.operating import scrape, workers_of
from tests.support.harness import Command, ask, http, model, says, wait_for
from tests.support.loopback import PATIENCE, Loopback
from tests.support.peers import free_port

SHORT_EXIT = "from deltawire.cli import _serving; _serving.EXIT_SECONDS = 0.3"


@pytest.fixture(scope="module")
def flags():
    with Loopback(model("chat", says("chat", "ok"))) as server:
        yield "--upstream", server.url, "--protocol", "chat", "--no-discovery"


@contextmanager
def with_a_full_pipe(*flags, setup="pass"):
    """The command, with both of its outputs in a pipe that is full and that nobody reads."""
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    with suppress(BlockingIOError):
        while True:
            os.write(sink, b"\n" * 4096)
    os.set_blocking(sink, True)
    port, program = free_port(), f"{setup}\nimport deltawire.__main__"
    command = [sys.executable, "-c", program, "serve", "--port", str(port), *flags]
    process = subprocess.Popen(command, stdout=sink, stderr=sink, start_new_session=True)
    url = f"http://127.0.0.1:{port}"

    def is_up():
        with suppress(httpx.ConnectError):
            return http().get(f"{url}/health").is_success

    try:
        wait_for(is_up, 60)
        yield process, url
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        os.close(source)
        os.close(sink)


def test_a_stalled_log_drops_counted_lines_and_stops_nothing(flags):
    setup = (
        "from deltawire.gateway import _log, _service\n"
        "_log.MAX_QUEUED_BYTES, _service.GRACE_SECONDS = 2000, 0.1"
    )
    with with_a_full_pipe(*flags, setup=setup) as (process, url):
        assert all(ask(url, "chat").is_success for _ in range(20))
        assert 10 <= scrape(url)("log_lines_dropped_total", stream="stdout") < 20
        process.terminate()
        assert process.wait(PATIENCE) == 0


def test_a_stalled_log_does_not_stop_the_supervisor(flags):
    with with_a_full_pipe(*flags, "--workers", "2") as (process, _):
        process.terminate()
        assert process.wait(2 * PATIENCE) == 0


def test_sigterm_ends_a_process_whose_store_is_stuck(flags, tmp_path):
    path = tmp_path / "store.db"
    with (
        Command(tmp_path, *flags, "--store", path, setup=SHORT_EXIT) as command,
        closing(sqlite3.connect(path)) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        assert ask(command.url, "responses").is_success
        command.process.terminate()
        assert command.process.wait(PATIENCE) == 1
    assert "Gave up waiting" in command.errors
    assert [line["stored"] for line in command.records] == [False]


def test_sigterm_ends_a_worker_that_is_stuck(flags, tmp_path):
    with Command(tmp_path, *flags, "--workers", 2, "--drain", 0, setup=SHORT_EXIT) as command:
        os.kill(stuck := workers_of(command, 2)[0], signal.SIGSTOP)
        command.process.terminate()
        assert command.process.wait(PATIENCE) == 1

    def has_ended():
        asked = ["ps", "-o", "stat=", "-p", str(stuck)]
        return subprocess.run(asked, capture_output=True).stdout[:1] in (b"", b"Z")

    wait_for(has_ended)


def test_saves_that_wait_do_not_fail_a_read(flags, tmp_path):
    path = tmp_path / "store.db"
    with Command(tmp_path, *flags, "--store", path) as command:
        first = ask(command.url, "responses", stream=False).json()["id"]
        with closing(sqlite3.connect(path)) as other, ThreadPoolExecutor(12) as clients:
            other.execute("BEGIN IMMEDIATE")  # as another worker's save does
            assert all(clients.map(lambda _: ask(command.url, "responses").is_success, range(12)))
            assert ask(command.url, "responses", previous_response_id=first, store=False).is_success


@pytest.mark.parametrize("is_same_process", [True, False])
def test_a_short_save_passes_a_long_one(tmp_path, monkeypatch, is_same_process):
    monkeypatch.setattr(_sqlite, "TURN_SECONDS", 0)
    values = {str(number): b"long" for number in range(20)}
    with open_store(tmp_path / "s.db") as store, open_store(tmp_path / "s.db") as second:
        other = store if is_same_process else second
        with ThreadPoolExecutor() as threads:
            long_save = threads.submit(store.keep, "n", values, 60)
            wait_for(lambda: other.get("n", "0"))
            other.keep("n", {"short": b"short"}, 60)
            assert other.get_many("n", ["short", "19"]) == [b"short", None]
            long_save.result()
        assert other.get_many("n", list(values)) == list(values.values())


def test_several_processes_start_during_a_long_migration(flags, tmp_path):
    path = tmp_path / "store.db"
    with open_store(path) as store:
        store.put("n", "key", b"kept")
    # Each says when it has come to migrate, and would give up on an ordinary lock at once.
    setup = (
        "import sys; from deltawire.stores import _sqlite as s; s.BUSY_SECONDS = 0.01\n"
        "m = s._migrate_from_1; s._migrate_from_1 = lambda c: print('try', file=sys.stderr) or m(c)"
    )
    with closing(sqlite3.connect(path, isolation_level=None)) as migrating, ExitStack() as stack:
        migrating.execute("PRAGMA user_version = 1")
        migrating.execute("BEGIN EXCLUSIVE")
        commands = [Command(tmp_path / n, *flags, "--store", path, setup=setup) for n in "ab"]
        for command in commands:
            stack.callback(command.process.kill)
        wait_for(lambda: all(command.errors.count("try\n") > 3 for command in commands), 60)
        migrating.execute("ROLLBACK")
        for command in commands:
            assert ask(stack.enter_context(command).url, "responses").is_success
        assert migrating.execute("PRAGMA user_version").fetchone() == (_sqlite.FORMAT_VERSION,)
    with open_store(path) as store:
        assert store.get("n", "key") == b"kept"
