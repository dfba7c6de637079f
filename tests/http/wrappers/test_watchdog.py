import threading

from deltawire._http.watchdog import Watchdog
from tests.support.harness import wait_for
from tests.support.loopback import PATIENCE


def test_only_a_block_that_outlasts_its_time_is_interrupted():
    watchdog, fired, interrupted = Watchdog(), [], threading.Event()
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
