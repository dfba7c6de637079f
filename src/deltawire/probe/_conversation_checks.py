"""Checks of what a conversation carries: instructions, a schema, earlier turns and reasoning.

A server can accept a field and then leave it out of the model's prompt, with no error. So these
checks plant a word that no model would guess, and ask for it back:

    system: Our team's flower is marigold.
    user:   Name our team's flower and stone.

An answer with the word proves that it arrived. An answer without it proves nothing, since a weak
model forgets. The server's count of input tokens then decides: if that stays the same when the text
is made longer, the server dropped it. `_tool_checks.py` says how a check is written.
"""

from dataclasses import replace

from deltawire._core import loads
from deltawire._model.requests.profile import MIN_THINKING_BUDGET
from deltawire.probe._findings import Concluded, Finding, Verdict
from deltawire.probe._session import STRONGER_MODEL, Session
from deltawire.probe._weather import city_schema, readings, violation, with_tool
from deltawire.requests import Instruction, Message, OutputFormat, Request

SYSTEM_WORD, DEVELOPER_WORD, MEMORY_WORD = "marigold", "quartz", "tamarind"

_REMEMBER = f"My code word is {MEMORY_WORD}. Reply only with OK."
_RECALL = "What is my code word?"


def text(session: Session) -> Finding:
    """Check that a system and a developer instruction both reach the model."""

    def request(role: str) -> Request:
        # The question comes a turn later, as instructions hold for the whole conversation.
        return Request(
            items=[
                Instruction(f"Our team's flower is {SYSTEM_WORD}."),
                Instruction(f"Our team's stone is {DEVELOPER_WORD}.", role),
                Message("user", "Hello."),
                Message("assistant", "Hello."),
                Message("user", "Name our team's flower and stone."),
            ]
        )

    turn = session.ask(request("developer"))
    if turn.rejected:
        session.unless_busy(turn)
        evidence = f"the developer role is refused: {session.describe_error(turn)}"
        cause = "The server knows only the system role."
        fix = "Send system messages, or set developer_role = false in the profile."
        session.caveats.append(Finding(Verdict.DEGRADED, evidence, cause, fix))
        turn = session.ask(request("system"))
    answer = session.completed(turn, "the request with instructions").result.text.lower()
    if SYSTEM_WORD not in answer and DEVELOPER_WORD not in answer:
        # The check may end at the first word, as the model's choice, and that would hide this.
        session.require_delivery(turn, DEVELOPER_WORD, "the developer message")
    session.recalled(turn, SYSTEM_WORD, "the system message")
    session.recalled(turn, DEVELOPER_WORD, "the developer message")
    return Finding(Verdict.PASS, "the answer has the words from both instructions")


def structured(session: Session) -> Finding:
    """Check that the server enforces an output schema, and does not just accept it."""
    # The prompt asks for prose, so only the schema can bring about JSON.
    question = Message("user", "In one short sentence, what is the capital of France?")
    request = Request(items=[question], output=OutputFormat(city_schema(), "capital"))
    turn = session.whole(session.ask(request), "the request with a schema", optional=True)
    answer = turn.result.text
    try:
        keyword = violation(loads(answer), city_schema())
        fault = keyword and f"breaks the schema's {keyword!r}"
    except ValueError:
        fault = "is not JSON"
    if fault:
        return Finding(
            Verdict.FAIL,
            f"the answer {fault}: {session.quote(answer)}",
            "The server accepts an output schema and does not enforce it.",
            "Switch on constrained decoding, or validate each answer and ask again.",
        )
    return Finding(Verdict.PASS, f"the answer validates: {session.quote(answer)}")


def continuity(session: Session) -> Finding:
    """Check that the model sees an earlier turn, both replayed and, if possible, named by id."""
    opening = Request(items=[Message("user", _REMEMBER)])
    first = session.completed(session.ask(opening), "the first turn")
    second = session.send(session.following(first, say=_RECALL))
    try:
        session.recalled(second, MEMORY_WORD, "the replayed turn")
    except Concluded as stop:
        session.caveats.append(stop.finding)
    if not (chaining := session.rules.chaining):
        return Finding(Verdict.PASS, "the word was recalled by replay")
    return _chained(session, replace(opening, hints={"store": True}), chaining.previous_field)


def _chained(session: Session, opening: Request, field: str) -> Finding:
    """Return the finding for a turn that names the stored response before it in `field`."""
    turn = session.ask(opening)
    if not turn.rejected:
        if not session.completed(turn, "the stored turn").result.id:
            cause = "The server names no response, so none can be continued."
            return Finding(Verdict.DEGRADED, "the response has no id", cause, "Replay the history.")
        turn = session.send(session.following(turn, say=_RECALL, chain=True))
    if turn.rejected:
        session.unless_busy(turn)
        return Finding(
            Verdict.DEGRADED,
            f"{field} is refused: {session.describe_error(turn)}",
            "The server keeps no conversations.",
            "Replay the history, or put deltawire serve --store in front.",
        )
    result = session.completed(turn, "the chained turn").result
    if MEMORY_WORD in result.text.lower():
        return Finding(Verdict.PASS, f"the word was recalled by replay and by {field}")
    alone = {name: value for name, value in turn.body.items() if name != field}
    counted = result.usage.input_tokens
    if counted and session.input_tokens(alone) == counted:
        return Finding(
            Verdict.FAIL,
            f"{field} is ignored: the input is {counted} tokens with or without it",
            "The server accepts the id and answers without the history.",
            "Replay the history instead.",
        )
    evidence = f"the chained answer lacks {MEMORY_WORD!r}: {session.quote(result.text)}"
    cause = "Probably the model's choice: no token count shows that the history was lost."
    return Finding(Verdict.INCONCLUSIVE, evidence, cause, STRONGER_MODEL)


def reasoning(session: Session) -> Finding:
    """Check that reasoning comes back, and that the server accepts it in the next request."""
    prompt = "If 391 is prime, get the temperature in Oslo. If not, get the one in Paris."
    # Messages refuses to force a call while the model thinks.
    request = replace(with_tool(prompt), effort="medium", max_tokens=4 * session.max_tokens)
    if session.target.upstream.profile.thinking == "budget":
        limit = MIN_THINKING_BUDGET + session.max_tokens
        request = replace(request, thinking_budget=MIN_THINKING_BUDGET, max_tokens=limit)
    what = "the request for reasoning"
    turn = session.completed(session.ask(request), what, optional=True)
    result = turn.result
    opaque = any(part.opaque for part in result.parts)
    if not opaque and not result.reasoning:
        if spent := result.usage.reasoning_tokens:
            return Finding(
                Verdict.DEGRADED,
                f"{spent} reasoning tokens were counted, and no reasoning came back",
                "The server withholds the state, so the model starts afresh after each call.",
                "Use a protocol that returns it, such as Responses.",
            )
        return Finding(
            Verdict.UNSUPPORTED,
            "no reasoning came back",
            "The model does not reason, or the server does not return it.",
            "For a model that reasons, switch on the server's reasoning parser.",
        )
    calls = session.whole(turn, what).result.tool_calls
    replay = session.send(session.following(turn, readings(calls), "" if calls else "Go on."))
    if replay.rejected:
        session.unless_busy(replay)
        return Finding(
            Verdict.FAIL,
            f"its own reasoning is refused on replay: {session.describe_error(replay)}",
            "The state is altered on the way, or the replay reaches another account or backend.",
            "Pass signatures and encrypted content on unchanged, and pin the conversation's route.",
        )
    session.completed(replay, "the replay")
    form = "opaque state" if opaque else "text"
    return Finding(Verdict.PASS, f"reasoning came back as {form} and was accepted on replay")
