"""What the toolbox adds to one call, beside the work that no safe runner can skip."""

import itertools
import json
import sqlite3
from contextlib import closing

import pytest
from jsonschema import Draft202012Validator

import deltawire
from deltawire.tools import Toolbox
from tests.support.redis_server import RedisServer

SCHEMA = {
    "type": "object",
    "properties": {
        "order_id": {"type": "string", "pattern": "^[A-Z]-[0-9]+$"},
        "cents": {"type": "integer", "minimum": 1},
        "currency": {"enum": ["EUR", "USD"]},
        "reason": {"type": "string", "maxLength": 200},
    },
    "required": ["order_id", "cents"],
    "additionalProperties": False,
}
ARGUMENTS = {"order_id": "A-1001", "cents": 2500, "currency": "EUR", "reason": "Arrived broken."}
RESULT = deltawire.Result(
    deltawire.State.COMPLETED,
    "chat",
    parts=[deltawire.ToolCall("call_1", "tool", ARGUMENTS)],
    stop_reason=deltawire.StopReason.TOOL_CALLS,
)
ROW = json.dumps(ARGUMENTS)


def tool(order_id, cents, currency, reason):
    return {"order_id": order_id, "status": "done"}


def calling(box, **options):
    """One call of a tool that does nothing, in a new scope each time."""
    box.add(tool, SCHEMA, **options)
    scopes = map(str, itertools.count())

    def call():
        [outcome] = box.run(RESULT, scope=next(scopes))
        assert outcome.ok and not outcome.replayed

    return call


@pytest.mark.parametrize("timeout", [30.0, None])
def test_read_only(compare, timeout):
    validator = Draft202012Validator(SCHEMA)
    contenders = {
        "deltawire": calling(Toolbox(), read_only=True, timeout=timeout),
        "schema validation": lambda: validator.validate(ARGUMENTS),
    }
    case = "read-only tool" + ("" if timeout else ", no time limit")
    compare(case, contenders, unit="call", targets={"schema validation": 1 / 2})


def compare_commits(compare, case, location, two_commits, timeout=30.0):
    with Toolbox(location) as box:
        contenders = {
            "deltawire": calling(box, timeout=timeout),
            "two durable commits": two_commits,
        }
        compare(case, contenders, unit="call", targets={"two durable commits": 1 / 1.5})


@pytest.mark.parametrize("timeout", [30.0, None])
def test_side_effect_on_sqlite(compare, tmp_path, timeout):
    keys = map(str, itertools.count())
    with closing(sqlite3.connect(tmp_path / "bare.db", isolation_level=None)) as bare:
        bare.executescript(
            """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
               CREATE TABLE calls (key TEXT PRIMARY KEY, value TEXT)"""
        )

        def two_commits():
            key = next(keys)
            bare.execute("INSERT INTO calls VALUES (?, NULL)", (key,))
            bare.execute("UPDATE calls SET value = ? WHERE key = ?", (ROW, key))

        case = "side effect, SQLite" + ("" if timeout else ", no time limit")
        compare_commits(compare, case, tmp_path / "calls.db", two_commits, timeout)


def test_side_effect_on_redis(compare, tmp_path):
    keys = map(str, itertools.count())
    with RedisServer(tmp_path) as server, server.redis.Redis.from_url(server.url) as bare:

        def two_commits():
            key = next(keys)
            bare.set(key, "", nx=True)
            bare.set(key, ROW)

        compare_commits(compare, "side effect, Redis", server.url, two_commits)
