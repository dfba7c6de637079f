"""The engine works in any thread, side by side, and a shared decoder fails cleanly."""

import copy
import dataclasses
import pickle
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import pytest

from deltawire import Decoder, NativeEvent, Tokenizer, Translator, Usage, _core
from tests.support import PROTOCOLS, ROOT, decode, pieces
from tests.support.streams import turn

BASIC_TESTS = ["test_decoder.py", "test_tokenizer.py", "test_tool_assembler.py"]


@pytest.fixture(autouse=True)
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this build has a GIL")
def test_importing_leaves_the_gil_off():
    assert not sys._is_gil_enabled()


def in_second_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def blank_record(cls):
    """An instance of one of the core's dataclasses, with nothing in its required fields."""
    required = [f for f in dataclasses.fields(cls) if f.default is dataclasses.MISSING]
    return cls(**{field.name: 0 if field.name == "index" else None for field in required})


def uses(value):
    """What each standard operation makes of a value."""
    copies = [copy.copy(value), copy.deepcopy(value), pickle.loads(pickle.dumps(value))]
    found = [repr(value), str(value)]
    if dataclasses.is_dataclass(value):
        copies.append(dataclasses.replace(value))
        found += [dataclasses.asdict(value), dataclasses.astuple(value)]
    assert copies == [value] * len(copies)
    return found


RECORDS = [
    value
    for value in vars(_core).values()
    if dataclasses.is_dataclass(value) and value.__module__ == _core.__name__
]


@pytest.mark.parametrize("cls", RECORDS)
def test_each_record_behaves_alike_in_a_second_thread(cls):
    record = blank_record(cls)
    assert in_second_thread(uses, record) == uses(record)
    values = {f.name: getattr(record, f.name) for f in dataclasses.fields(cls) if f.repr}
    shown = [f"{k}={getattr(v, 'value', v)!r}" for k, v in values.items() if v is not None]
    assert repr(record) == f"{cls.__name__}({', '.join(shown)})"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_reply_behaves_alike_in_a_second_thread(protocol):
    events, result = decode(protocol, turn(protocol, "arguments", 3), fields=True)
    for value in (*events, result, *result.parts):
        assert in_second_thread(uses, value) == uses(value)


def test_a_repr_hides_native_data_and_survives_a_cycle():
    event = NativeEvent(None, "t", [])
    event.data.append(event)
    assert in_second_thread(repr, event) == "NativeEvent(type='t', data=[...])"
    assert "secret" not in in_second_thread(repr, Usage(native="secret"))


@pytest.mark.slow
def test_the_basic_tests_pass_in_a_thread_that_did_not_import_the_core():
    script = (
        "import sys, pytest, deltawire._core\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "sys.exit(ThreadPoolExecutor(1).submit(pytest.main, sys.argv[1:]).result())"
    )
    files = [f"tests/engine/decoding/{name}" for name in BASIC_TESTS]
    command = [sys.executable, "-c", script, "-q", "-p", "no:cacheprovider", *files]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr


def test_separate_decoders_agree_in_threads():
    jobs = [(protocol, turn(protocol, "arguments", 500)) for protocol in PROTOCOLS] * 8
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda job: decode(*job), jobs)) == [decode(*job) for job in jobs]


@pytest.mark.parametrize("make", [Tokenizer, Decoder, lambda: Translator("chat", "responses")])
@pytest.mark.parametrize("size", [None, 100])
def test_a_decoder_shared_by_mistake_refuses_or_survives(make, size):
    frames = turn("chat", deltas=500)[:-3]
    chunks = pieces(b"".join(frames), size) if size else frames
    shared = make()

    def abuse(_):
        refusals = set()
        for number, chunk in enumerate(chunks):
            try:
                shared.feed(chunk)
                if number % 50 == 0 and hasattr(shared, "result"):
                    assert isinstance(shared.result.text, str)
            except RuntimeError as error:
                refusals.add(str(error))
        return refusals

    with ThreadPoolExecutor(4) as pool:
        assert all("is in use" in text for seen in pool.map(abuse, range(4)) for text in seen)
    shared.close()
