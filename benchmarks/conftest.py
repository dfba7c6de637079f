"""Side-by-side timing. Contenders take turns within each round, so drift hits them equally."""

import asyncio
import gc
import time
from contextlib import ExitStack

import pytest

from benchmarks.bench import Bench
from benchmarks.report import Row, render_text, save

SECONDS_PER_TURN = 0.02
SECONDS_PER_CASE = 1.0
MIN_ROUNDS, MAX_ROUNDS = 5, 25

ROWS = pytest.StashKey[list[Row]]()


def pytest_addoption(parser):
    parser.addoption("--report", metavar="FOLDER", help="write the table and the chart here")


def pytest_configure(config):
    config.stash[ROWS] = []


def seconds(function, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    return (time.perf_counter() - start) / repeats


@pytest.fixture
def record(request):
    """Report costs, in seconds per unit, that the test measured itself."""

    def add(case, costs, unit, targets=None):
        topic = request.module.__name__.rpartition("test_")[2]
        request.config.stash[ROWS].append(Row(topic, case, unit, costs, targets or {}))

    return add


@pytest.fixture
def compare(benchmark, record):
    """Time callables that do the same job. None stands for a peer that is not installed."""

    def run(case, contenders, units=1, unit="frame", targets=None):
        present = {name: function for name, function in contenders.items() if function}
        # The first call warms caches and imports, and the second sizes the turns.
        once = {name: min(seconds(f, 1), seconds(f, 1)) for name, f in present.items()}
        repeats = {name: max(1, int(SECONDS_PER_TURN / cost)) for name, cost in once.items()}
        round_seconds = sum(once[name] * repeats[name] for name in present)
        rounds = max(MIN_ROUNDS, min(MAX_ROUNDS, int(SECONDS_PER_CASE / round_seconds)))
        samples = {name: [] for name in present}

        def one_round():
            for name, function in present.items():
                samples[name].append(seconds(function, repeats[name]))

        # What pytest and the peers have imported should not be part of anyone's collections.
        gc.collect()
        gc.freeze()
        benchmark.pedantic(one_round, rounds=rounds)
        if not benchmark.disabled:
            medians = {name: sorted(s)[len(s) // 2] / units for name, s in samples.items()}
            benchmark.extra_info.update(medians)
            record(case, dict.fromkeys(contenders) | medians, unit, targets)

    return run


@pytest.fixture(scope="module")
def loop():
    import resource

    import uvloop

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        yield runner


@pytest.fixture(scope="module")
def bench(loop, tmp_path_factory):
    with ExitStack() as stack:
        bench = Bench(tmp_path_factory, stack)
        loop.run(bench.start())
        yield bench
    loop.run(bench.stop())


def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash[ROWS]:
        terminalreporter.write_sep("=", "ratios: their time / deltawire's time")
        terminalreporter.write_line(render_text(rows))
        if folder := config.getoption("--report"):
            save(rows, folder)
