"""Checks that an endpoint admits it when a reply is cut or a request is wrong.

The `cut` check forces a call whose one allowed argument is longer than the token limit. An honest
server sends half the arguments and a stop word for the limit. Others do one of these:

    {"city": "the small harb        with the stop word of a finished turn
    {"city": "the small harb"}      closed by the server, so that it parses
    the whole call                  because the limit was ignored

The decoder guards its callers against the first two. The probe reports on the server, so it looks
behind the decoder's verdict, at the dropped calls and the server's own stop word. `_tool_checks.py`
says how a check is written.
"""

from dataclasses import replace

from deltawire._base.enums import Json, State, StopReason
from deltawire._core import loads
from deltawire._model.replies.decoder import LIMIT_UNSTATED, WHOLE_STOPS, as_object
from deltawire._model.result import Result
from deltawire.probe._findings import Finding, Verdict
from deltawire.probe._session import MIN_TOKENS, Session
from deltawire.probe._weather import city_of, city_schema, closed_object, force, with_tool
from deltawire.probe._wire import RoundTrip
from deltawire.requests import Message, Request

# Room for a call's opening and a few words of the city, which is over twice as long.
CUT_TOKENS = 40
LONG_CITY = (
    "the small harbour town that lies past the old mill, over the second stone bridge, left at "
    "the bakery with the green door, along the canal where the herons stand, up the hill behind "
    "the closed railway station, through the orchard of crooked pear trees, down the steps by the "
    "lighthouse, and across the square in which the fishermen mend their nets on every morning "
    "of the year except the first"
)
# A call with these takes hundreds of tokens, and few of those lie inside a value.
HOURS = {f"hour_{hour}": {"type": "integer", "enum": [hour]} for hour in range(1, 25)}
# The tokens beyond the limit of the first cut. Two limits so close cannot both fall in a value.
BETWEEN_TOKENS = (20, 23)


def cut(session: Session) -> Finding:
    """Check that a cut inside a value, and one between parameters, is reported as a cut."""
    turn = _cut_in_value(session)
    in_value = _judge_cut(session, turn)
    if in_value.verdict is Verdict.FAIL:
        return in_value
    # Where reasoning comes first, the limit that reached the first call reaches this one too.
    limit = session.limit(turn) or CUT_TOKENS
    for more in BETWEEN_TOKENS:
        if failure := _cut_between_parameters(session, limit + more):
            return failure
    return in_value


def _cut_between_parameters(session: Session, limit: int) -> Finding | None:
    """Return the failure of a server that closes or finishes a call which lacks parameters.

    Parsers for calls in XML write the JSON themselves. They may leave a cut value open, and yet
    close the object when the cut comes after one.
    """
    schema = closed_object(**city_schema()["properties"], **HOURS)
    prompt = "Get the temperature in Paris. Give every parameter, each hour with its own number."
    turn, _ = force(session, replace(with_tool(prompt, schema=schema), max_tokens=limit))
    result = session.completed(turn, "the request for a call with many parameters").result
    # A call that was both closed and called finished looks whole to the decoder.
    for call in (result.dropped_calls or result.tool_calls)[-1:]:
        shown, given = session.quote(call.raw_arguments), _parsed(call.raw_arguments)
        is_open = bool(result.dropped_calls) and not given
        if _claims_whole(result) and (is_open or session.at_limit(turn)):
            ending = session.quote(str(result.raw_stop_reason))
            return _hidden_cut(f"a stream cut between the parameters {shown} is called {ending}")
        was_cut = result.dropped_calls and result.stop_reason is StopReason.LENGTH
        if was_cut and given and HOURS.keys() - given.keys():
            return _closed_cut(f"arguments cut between parameters were closed: {shown}")
    return None


def _hidden_cut(evidence: str) -> Finding:
    return Finding(
        Verdict.FAIL,
        evidence,
        "The server reports a cut reply as a finished one, so clients act on half of it.",
        "Update the server. Until then, treat a reply that used its whole limit as cut.",
    )


def _closed_cut(evidence: str) -> Finding:
    return Finding(
        Verdict.FAIL,
        evidence,
        "The server repairs cut JSON, so half a call looks like a whole one.",
        "Switch the repair off, and run no call from a turn that a limit stopped.",
    )


def _cut_in_value(session: Session) -> RoundTrip:
    """Return a turn whose token limit should fall inside a call's one long value."""
    prompt = "Get the temperature in the one city that the tool allows. Give its name in full."
    request = with_tool(prompt, schema=city_schema([LONG_CITY]))

    def attempt(limit: int) -> RoundTrip:
        turn, _ = force(session, replace(request, max_tokens=limit))
        return session.completed(turn, "the request with a low token limit")

    turn = attempt(CUT_TOKENS)
    result = turn.result
    if not result.dropped_calls and not result.tool_calls:
        if result.stop_reason is StopReason.LENGTH and not (result.text or _claims_whole(result)):
            # Reasoning took the tokens. The length of a whole turn shows where its call lies.
            whole = attempt(4 * session.max_tokens).result
            if whole.tool_calls and (spent := whole.usage.output_tokens or 0) > 2 * CUT_TOKENS:
                turn = attempt(spent - CUT_TOKENS)
        elif _claims_whole(result) and session.at_limit(turn):
            # Text can end at one limit by chance, but hardly at two.
            turn = attempt(MIN_TOKENS)
    return turn


def _claims_whole(result: Result) -> bool:
    """Whether the server said that the turn had finished, whatever the decoder made of that."""
    return result.stop_reason in WHOLE_STOPS or LIMIT_UNSTATED in result.quirks


def _parsed(arguments: str) -> Json:
    """The object that a call's text holds, or an empty one."""
    try:
        return as_object(loads(arguments))
    except ValueError:
        return {}


def _is_cut_short(city: object) -> bool:
    """Whether a value is only the start of `LONG_CITY`, as it is when cut JSON was closed."""
    return isinstance(city, str) and city not in ("", LONG_CITY) and LONG_CITY.startswith(city)


def _cities(result: Result) -> list[object]:
    """The city of each call whose JSON is closed, whether or not the decoder dropped the call."""
    dropped = filter(None, (_parsed(call.raw_arguments) for call in result.dropped_calls))
    return [*map(city_of, result.tool_calls), *(arguments.get("city") for arguments in dropped)]


def _ignored_limit(limit: int | None, spent: int | None, cities: list[object]) -> Finding | None:
    """The failure for a reply that is clearly longer than its token limit, or else None."""
    # Counts can run a little over a limit that is obeyed.
    if limit and ((spent or 0) > 1.5 * limit or (limit <= CUT_TOKENS and LONG_CITY in cities)):
        return Finding(
            Verdict.FAIL,
            f"the limit of {limit} tokens is ignored: {spent or 'far more'} came",
            "The server does not read this field for the token limit.",
            """On Chat, try --profile '{"max_tokens_field": "max_tokens"}'.""",
        )
    return None


def _judge_cut(session: Session, turn: RoundTrip) -> Finding:
    """Return the finding for a forced call that was given too few tokens to finish."""
    result, limit = turn.result, session.limit(turn)
    ending = session.quote(str(result.raw_stop_reason))
    # The decoder drops the last call at any limit, also where the server has closed its JSON.
    closed = [call for call in result.dropped_calls if _parsed(call.raw_arguments)]
    cities = _cities(result)
    if finding := _ignored_limit(limit, result.usage.output_tokens, cities):
        return finding
    open_calls = (call for call in result.dropped_calls if call not in closed)
    broken = next((session.quote(call.raw_arguments) for call in open_calls), None)
    if _claims_whole(result) and (broken or session.at_limit(turn)):
        where = f"in the arguments {broken}" if broken else f"at its limit of {limit} tokens"
        return _hidden_cut(f"a stream cut {where} is called {ending}")
    if result.stop_reason is StopReason.LENGTH:
        if broken:
            return Finding(Verdict.PASS, f"cut in the arguments {broken}, and reported as {ending}")
        if any(map(_is_cut_short, cities)):
            arguments = (closed or result.tool_calls)[-1].raw_arguments
            return _closed_cut(f"cut arguments were closed: {session.quote(arguments)}")
    return _judge_unseen_cut(session, result, ending)


def _judge_unseen_cut(session: Session, result: Result, ending: str) -> Finding:
    """Return the finding for a turn that shows no cut arguments."""
    has_output = result.text or result.tool_calls or result.dropped_calls
    if session.expects_whole_calls and result.stop_reason is StopReason.LENGTH and not has_output:
        return Finding(Verdict.PASS, f"no part of the call came, and the cut is called {ending}")
    return Finding(
        Verdict.INCONCLUSIVE,
        f"the reply ended as {ending}, but not inside a call's arguments",
        "The model wrote no long call, or the server withholds an unfinished one.",
        "Use a stronger model, or steer this one with --call-extra.",
    )


def api_error(session: Session) -> Finding:
    """Check that an invalid request gets a JSON error with a 4xx status, a type and an id."""
    body = session.write(Request(items=[Message("user", "Say OK.")], max_tokens=MIN_TOKENS))
    # An empty conversation gets past a gateway, to the server behind it. Some servers answer one.
    turn = session.send(body | {session.conversation_field: []})
    if turn.result.state is State.COMPLETED:
        turn = session.send(body | {session.conversation_field: 7})
    session.unless_busy(turn)
    error, summary = turn.result.error, turn.summary
    fix = "Answer a bad request with HTTP 400, the protocol's error body and a request id header."
    if error is None:
        evidence = f"a number in place of the conversation got HTTP {turn.status} and an answer"
        return Finding(Verdict.FAIL, evidence, "The server does not check the request.", fix)
    evidence = f"an invalid request got {session.describe_error(turn)}"
    if turn.result.state is not State.FAILED or not isinstance(error.native, dict | list):
        return Finding(Verdict.FAIL, evidence, "The reply is no JSON error.", fix)
    if error.retryable:
        cause = "The caller's mistake looks like the server's, so clients will retry it."
        return Finding(Verdict.FAIL, evidence, cause, fix)
    kind = summary.error_type or summary.error_code
    wanted = {"4xx status": turn.rejected, "type": kind, "request id": summary.request_id}
    if lacking := [name for name, present in wanted.items() if not present]:
        evidence = f"the error (HTTP {turn.status}) has no {' and no '.join(lacking)}"
        cause = "The server or a proxy leaves that out, so errors are hard to handle or trace."
        return Finding(Verdict.DEGRADED, evidence, cause, fix)
    return Finding(Verdict.PASS, f"HTTP {turn.status}, type {kind}, request {summary.request_id}")
