"""What is checked before a tool runs, and how calls are run."""

import contextvars
import json
import subprocess
import sys
import threading
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial, wraps

import anyio
import pytest

import deltawire
from deltawire.tools import Toolbox, ToolError, TurnIncomplete
from deltawire.tools._run import MAX_OVERDUE_THREADS
from tests.support import PROTOCOLS, QUIRKS, decode, expected, label, spelled_out
from tests.support.loopback import Loopback, json_reply
from tests.support.script import ANYTHING, REFUND, REFUND_A, add_refund, errors, turn, wire


def echo(**arguments):
    """Say it back."""
    return arguments


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_call_gets_one_outcome_in_order(box, run, protocol):
    async def later(n):
        await anyio.sleep(0)
        return n

    add_refund(box)
    box.add(later, ANYTHING, read_only=True)
    box.add(echo, ANYTHING, read_only=True)
    calls = [("later", {"n": 1}), ("absent", {"n": 0}), REFUND_A, ("echo", {"n": 2**70})]
    result = turn(*calls, protocol=protocol)
    outcomes = run(box, result)
    assert [outcome.id for outcome in outcomes] == [call.id for call in result.tool_calls]
    assert [outcome.value for outcome in outcomes] == [1, None, {"refund": 1}, {"n": 2**70}]
    assert [outcome.ok for outcome in outcomes] == [True, False, True, True]
    assert json.loads(outcomes[1].content)["error"]["code"] == "unknown_tool"


def test_definitions():
    box = Toolbox()
    box.add(echo, REFUND, read_only=True)
    labels = {"name": "echo", "description": "Say it back."}
    function = {**labels, "parameters": REFUND}
    assert box.definitions("chat") == [{"type": "function", "function": function}]
    assert box.definitions("responses") == [{"type": "function", **function, "strict": False}]
    assert box.definitions("messages") == [{**labels, "input_schema": REFUND}]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, '"order" is a required property'),
        ({"order": "A", "cents": 0}, "$.cents: 0 is less than the minimum of 1"),
        ({"order": "A", "cents": True}, 'is not of type "integer"'),
        ({"order": ["x" * 9999]}, 'is not of type "string"'),
        ({"order": "A", "colour": "red"}, "'colour' is not an argument"),
    ],
)
def test_bad_arguments_are_explained_and_not_run(box, arguments, problem):
    paid = add_refund(box)
    [outcome] = box.run(turn(("refund", arguments)), scope="s")
    assert (outcome.error, paid) == ("invalid_arguments", [])
    assert problem in outcome.message
    assert len(outcome.message) < 400


def test_the_whole_schema_applies(box):
    day = {"type": "string", "format": "date"}
    schema = {"properties": {"days": {"items": {"$ref": "#/$defs/day"}}}, "$defs": {"day": day}}
    box.add(echo, schema, read_only=True)
    calls = [("echo", {"days": [text]}) for text in ("2027-01-02", "soon")]
    assert errors(box.run(turn(*calls), scope="s")) == [None, "invalid_arguments"]


def test_a_remote_reference_is_refused_and_never_fetched(box):
    with Loopback(json_reply({})) as server:
        with pytest.raises(ValueError, match="which is not in it"):
            box.add(echo, {"properties": {"a": {"$ref": f"{server.url}/schema.json"}}})
        assert server.requests == []


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$schema"])
def test_nothing_is_fetched_for_any_keyword_or_scheme(box, tmp_path, keyword):
    (tmp_path / "schema.json").write_text("{}")
    with Loopback(json_reply({})) as server:
        for base in (server.url, tmp_path.as_uri()):
            for schema in (
                {keyword: f"{base}/schema.json"},
                {"$id": f"{base}/", "$ref": "schema.json"},
            ):
                with pytest.raises(ValueError, match="which is not in it"):
                    box.add(echo, schema)
        assert server.requests == []


@pytest.mark.parametrize(
    "schema", [{}, ANYTHING, {"additionalProperties": True}, {"anyOf": [ANYTHING]}]
)
def test_a_schema_that_declares_nothing_leaves_defaults_alone(box, schema):
    box.add(lambda path, dry_run=True, **others: dry_run, schema, name="wipe")
    calls = ("wipe", {"path": "a"}), ("wipe", {"path": "a", "dry_run": False})
    first, second = box.run(turn(*calls), scope="s")
    assert (first.value, second.error) == (True, "invalid_arguments")


@pytest.mark.parametrize("dropped", [("backup", '{"path": "/a'), ("backup", "[]")])
@pytest.mark.parametrize("order", [1, -1])
def test_a_turn_with_a_dropped_call_runs_nothing(box, run, dropped, order):
    paid = add_refund(box)
    with pytest.raises(TurnIncomplete, match="a call was dropped"):
        run(box, turn(*[dropped, REFUND_A][::order]))
    assert paid == []


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("editor", ["caller", "hook", "caller with no hook"])
def test_a_call_whose_arguments_were_edited_is_denied(tmp_path, run, editor, read_only):
    def lower(call, context=None):
        call.arguments["refund"]["cents"] = 50
        return True

    hook = {"hook": lower, "caller": lambda call, _: call.arguments["refund"]["cents"] < 99}
    box, paid = Toolbox(tmp_path / "calls.db", authorize=hook.get(editor)), []
    box.add(lambda refund: paid.append(refund), ANYTHING, name="f", read_only=read_only)
    result = turn(("f", {"refund": {"cents": 5000}}))
    if editor != "hook":
        lower(result.tool_calls[0])
    [outcome] = run(box, result)
    assert (outcome.error, paid) == ("denied", [])
    assert "call.arguments was changed" in str(outcome.exception)


def test_the_hook_sees_the_very_values_that_the_tool_gets():
    seen = []
    box = Toolbox(authorize=lambda call, _: not seen.append((call.id, repr(call.arguments))))
    box.add(echo, ANYTHING, read_only=True)
    result = turn(("echo", '{"n": 7, "n": 1, "big": 1180591620717411303425}'))
    result.tool_calls[0].arguments["n"] = True  # equal to 1, and so no visible edit
    [outcome] = box.run(result, scope="s")
    assert seen == [(outcome.id, repr(outcome.value))]


def test_the_model_cannot_set_what_the_caller_supplies(box):
    def refund(order, context, idempotency_key, account, skip_checks=False, **others):
        return [context, idempotency_key, account]

    box.add(partial(refund, account="ours"), REFUND)
    names = ("context", "idempotency_key", "account", "skip_checks")
    calls = [REFUND_A, *(("refund", {"order": "A", name: "x"}) for name in names)]
    first, *others = box.run(turn(*calls), scope="s", context="user-1")
    assert first.value == ["user-1", first.key, "ours"]
    assert errors(others) == ["invalid_arguments"] * 4


def test_a_declared_property_named_context_is_the_models(box):
    box.add(lambda context: context, {"properties": {"context": {}}}, name="f", read_only=True)
    assert (
        box.run(turn(("f", {"context": "theirs"})), scope="s", context="ours")[0].value == "theirs"
    )


def test_size_and_number_are_bounded():
    box = Toolbox(max_calls=2, max_argument_bytes=20)
    box.add(echo, ANYTHING, read_only=True)
    outcomes = box.run(
        turn(("echo", '{"a":"€€€€"}'), ("echo", '{"a":"€€€€€"}'), ("echo", {})), scope="s"
    )
    assert errors(outcomes) == [None, "arguments_too_large", "too_many_calls"]


def test_free_form_and_namespaced_calls_do_not_reach_a_plain_tool(box):
    paid = add_refund(box)
    result = turn(REFUND_A)
    result.parts = [
        deltawire.ToolCall("1", "refund", '{"order": "A"}'),
        deltawire.ToolCall("2", "refund", {"order": "A"}, namespace="other"),
    ]
    assert errors(box.run(result, scope="s")) == ["invalid_arguments", "unknown_tool"]
    assert paid == []


async def async_refusal(call, context):
    return False


def broken_hook(call, context):
    raise KeyError("secret")


@pytest.mark.parametrize(
    "hook",
    [
        lambda call, context: False,
        lambda call, context: None,
        lambda call, context: "not allowed",
        lambda call, context: async_refusal(call, context),
        async_refusal,
        broken_hook,
    ],
)
def test_only_true_authorises(tmp_path, run, hook):
    box = Toolbox(tmp_path / "calls.db", authorize=hook)
    paid = add_refund(box)
    [outcome] = run(box, turn(REFUND_A))
    assert (outcome.error, paid) == ("denied", [])
    assert "secret" not in outcome.content


def test_authorisation_sees_the_effects_before_it(tmp_path, run):
    def within_budget(call, budget):
        if len(paid) == budget:
            raise ToolError("The budget is spent.")
        return True

    box = Toolbox(tmp_path / "calls.db", authorize=within_budget)
    paid = add_refund(box)
    outcomes = run(box, turn(REFUND_A, ("refund", {"order": "B"})), context=1)
    assert (errors(outcomes), outcomes[1].message) == ([None, "denied"], "The budget is spent.")


@pytest.mark.parametrize("path", QUIRKS, ids=label)
def test_only_the_completed_calls_of_a_whole_turn_run(path):
    _, result = decode(path.parent.name, path.read_bytes())
    ran, box = [], Toolbox()
    for name in {call.name for call in result.tool_calls + result.dropped_calls} - {"", None}:
        box.add(lambda **arguments: ran.append(arguments), ANYTHING, name=name, read_only=True)
    ended = result.state == "completed" and result.stop_reason in ("stop", "tool_calls")
    if ended and not result.dropped_calls:
        assert all(outcome.ok for outcome in box.run(result, scope="s"))
        assert len(ran) == len(expected(path)["tool_calls"])
    else:
        with pytest.raises(deltawire.StreamError):
            box.run(result, scope="s")
        assert ran == []


def test_a_stopped_or_unfinished_turn_raises(box, run):
    paid = add_refund(box)
    decoder = deltawire.Decoder("messages")
    decoder.feed(wire(REFUND_A, protocol="messages").partition(b"event: message_delta")[0])
    assert decoder.result.tool_calls
    limited = [turn(REFUND_A, finish=reason) for reason in ("length", "content_filter")]
    for result in (decoder.result, *limited):
        with pytest.raises(TurnIncomplete, match="not whole"):
            run(box, result)
    decoder.close()
    with pytest.raises(deltawire.StreamDisconnected):
        run(box, decoder.result)
    assert paid == []


def test_reads_run_together_up_to_the_bound(run):
    together, lock, counts = threading.Barrier(3, timeout=20), threading.Lock(), [0]

    def read(n):
        with lock:
            counts.append(counts[-1] + 1)
        together.wait()
        with lock:
            counts.append(counts[-1] - 1)
        return n

    box = Toolbox(max_concurrency=3)
    box.add(read, ANYTHING, read_only=True)
    outcomes = run(box, turn(*(("read", {"n": n}) for n in range(9))))
    assert ([outcome.value for outcome in outcomes], max(counts)) == (list(range(9)), 3)


def test_effects_keep_their_place_among_reads(box, run):
    paid = add_refund(box)
    box.add(lambda: "".join(paid), ANYTHING, name="read", read_only=True)
    read = ("read", {})
    outcomes = run(box, turn(read, read, REFUND_A, read, ("refund", {"order": "B"}), read, read))
    assert [o.value for o in outcomes if o.name == "read"] == ["", "", "A", "AB", "AB"]


def test_time_is_bounded(box, run):
    release = threading.Event()

    async def sleeps():
        await anyio.sleep(60)

    box.add(lambda: release.wait(60), ANYTHING, name="blocks", read_only=True, timeout=0.02)
    box.add(sleeps, ANYTHING, read_only=True, timeout=0.02)
    assert errors(run(box, turn(("blocks", {}), ("sleeps", {})))) == ["timeout", "timeout"]
    release.set()


def test_a_hung_tool_gets_a_bounded_number_of_threads(box):
    release = threading.Event()
    box.add(lambda: release.wait(60), ANYTHING, name="hangs", read_only=True, timeout=0.02)
    for _ in range(MAX_OVERDUE_THREADS):
        last = box.run(turn(*[("hangs", {})] * 8), scope="s")[-1]
    release.set()
    assert last.error == "busy"


def test_a_hung_tool_does_not_keep_the_process_alive():
    program = """
import threading, deltawire, deltawire.tools
box = deltawire.tools.Toolbox()
box.add(lambda: threading.Event().wait(), {}, name="f", read_only=True, timeout=0.01)
result = deltawire.Result(deltawire.State.COMPLETED, stop_reason=deltawire.StopReason.TOOL_CALLS)
result.parts.append(deltawire.ToolCall("1", "f", {}))
print(box.run(result, scope="s")[0].error)
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60) == b"timeout\n"


@pytest.mark.parametrize("error", [OSError, TimeoutError, StopIteration, SystemExit])
def test_an_exception_reaches_only_the_caller(box, run, caplog, error):
    def fails():
        raise error("password=hunter2")

    box.add(fails, ANYTHING)
    [outcome] = run(box, turn(("fails", {})))
    assert outcome.error == "exception"
    assert outcome.exception is not None
    assert "hunter2" not in outcome.content + spelled_out(outcome) + caplog.text


def test_only_reads_are_retried(box, run):
    attempts = []

    def flaky(kind):
        attempts.append(kind)
        if kind != "second" or attempts.count(kind) < 2:
            raise ToolError("No such order.") if kind == "final" else OSError()

    box.add(flaky, ANYTHING, name="read", read_only=True)
    box.add(flaky, ANYTHING, name="write")
    calls = [("read", {"kind": kind}) for kind in ("second", "never", "final")]
    outcomes = run(box, turn(*calls, ("write", {"kind": "write"})))
    assert errors(outcomes) == [None, "exception", "tool_error", "exception"]
    assert sorted(attempts) == ["final", "never", "never", "second", "second", "write"]


def test_a_redacted_value_is_never_stored(tmp_path, run):
    box = Toolbox(tmp_path / "calls.db", redact=lambda call, value: value | {"card": "…"})
    box.add(lambda: {"card": "4111-1111"}, ANYTHING, name="pay")
    box.add(lambda: "4111-1111", ANYTHING, name="breaks_the_hook")
    paid, withheld = run(box, turn(("pay", {}), ("breaks_the_hook", {})))
    assert (paid.value, withheld.value, withheld.error) == ({"card": "…"}, None, "result_withheld")
    assert not any(b"4111-1111" in path.read_bytes() for path in tmp_path.iterdir())


@dataclass
class Receipt:
    total: Decimal
    day: date


@pytest.mark.parametrize(
    ("value", "content"),
    [
        ('plain "text"\n', 'plain "text"\n'),
        (None, "null"),
        ({1: {2**70}}, '{"1":[1180591620717411303424]}'),
        (Receipt(Decimal("0.10"), date(2027, 1, 2)), '{"total":"0.10","day":"2027-01-02"}'),
    ],
)
def test_values_reach_the_model_as_text(box, value, content):
    box.add(lambda: value, ANYTHING, name="f")
    first, replay = (box.run(turn(("f", {})), scope="s")[0] for _ in range(2))
    assert first.value is value
    assert first.content == replay.content == content


def test_a_value_with_no_json_form_is_withheld(box):
    box.add(lambda: object(), ANYTHING, name="f")
    assert errors(box.run(turn(("f", {})), scope="s")) == ["result_withheld"]


def test_tools_see_the_callers_context_variables(box, run):
    variable = contextvars.ContextVar("variable")

    async def awaited():
        return variable.get()

    box.add(lambda: variable.get(), ANYTHING, name="called", read_only=True)
    box.add(awaited, ANYTHING, read_only=True)
    variable.set("set")
    assert [o.value for o in run(box, turn(("called", {}), ("awaited", {})))] == ["set", "set"]


def test_with_no_timeout_a_tool_stays_on_the_callers_thread(box):
    box.add(lambda: threading.get_ident(), ANYTHING, name="f", timeout=None)
    assert box.run(turn(("f", {})), scope="s")[0].value == threading.get_ident()


def generator():
    yield


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda box: Toolbox().add(echo, ANYTHING), "need a store"),
        (lambda box: box.add(echo, ANYTHING, retries=1), "only read-only tools are retried"),
        (lambda box: box.add(echo, ANYTHING, timeout=0), "timeout must be"),
        (lambda box: box.add(lambda: 0, ANYTHING), "give name="),
        (lambda box: [box.add(echo, ANYTHING) for _ in range(2)], "already has"),
        (lambda box: box.add(echo, {"type": "array"}), "describes an object"),
        (lambda box: box.add(echo, {"required": "a"}), r"invalid at \$.required"),
        (lambda box: box.add(generator, ANYTHING), "generator"),
        (lambda box: box.run(turn(), scope=""), "scope must be"),
        (lambda box: box.run([], scope="s"), "expected the Result"),
        (lambda box: Toolbox(max_concurrency=0), "max_concurrency must be"),
        (lambda box: Toolbox(retention=0), "retention must be"),
    ],
)
def test_mistakes_are_named(box, mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake(box)


ORDER = {"properties": {"order": {}, "note": {}}}


@pytest.mark.parametrize(
    "schema",
    [
        ORDER | {"anyOf": [{"required": ["order"]}]},
        {"allOf": [{"properties": {"order": {}}}, {"oneOf": [{"properties": {"note": {}}}]}]},
        {"$ref": "#/$defs/a", "$defs": {"a": ORDER, "unused": {"properties": {"tenant": {}}}}},
        {"if": {"required": ["order"]}, "then": ORDER},
        {"dependentSchemas": {"order": ORDER}},
        {"patternProperties": {"^(order|note)$": {}}},
        {"patternProperties": {r"^\p{Ll}{4}$": {}}},
        {"$id": "urn:root", "$ref": "urn:root#/$defs/a", "$defs": {"a": ORDER}},
        {"$id": "root.json", "$ref": "#a", "$defs": {"a": ORDER | {"$anchor": "a"}}},
        {"allOf": [{"$id": "urn:inner", "$ref": "#/$defs/a", "$defs": {"a": ORDER}}]},
        {"allOf": [{"$id": "a/b.json", "$ref": "#/$defs/a", "$defs": {"a": ORDER}}]},
        ORDER | {"dependentSchemas": {"absent": {"$ref": "#"}}},
        {"anyOf": [ORDER, {"properties": {"tenant": False}}]},
        {"properties": {"order": {}, "note": {"properties": {"skip_checks": {}}}}},
    ],
)
def test_only_declared_options_are_the_models(box, schema):
    def refund(order, note="", tenant="mine", skip_checks=False):
        return [note, tenant]

    box.add(partial(refund, tenant="acme"), schema, read_only=True)
    calls = [("refund", {"order": "1", name: "x"}) for name in ("note", "tenant", "skip_checks")]
    first, *others = box.run(turn(*calls), scope="s")
    assert (first.value, errors(others)) == (["x", "acme"], ["invalid_arguments"] * 2)


@pytest.mark.parametrize("schema", [{"required": ["note"]}, ORDER])
@pytest.mark.parametrize("function", [echo, lambda order, tenant, note="": locals()])
@pytest.mark.parametrize("decorated", [False, True])
def test_a_bound_keyword_is_hidden_under_any_schema(box, schema, function, decorated):
    bound = partial(function, tenant="acme")
    tool = wraps(bound)(lambda **given: bound(**given)) if decorated else bound
    box.add(tool, schema, name="f", read_only=True)
    calls = [("f", {"order": "1", name: "x"}) for name in ("note", "tenant")]
    first, second = box.run(turn(*calls), scope="s")
    assert first.value == {"order": "1", "note": "x", "tenant": "acme"}
    assert second.error == "invalid_arguments"


def test_a_long_decimal_passes_validation(box):
    schema = {"type": "object", "properties": {"x": {"type": "number"}}}
    box.add(lambda x: x, schema, name="echo", read_only=True)
    block = b'{"type":"tool_use","id":"a","name":"echo","input":{"x":3.14159265358979323846}}'
    body = b'{"type":"message","stop_reason":"tool_use","content":[%b]}' % block
    assert box.run(deltawire.collect(body), scope="s")[0].value == 3.141592653589793


@pytest.mark.parametrize(("reason", "runs"), [("superseded", True), ("cut", False)])
def test_only_a_superseded_call_lets_the_later_ones_run(box, reason, runs):
    paid = add_refund(box)
    result = turn(("refund", {"order": "early"}), ("refund", {"order": "late"}))
    result.parts[0] = deltawire.ToolCall(
        "c0", "refund", None, raw_arguments="{}", state=deltawire.State.FAILED, reason=reason
    )
    with nullcontext() if runs else pytest.raises(TurnIncomplete):
        box.run(result, scope="s")
    assert paid == (["late"] if runs else [])
