"""Time and memory under hostile and heavy input."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest

from tests.support import PROTOCOLS, ROOT

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or "ASAN_OPTIONS" in os.environ,
    reason="needs Linux's memory accounting, with no sanitiser",
)


def measure(*arguments):
    command = [sys.executable, "-m", "tests.engine.decoding.load", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=ROOT, timeout=120))


@pytest.mark.parametrize("target", ["none", "responses"])
@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("line", "max_frame_bytes"),
        ("comment", "max_frame_bytes"),
        ("frame", "max_frame_bytes"),
        ("unknown fields", "max_frame_bytes"),
        ("json body", "max_frame_bytes"),
        ("argument", "max_argument_bytes"),
        ("text", "max_stream_bytes"),
        ("calls", "max_parts"),
        ("long calls with one id", "max_stream_bytes"),
        ("blocks", "max_parts"),
        ("choices", "max_stream_bytes"),
        ("nested frame", "max_json_depth"),
        ("nested argument", "max_json_depth"),
    ],
)
def test_endless_input_fails_quickly_and_names_the_limit(name, limit, target):
    outcome = measure("endless", name, target)
    assert outcome["state"] == "failed"
    assert limit in outcome["message"]
    assert outcome["seconds"] < 3


@pytest.mark.parametrize("fragment_size", [1, 10])
def test_large_arguments_cost_linear_time_and_memory(fragment_size):
    sizes = [10**5, 10**6, 10**7]
    _, small, large = runs = [measure("arguments", size, fragment_size) for size in sizes]
    assert [run["size"] for run in runs] == sizes
    # Quadratic work would cost a hundred times as much.
    assert large["seconds"] < 30 * small["seconds"] + 0.1
    assert [run for run in runs if run["growth"] > 5 * run["size"]] == []


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_idle_stream_is_small(protocol):
    assert measure("idle", protocol)["each"] <= 8000


@pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="orjson's experimental free-threaded build leaks in every `loads`",
)
def test_finished_streams_leave_nothing_behind():
    assert measure("finished")["growth"] < 500_000


def test_memory_is_constant_without_text():
    outcome = measure("without_text")
    assert outcome["state"] == "receiving"
    assert outcome["growth"] < 1_000_000
