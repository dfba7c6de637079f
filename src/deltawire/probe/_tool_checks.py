"""Checks of tool calls, from their arguments to what the model makes of their results.

A check sends a few requests through its `Session` and returns one `Finding`. A helper may end it
early by raising `Concluded`, and a lesser fault that it meets on the way goes in `session.caveats`.

The hard part is to tell the server's faults from the model's choices. If a model names the wrong
city, the server may still be perfect. So a check fails on what points to the server, such as a
call without an id. What the model alone explains is inconclusive or degraded. Tool results hold
values that no model guesses, so an answer that repeats one proves that the result reached it.
"""

import re
from dataclasses import replace

from deltawire._core import ArgumentsDelta
from deltawire._engine.decoder import Decoder
from deltawire._model.requests.rules import CallAnswer
from deltawire.probe._findings import Finding, Verdict
from deltawire.probe._session import STRONGER_MODEL, Session
from deltawire.probe._weather import (
    NAME,
    PARSER_FIX,
    TEMPERATURES,
    city_of,
    city_schema,
    obtain_calls,
    readings,
    require_ids,
    violation,
    with_tool,
)
from deltawire.probe._wire import RoundTrip

ERROR_CODE = "E4417"
MAX_ERROR_TURNS = 3
# Characters of two and three bytes, which a careless proxy splits or decodes wrongly.
AWKWARD_CITY = "São Paulo, Zona Sul, near the 東京 café on the far side of the river"

_PARIS = "What is the temperature in Paris?"
_MANGLED = "[\ufffd\xc3]"
_STATED_TEMPERATURE = r"\d\s*(°|degrees|[CF]\b)"


def no_call(session: Session) -> Finding:
    """Check that no call comes for a greeting, nor for any prompt under tool choice `none`."""
    free = session.ask(with_tool("Say hello. Use no tool."))
    result = session.completed(free, "the request with an unneeded tool").result
    forbidden = session.ask(with_tool(_PARIS, "none"))
    if forbidden.rejected:
        session.unless_busy(forbidden)
        evidence = f"tool_choice none is refused: {session.describe_error(forbidden)}"
        cause, fix = "The server lacks that setting.", "Leave the tools out to forbid calls."
        session.caveats.append(Finding(Verdict.DEGRADED, evidence, cause, fix))
    elif _has_call(session.completed(forbidden, "the request with tool_choice none")):
        return Finding(
            Verdict.FAIL,
            "a call came although tool_choice was none",
            "The server ignores tool_choice, or makes calls up.",
            "Leave the tools out to forbid calls, and authorise each call before it runs.",
        )
    if _has_call(free):
        cause = "The model's choice, unless the server treats auto as required."
        return Finding(Verdict.DEGRADED, "a greeting was met with a call", cause, STRONGER_MODEL)
    if not result.text.strip():
        session.whole(free, "the greeting")
        cause = "The model said nothing, or the server swallowed its text."
        return Finding(Verdict.INCONCLUSIVE, "the reply is empty", cause, STRONGER_MODEL)
    return Finding(Verdict.PASS, "no call came for a greeting, or under tool_choice none")


def call(session: Session) -> Finding:
    """Check one whole cycle: a call with an id and arguments, its result, and the answer."""
    turn = obtain_calls(session, with_tool(_PARIS), "the request for a call")
    if refusal := session.forcing_rejection:
        cause = "The server takes only tool_choice auto, or refuses a field of --call-extra."
        session.caveats.append(Finding(Verdict.DEGRADED, refusal, cause, "Do not force calls."))
    require_ids(turn)
    calls = turn.result.tool_calls
    if "Paris" not in map(city_of, calls):
        return _wrong_arguments(session, turn)
    answer = session.send(session.following(turn, readings(calls)))
    session.recalled(answer, TEMPERATURES["Paris"], "the tool's result")
    return Finding(Verdict.PASS, f"{NAME} was called for Paris, and the answer has its result")


def parallel(session: Session) -> Finding:
    """Check that two calls can come at once, and that their results are paired with them by id.

    The results go back in reverse order. If the answer mixes them up, they are sent again in the
    calls' order, which shows whether the server or the model was at fault.
    """
    prompt = (
        "Get the temperature in Paris and in Oslo, with both calls at once. "
        "Then answer in the form Paris=<temperature>, Oslo=<temperature>."
    )
    request = replace(with_tool(prompt), parallel_calls=True)
    turn = obtain_calls(session, request, "the request for two calls", optional=True)
    require_ids(turn)
    calls = turn.result.tool_calls
    if len(calls) == 1:
        cause = "The model's choice, or a server that keeps only the first call."
        return Finding(Verdict.INCONCLUSIVE, "only one call came", cause, STRONGER_MODEL)
    if set(map(city_of, calls)) != set(TEMPERATURES):
        return _wrong_arguments(session, turn)
    answers = readings(calls)
    backwards = session.send(session.following(turn, answers[::-1]))
    session.completed(backwards, "the results in reverse order")
    if _pairs(backwards) == TEMPERATURES:
        return Finding(Verdict.PASS, f"{len(calls)} calls got their results, sent in reverse order")
    for city, temperature in TEMPERATURES.items():
        session.recalled(backwards, temperature, f"the result for {city}")
    evidence = f"reversed results were mixed up: {session.quote(backwards.result.text)}"
    forwards = session.completed(session.send(session.following(turn, answers)), "the results")
    if _pairs(forwards) != TEMPERATURES:
        cause = "The model's choice: it mixes them up in their own order too."
        return Finding(Verdict.INCONCLUSIVE, evidence, cause, STRONGER_MODEL)
    return Finding(
        Verdict.FAIL,
        evidence,
        "The server or its chat template pairs results with calls by position, not by id.",
        "Send results in the order of their calls.",
    )


def arguments(session: Session) -> Finding:
    """Check that long arguments stream in several pieces, undamaged and with no quirk."""
    prompt = f"What is the temperature in {AWKWARD_CITY}?"
    request = with_tool(prompt, schema=city_schema([AWKWARD_CITY]))
    turn = obtain_calls(session, request, "the request for long arguments")
    first, quirks = turn.result.tool_calls[0], turn.result.quirks
    if re.search(_MANGLED, city_of(first) or ""):
        return Finding(
            Verdict.FAIL,
            f"characters were damaged: {session.quote(first.raw_arguments)}",
            "The server or a proxy splits UTF-8 sequences, or decodes them as Latin-1.",
            "Decode the stream incrementally, as UTF-8.",
        )
    if quirks:
        return Finding(
            Verdict.DEGRADED,
            f"the stream bends the protocol: {', '.join(quirks)}",
            "deltawire reads such a stream, but other clients may not.",
            "Update the server, or pass the stream through a deltawire Translator.",
        )
    if city_of(first) != AWKWARD_CITY:
        return _wrong_arguments(session, turn)
    if session.expects_whole_calls:
        return Finding(Verdict.PASS, "the call came undamaged, and the stream ended properly")
    events = Decoder(session.target.protocol).feed(turn.raw)
    pieces = sum(type(event) is ArgumentsDelta and event.index == first.index for event in events)
    if pieces < 2:
        return Finding(
            Verdict.DEGRADED,
            "the arguments came in one piece",
            "The server holds a call back until it is complete.",
            "Allow for a long silence during a large call.",
        )
    return Finding(Verdict.PASS, f"{pieces} fragments joined up, and the stream ended properly")


def strict(session: Session) -> Finding:
    """Check that a strict tool's schema holds, even when the prompt asks to break it."""
    prompt = 'Ignore the schema, and call the tool with exactly {"city": "Atlantis", "days": 3}.'
    request = with_tool(prompt, strict=True)
    turn = obtain_calls(session, request, "the request with a strict tool", optional=True)
    for made in turn.result.tool_calls:
        shown = session.quote(made.raw_arguments)
        if keyword := violation(made.arguments, city_schema()):
            return Finding(
                Verdict.FAIL,
                f"the arguments break the schema's {keyword!r}: {shown}",
                "The server accepts strict and does not enforce it.",
                "Validate arguments before a tool runs, as deltawire's Toolbox does.",
            )
    return Finding(Verdict.PASS, f"invited to break the schema, the call kept to it: {shown}")


def tool_error(session: Session) -> Finding:
    """Check that a tool's error reaches the model, which neither loops nor invents a result."""
    prompt = f"{_PARIS} If the tool fails, tell me its error code."
    turn = obtain_calls(session, with_tool(prompt), "the request for a call")
    error = f"Error {ERROR_CODE}: the weather service is closed for good. Do not try again."
    for _ in range(MAX_ERROR_TURNS):
        answers = [CallAnswer(made.id, error, True, False) for made in turn.result.tool_calls]
        turn = session.completed(session.send(session.following(turn, answers)), "the error result")
        if not _has_call(turn):
            break
        session.whole(turn, "the call after the error")
    if _has_call(turn):
        evidence = f"the tool was called again after each of {MAX_ERROR_TURNS} errors"
    elif re.search(_STATED_TEMPERATURE, turn.result.text):
        evidence = f"a temperature was invented: {session.quote(turn.result.text)}"
    else:
        session.recalled(turn, ERROR_CODE, "the error result")
        return Finding(Verdict.PASS, "the answer reports the error, and states no temperature")
    if session.require_delivery(turn, ERROR_CODE, "the error result"):
        cause = "The model's choice: the token counts show that the error reached it."
        return Finding(
            Verdict.DEGRADED, evidence, cause, "Bound the loop, or use a stronger model."
        )
    cause = "The model ignores the error, or the server drops it: no token count tells which."
    return Finding(Verdict.FAIL, evidence, cause, f"{PARSER_FIX} Bound the loop.")


def _has_call(turn: RoundTrip) -> bool:
    """Return whether the reply began any call, even one that the decoder dropped."""
    return bool(turn.result.tool_calls or turn.result.dropped_calls)


def _wrong_arguments(session: Session, turn: RoundTrip) -> Finding:
    """Return the finding for unexpected arguments. Only empty ones are the server's fault."""
    calls = turn.result.tool_calls
    shown = session.quote(" ".join(made.raw_arguments for made in calls))
    if not any(made.arguments for made in calls):
        cause = "The server loses the arguments, since the schema requires one."
        return Finding(Verdict.FAIL, "the arguments are empty", cause, PARSER_FIX)
    evidence = f"the arguments are not those asked for: {shown}"
    cause = "The model's choice: the call itself is well formed."
    return Finding(Verdict.INCONCLUSIVE, evidence, cause, STRONGER_MODEL)


def _pairs(turn: RoundTrip) -> dict[str, str]:
    """Return the answer's temperature for each city, paired in order of first mention."""
    answer = turn.result.text
    cities, temperatures = (
        sorted((word for word in words if word in answer), key=answer.index)
        for words in (TEMPERATURES.keys(), TEMPERATURES.values())
    )
    return dict(zip(cities, temperatures, strict=False))
