"""The probe's one tool. It never runs: its results are the constants here."""

from collections.abc import Sequence
from dataclasses import replace

from jsonschema_rs import Draft202012Validator

from deltawire._base.enums import Json
from deltawire._core import ToolCall
from deltawire._model.requests.rules import CallAnswer
from deltawire.probe._findings import Concluded, Verdict
from deltawire.probe._session import STRONGER_MODEL, Session
from deltawire.probe._wire import RoundTrip
from deltawire.requests import Message, Request, Tool, ToolChoice

NAME = "get_weather"
# No model guesses these, so an answer that has one has seen the result.
TEMPERATURES = {"Paris": "17.3", "Oslo": "4.6"}
PARSER_FIX = "Check the server's tool-call parser and chat template."


def closed_object(**properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def city_schema(cities: Sequence[str] = tuple(TEMPERATURES)) -> Json:
    return closed_object(city={"type": "string", "enum": list(cities)})


def violation(value: object, schema: Json) -> str | None:
    """The first keyword of the schema that the value breaks."""
    try:
        error = next(Draft202012Validator(schema, offline=True).iter_errors(value), None)
    except ValueError:
        return "type"  # a lone surrogate is no string, and the validator cannot read it
    return None if error is None else str(error.schema_path[-1])


def with_tool(
    prompt: str, mode: str = "auto", schema: Json | None = None, strict: bool = False
) -> Request:
    tool = Tool(NAME, "Get the temperature in one city.", schema or city_schema(), strict)
    return Request(items=[Message("user", prompt)], tools=[tool], tool_choice=ToolChoice(mode))


def force(session: Session, request: Request) -> tuple[RoundTrip, bool]:
    """Ask for a call, and say whether the server took on the duty to make one."""
    if session.target.upstream.profile.tool_choice == "auto":
        session.forcing_rejection = "the profile says that a call cannot be forced"
        return session.ask(request), False
    turn = session.ask(replace(request, tool_choice=ToolChoice("required")))
    if not turn.rejected:
        return turn, True
    session.unless_busy(turn)
    unforced = session.ask(request)
    if not unforced.rejected:
        session.forcing_rejection = f"a forced call is refused: {session.describe_error(turn)}"
    return unforced, False


def obtain_calls(
    session: Session, request: Request, what: str, optional: bool = False
) -> RoundTrip:
    """A whole turn with at least one call of the tool, or the end of the check."""
    turn, forced = force(session, request)
    result = session.whole(turn, what, optional).result
    if not result.tool_calls:
        evidence = f"{what}: no call came, only {session.quote(result.text)}"
        if forced:
            cause = "The server ignores tools or tool_choice, or leaves the call in the text."
            raise Concluded(Verdict.FAIL, evidence, cause, PARSER_FIX)
        cause = "The model's choice, since the server cannot force a call."
        raise Concluded(Verdict.INCONCLUSIVE, evidence, cause, STRONGER_MODEL)
    for call in result.tool_calls:
        if call.name != NAME:
            raise Concluded(
                Verdict.FAIL,
                f"{what}: the call is named {session.quote(call.name)}, not {NAME!r}",
                "The server changes the name, or lets through a tool that was never offered.",
                PARSER_FIX,
            )
    return turn


def require_ids(turn: RoundTrip) -> None:
    for quirk, fault in (("call_id_missing", "has no id"), ("call_id_reused", "repeats an id")):
        if quirk in turn.result.quirks:
            raise Concluded(
                Verdict.FAIL,
                f"a call {fault}",
                "The server does not give each call its own id, so results cannot be paired.",
                "Update the server, or put a deltawire Translator in front, which issues ids.",
            )


def city_of(call: ToolCall) -> str | None:
    city = call.arguments.get("city") if isinstance(call.arguments, dict) else None
    return city if isinstance(city, str) else None


def readings(calls: Sequence[ToolCall]) -> list[CallAnswer]:
    """Return a result for each call. None names its city, so only the id ties it to its call."""
    return [
        CallAnswer(call.id, f"{TEMPERATURES.get(city_of(call) or '', '9.9')} degrees", False, False)
        for call in calls
    ]
