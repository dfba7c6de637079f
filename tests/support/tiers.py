"""Which tests `make quick` runs, and the guard that keeps those free of sockets and processes.

A test is slow if it opens a socket, starts a process or searches a large space of inputs. An event
loop counts, since it wakes itself through a pair of sockets. So does a request through a vendor's
SDK, whose first one runs a command to learn the platform.

Mark a single test with `pytest.mark.slow`.
List a whole file or folder here, which also spares `make quick` its import.
"""

from tests.support import ROOT

SLOW = (
    "clouds",
    "endings/test_every_way_in.py",
    "engine/decoding/test_hostile.py",
    "engine/decoding/test_load.py",
    "engine/decoding/test_shape_cache.py",
    "engine/decoding/test_wrong_types.py",
    "engine/fields/test_commands.py",
    "engine/fields/test_memory.py",
    "engine/filters/test_replies.py",
    "engine/translation/test_encoders.py",
    "engine/translation/test_endings.py",
    "engine/translation/test_faults.py",
    "engine/translation/test_open_responses.py",
    "engine/translation/test_recorded.py",
    "exchange/test_cache.py",
    "exchange/test_cache_equality.py",
    "exchange/test_credentials.py",
    "exchange/test_experiments.py",
    "fourth_protocol",
    "gateway",
    "gemini/test_directions.py",
    "gemini/test_requests.py",
    "gemini/test_serving.py",
    "http",
    "probe",
    "real_servers",
    "requests/test_cli.py",
    "requests/test_conversion_cache.py",
    "requests/test_replies.py",
    "search/test_replies.py",
    "search/test_serving.py",
    "servers",
    "stored",
    "test_cli.py",
    "test_docs.py",
    "test_layers.py",
    "test_scripted_model.py",
    "tools/test_cluster.py",
    "tools/test_conversations.py",
    "tools/test_histories.py",
    "tools/test_ledger.py",
    "tools/test_loop.py",
    "tools/test_loop_events.py",
    "tools/test_loop_filters.py",
    "tools/test_loop_losses.py",
    "tools/test_processes.py",
    "tools/test_stores.py",
    "tools/test_toolbox.py",
    "vendors",
)
_SLOW_PATHS = frozenset(ROOT / "tests" / entry for entry in SLOW)
_FORBIDDEN = frozenset(
    (
        "socket.__new__",
        "socket.getaddrinfo",
        "subprocess.Popen",
        "os.system",
        "os.fork",
        "os.posix_spawn",
    )
)
# The audit events that the guard has stopped. The code under test may have swallowed the error.
stopped = []


def is_slow(path):
    """Whether a file or folder is in `SLOW`, or below a folder that is."""
    return not _SLOW_PATHS.isdisjoint((path, *path.parents))


def guard(event, arguments):
    """An audit hook that stops any attempt to open a socket or start a process."""
    if event in _FORBIDDEN:
        stopped.append(event)
        raise RuntimeError(f"a quick test may not use {event}: mark it with pytest.mark.slow")
