"""The profile rules for what only Responses has.

Local servers read a Responses request as if it were Chat: functions, messages, calls and results.
They skip any other tool without an error, and Codex keeps its MCP tools in such a one:

    {"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "read", ...}]}
    -> {"type": "function", "name": "files__read", ...}

Conversion knows a plain form for each of these tools and items, and the way back for the reply. So
`plain_items` has a reader and a writer go over the tools and the history, and no other field.
"""

from collections.abc import Iterable

from deltawire._base.enums import Json
from deltawire._model.requests.fitter import ProfileRule, excuse_searches
from deltawire._model.requests.history import NO_RESULT
from deltawire._model.requests.neutral import Call, CallResult, Path, Request
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.state import Recipient
from deltawire._protocols.common.pairing import Element, Kind, Pairing, headed
from deltawire._protocols.common.places import Places
from deltawire._protocols.common.plain_rules import join_text_parts
from deltawire._protocols.common.result_rules import move_result_media
from deltawire._protocols.common.schema_rules import describe_format, describe_json_mode
from deltawire._protocols.common.tool_fields import is_kept
from deltawire._protocols.responses.request.reader import ResponsesReader
from deltawire._protocols.responses.request.state import HANDLES, is_reference, is_state
from deltawire._protocols.responses.request.writer import ResponsesWriter

_REWRITTEN = ("instructions", "input", "tools", "tool_choice")
_PLAIN_ITEMS = (
    *(None, "message", "reasoning", "function_call", "function_call_output"),
    *("item_reference", "compaction"),  # These have no other form, so the server is to judge them.
)
_NOT_KEPT = "the server keeps no responses"


def list_input(places: Places) -> None:
    """Write an `input` that is one text as the list of one message for which it stands."""
    if isinstance(text := places.body.get("input"), str):
        content = [{"type": places.text_type, "text": text}]
        places.body["input"] = [{"type": "message", "role": "user", "content": content}]
        places.forget_history()


def lower_instructions(places: Places) -> None:
    """Make the first message of the `instructions`."""
    if not places.get("instructions"):
        return
    list_input(places)
    if messages := places.messages():
        places.note("instructions", "reordered", "they became the first message")
        content = places.body.pop("instructions")
        messages.insert(0, {"type": "message", "role": "system", "content": content})


def flatten_functions(places: Places) -> None:
    """Lift the fields out of `function`, in a tool or a choice that has the form of Chat."""
    for tool in places.tools():
        if _is_nested(tool):
            places.report.note(places.path(tool), "tool_list_changed", "it had the form of Chat")
            # Only Responses makes a function strict unless it is told not to.
            tool.update({"strict": False} | tool.pop("function") | tool)
    if _is_nested(choice := places.body.get("tool_choice", {})):
        places.note("tool_choice", "tool_list_changed", "it had the form of Chat")
        places.body["tool_choice"] = {"type": "function", "name": choice["function"].get("name")}


def _is_nested(value: object) -> bool:
    return isinstance(value, dict) and type(value.get("function")) is dict and "name" not in value


def drop_handles(places: Places) -> None:
    """Report as unsupported whatever names a stored response, since the server has none."""
    for field in HANDLES:
        if places.body.pop(field, None):
            places.report.note(field, "state_handle", _NOT_KEPT)
    references = [item for item in places.messages() if is_reference(item)]
    for item in references:
        places.report.note(places.path(item), "state_handle", _NOT_KEPT)
    places.remove(places.body, "input", references)


class _OwnReader(ResponsesReader):
    """Reads a request that stays in its protocol, so that some of it can stay as it is."""

    def __init__(self, report: LossReport, places: Places) -> None:
        super().__init__(report)
        self._profile = places.profile
        self.kept_tools: list[Json] = []

    def hosted_tool(self, source: Json, path: Path) -> None:
        if is_kept(source, self._profile):
            self.kept_tools.append(source)
        else:
            super().hosted_tool(source, path)

    def _reasoning(self, item: Json, path: Path) -> None:
        self.reasoning("", True, item, path)  # As state, it is written back whole.


def plain_items(places: Places) -> None:
    """Write the tools and the history as functions, messages, calls and results."""
    if _is_plain(places):
        return
    body, report = places.body, places.report
    reader = _OwnReader(report, places)
    request = reader.read({"input": []} | {key: body[key] for key in _REWRITTEN if key in body})
    excuse_searches(report, places.profile)
    if not reader.kept_tools:
        report.indispensable = reader.indispensable_tools()
    held = _supply_held_calls(request) if any(map(body.get, HANDLES)) else set()
    recipient = Recipient("responses", "responses", is_state)
    writer = ResponsesWriter(request, recipient, places.profile, report)
    writer.names.wraps_freeform = True
    written = writer.write()
    written["input"] = [
        i for i in written["input"] if i["type"] != "function_call" or i["call_id"] not in held
    ]
    for tool in written.get("tools", ()):
        places.trace(tool, writer.names.tools[tool["name"]].path)
    for item in written["input"]:
        places.trace(item, writer.sources.get(id(item), (item, "input"))[1])
    written["tools"] = [*written.get("tools", ()), *reader.kept_tools] or None
    for key in _REWRITTEN:
        places.put(key, written.get(key))
    places.names = writer.names
    places.forget_history()


def _is_plain(places: Places) -> bool:
    """Whether the body holds nothing that such a server would skip or reject."""
    tools = places.objects(places.body, "tools")
    if not all(t.get("type") == "function" or is_kept(t, places.profile) for t in tools):
        return False
    if any(tool.get("defer_loading") for tool in tools):
        return False
    return all(map(_is_plain_item, places.messages()))


def _is_plain_item(item: Json) -> bool:
    if item.get("role") == "assistant" and "type" not in item:
        return False  # llama.cpp knows such a message only by its type.
    if item.get("role") == "assistant" and isinstance(content := item.get("content"), list):
        return len(content) < 2  # vLLM reads only the first part of such a message.
    return item.get("type") in _PLAIN_ITEMS and not item.get("namespace")


def _supply_held_calls(request: Request) -> set[str]:
    """Put a call before each result whose own call the server holds. Returns their ids."""
    called = {item.id for item in request.items if type(item) is Call}
    held = [i.call_id for i in request.items if type(i) is CallResult and i.call_id not in called]
    request.items[:0] = [Call(call_id, "held", "{}") for call_id in dict.fromkeys(held)]
    return set(held)


def drop_reasoning_text(places: Places) -> None:
    """Remove the reasoning items that hold no encrypted state, if the profile replays none."""
    if places.profile.reasoning_replay:
        return
    thoughts = [item for item in places.messages() if item.get("type") == "reasoning"]
    bare = [item for item in thoughts if not item.get("encrypted_content")]
    for item in bare:
        why = "the profile replays no reasoning text"
        places.report.note(places.path(item), "reasoning_dropped", why)
    places.remove(places.body, "input", bare)


# How a Responses history spells its calls and results, for the rule that pairs them.

_KINDS = {
    **dict.fromkeys(("function_call", "custom_tool_call"), Kind.CALL),
    **dict.fromkeys(("function_call_output", "custom_tool_call_output"), Kind.RESULT),
}


class _ResponsesPairing(Pairing):
    def pieces(self) -> Iterable[Element]:
        for item in self.places.messages():
            kind = str(item.get("type"))
            if kind in _KINDS:
                yield Element(_KINDS[kind], item, item, str(item.get("call_id")))
            elif item.get("role") not in (None, "assistant"):
                yield Element(Kind.USER, item, item)
            elif not kind.endswith(("_output", "_response")):  # Those answer other kinds of call.
                yield Element(Kind.MODEL, item, item)

    def missing_result(self, call: Json) -> Json:
        return {
            "type": f"{call['type']}_output",
            "call_id": call.get("call_id"),
            "output": NO_RESULT,
        }

    def make_text(self, result: Element) -> None:
        content = headed(result.value.get("output"), "input_text")
        result.value.clear()
        result.value.update(type="message", role="user", content=content)

    def tell(self, call: Element, text: str) -> None:
        call.value.clear()
        content = [{"type": "output_text", "text": text}]
        call.value.update(type="message", role="assistant", content=content)


def tell_undefined_calls(places: Places) -> None:
    """Make text of the calls whose tools the request lacks."""
    _ResponsesPairing(places).tell_undefined_calls()


def pair_calls(places: Places) -> None:
    """Give each call a result that follows its turn, and make text of a result without a call."""
    _ResponsesPairing(places).mend()


# These run before the shared rules, which then see the tools as the server will.
EARLY = (
    ProfileRule("loose_forms", list_input, native_only=True),
    ProfileRule("loose_forms", flatten_functions, native_only=True),
    ProfileRule("stored_responses", drop_handles, native_only=True),
    ProfileRule("unpaired_calls", pair_calls, native_only=True),
    ProfileRule("extended_items", plain_items, native_only=True),
    ProfileRule("undefined_calls", tell_undefined_calls),
)
DIALECT = (
    ProfileRule("reasoning_replay", drop_reasoning_text, native_only=True),
    ProfileRule("result_media", move_result_media),
    ProfileRule("json_schema", describe_format),
    ProfileRule("json_mode", describe_json_mode),
    ProfileRule("instructions_field", lower_instructions),
    ProfileRule("text_parts", join_text_parts),
)
