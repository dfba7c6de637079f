import pickle
import subprocess
import sys
from datetime import date

import pytest
from pydantic import BaseModel, TypeAdapter

from deltawire import InvalidAnswer
from tests.support import chat, chunk, decode, sse
from tests.support.loopback import Loopback


class Trip(BaseModel, strict=True):
    day: date
    seats: int


SCHEMA = {"properties": {"seats": {"type": "integer"}, "day": {"enum": ["2030-01-02"]}}}
TEXT = '{"day": "2030-01-02", "seats": 2}'


def answer(text, finish="stop", **options):
    return decode("chat", chat(chunk({"content": text}), finish=finish), **options)[1]


def test_a_model_a_type_or_a_schema():
    assert answer(TEXT).parse(Trip) == Trip(day=date(2030, 1, 2), seats=2)
    assert answer(TEXT).parse(SCHEMA) == {"day": "2030-01-02", "seats": 2}
    assert answer("[1]").parse(list[int]) == answer("[1]").parse(TypeAdapter(list[int])) == [1]
    assert answer("null").parse({"type": "null"}) is None


@pytest.mark.parametrize("model", [Trip, SCHEMA])
@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (decode("chat", sse(chunk({"content": TEXT})))[1], "cut"),
        (answer(TEXT, "length"), "length"),
        (answer(TEXT, "content_filter"), "refusal"),
        (decode("chat", chat(chunk({"refusal": "secret"})))[1], "refusal"),
        (answer(""), "not_json"),
        (answer("secret " + TEXT), "not_json"),
        (answer("[" * 100_000), "not_json"),
        (answer('{"day": "secret", "seats": "secret"}'), "mismatch"),
    ],
)
def test_each_failure_has_its_reason_and_quotes_no_value(model, result, reason):
    with pytest.raises(InvalidAnswer) as caught:
        result.parse(model)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.reason, error.result) == (reason, result)
    assert "secret" not in str(error)
    assert caught.value.__context__ is None
    if reason == "mismatch":
        assert sorted(problem.split(":")[0] for problem in error.problems) == ["$.day", "$.seats"]


@pytest.mark.slow
def test_a_reference_is_never_fetched():
    with Loopback() as server, pytest.raises(ValueError, match="not in it"):
        answer(TEXT).parse({"$ref": f"{server.url}/schema.json"})
    assert server.requests == []


def test_a_result_with_no_text_kept_is_the_callers_mistake():
    with pytest.raises(ValueError, match="keep_text"):
        answer(TEXT, keep_text=False).parse(SCHEMA)


@pytest.mark.slow
def test_pydantic_is_optional():
    code = f"""
import sys, deltawire
sys.modules["pydantic"] = None
result = deltawire.collect({chat(chunk({"content": "[1]"}))!r})
print(result.parse({{"type": "array"}}))
result.parse(list)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "[1]\n"
    assert 'pip install ".[pydantic]"' in done.stderr
