import os
import subprocess
import sys
import threading
import time
from queue import SimpleQueue

import pytest

from deltawire._http.watchdog import Watchdog
from tests.support.harness import wait_for
from tests.support.loopback import PATIENCE


def test_only_a_block_that_outlasts_its_time_is_interrupted():
    watchdog, fired, interrupted = Watchdog(idle_seconds=0.05), [], threading.Event()
    for _ in range(2):  # The second time, its thread has ended and starts again.
        with watchdog.after(0.05, lambda: fired.append("left in time")):
            pass
        with watchdog.after(0.3, interrupted.set), watchdog.after(0.01, lambda: 1 / 0):
            assert interrupted.wait(PATIENCE)
        interrupted.clear()
        wait_for(lambda: watchdog._wakes_at == float("inf"))
    assert fired == []


def test_an_earlier_deadline_wakes_it():
    watchdog, interrupted = Watchdog(), threading.Event()
    with watchdog.after(3 * PATIENCE, print), watchdog.after(0.01, interrupted.set):
        assert interrupted.wait(PATIENCE)


def test_blocks_that_come_well_apart_share_a_thread():
    watchdog, threads = Watchdog(idle_seconds=PATIENCE), SimpleQueue()
    seen = set()
    for _ in range(2):
        with watchdog.after(0.01, lambda: threads.put(threading.current_thread())):
            seen.add(threads.get(timeout=PATIENCE))
        time.sleep(0.05)
    assert [(thread.is_alive(), thread.daemon) for thread in seen] == [(True, True)]


def test_a_time_too_long_for_the_platform_does_not_end_the_watching():
    watchdog, interrupted = Watchdog(), threading.Event()
    with watchdog.after(sys.maxsize, print):
        time.sleep(0.05)
    with watchdog.after(0.01, interrupted.set):
        assert interrupted.wait(PATIENCE)


FORKING = """
import os, threading
from deltawire._http.watchdog import after

def threads_at_a_fork():
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    return threading.active_count()

with after(0.25, print):
    pass
assert threads_at_a_fork() == 1
interrupted = threading.Event()
with after(0.5, interrupted.set):
    threads_at_a_fork()
    assert interrupted.wait(10)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
def test_an_idle_thread_ends_before_a_fork_and_a_busy_one_goes_on():
    """From version 3.12, Python warns when a process with several threads forks."""
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=3 * PATIENCE)
