"""Whether the source handles a name: it is in a decoder's own table, or it changes an outcome.

Keeping a field, or reporting it as a loss, is not handling it, since any unknown field gets that.
"""

from deltawire._base.enums import PartKind, State
from deltawire._protocols.chat.decode import calls, content
from deltawire._protocols.chat.decode import decoder as chat
from deltawire._protocols.common import bookkeeping
from deltawire._protocols.common.stops import KNOWN_STOPS
from deltawire._protocols.messages.decode import decoder as messages
from deltawire._protocols.responses.decode import decoder as responses
from deltawire._protocols.responses.decode import items
from deltawire._protocols.responses.request import turns
from tests import support
from tests.vendors.sdk_types import alternatives, fields, words

TABLES = {
    "messages": messages.MessagesDecoder.event_table,
    "responses": responses.ResponsesDecoder.event_table,
}
CALL = {"type": "function_call", "id": "f1", "call_id": "c1", "name": "run", "arguments": "{}"}
TOOL_USE = {"type": "tool_use", "id": "c1", "name": "run", "input": {}}
AT_LIMIT = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}


class _Reader:
    """Stands in for a decoder, which an event table tells of the fields that a handler reads."""

    fields = frozenset()

    def read_extra_fields(self, payload, known):
        self.fields = known

    def read_foreign(self, kind, payload, event):
        """The table has no handler for this type."""


def event_fields(protocol, event):
    reader = _Reader()
    TABLES[protocol].read(reader, {"type": event, "no such field": 1}, "")
    return reader.fields


def outcome(protocol, data):
    """How a reply ended, the calls that may run, and the native parts that stand."""
    result = support.decode(protocol, data)[1]
    standing = [(c.id, c.name, c.namespace, c.raw_arguments) for c in result.tool_calls]
    return result.state, result.stop_reason, standing, [p.raw_kind for p in _natives(result)]


def _natives(result):
    return [p for p in result.parts if p.kind is PartKind.NATIVE and p.state is State.COMPLETED]


def response_of(*output, **ending):
    events = [event for index, item in enumerate(output) for event in support.item(index, item)]
    return support.responses(*events, output=list(output), **ending)


def message_of(*blocks, **extra):
    message = {"type": "message", "content": blocks, "stop_reason": "tool_use"}
    return support.sse(message | extra)


def least_item(model):
    """An item with its labels alone, to be run by the client if it can be."""
    (kind,), defined = words(model, "type"), fields(model)
    item = {"type": kind, "id": "i1"}
    if "call_id" in defined and type(None) not in alternatives(defined["call_id"]):
        item["call_id"] = "c0"
    if "client" in words(model, "execution"):
        item["execution"] = "client"
    if kind in items.ARGUMENT_FIELDS:
        item |= {"name": "run", items.ARGUMENT_FIELDS[kind]: "{}"}
    return item


def waits_for_client(item):
    """Whether the tool loop stops at an item, because somebody else has to answer it."""
    result = support.decode("responses", response_of(item))[1]
    return bool(turns.client_items(_natives(result)))


def _item_outcomes(item):
    """At the end of a whole turn, and before a later call that a limit has cut."""
    replies = (response_of(item), response_of(item, CALL, **AT_LIMIT))
    return [waits_for_client(item), *(outcome("responses", reply) for reply in replies)]


def _matters(found, observe):
    """Whether some value of a field changes what `observe` makes of a reply."""
    values = (*words(found.model, found.name), "other", True, [{"type": "text"}])
    return any(observe({found.name: value}) != observe({}) for value in values)


def _item(found):
    if found.name in (*items.ARGUMENT_FIELDS, *items.SECTION_FIELDS):
        return True
    # An item for the client must stop the loop, and must not outlive a limit that cut it.
    item = least_item(found.model)
    return waits_for_client(item) and not outcome("responses", response_of(item, **AT_LIMIT))[3]


def _item_field(found):
    if found.name in items._READ.get(found.owner, items._LABELS):
        return True
    return _matters(found, lambda field: _item_outcomes(least_item(found.model) | field))


def _item_status(found):
    item = least_item(found.model)
    whole, stated = (_item_outcomes(item | {"status": s}) for s in ("completed", found.name))
    return found.name == "completed" or stated != whole


def _response_field(found):
    if found.name in (*bookkeeping.RESPONSES_RESPONSE, *responses._NOT_NATIVE):
        return True
    return _matters(found, lambda field: outcome("responses", response_of(CALL, **field)))


def _response_status(found):
    """A status that is no known stop word must keep a call from running."""
    data = support.sse({"object": "response", "status": found.name, "output": [CALL]})
    return found.name in KNOWN_STOPS or not outcome("responses", data)[2]


def _message_field(found):
    is_read = found.name in messages._MESSAGE_FIELDS
    return is_read or _matters(found, lambda f: outcome("messages", message_of(TOOL_USE, **f)))


def _block(found):
    """A block is handled if it becomes more than a native part, or if it bears on a call."""
    known, unknown = (
        outcome("messages", message_of(TOOL_USE, TOOL_USE | {"type": kind, "id": "c2"}))
        for kind in (found.name, "no_such_block")
    )
    return known[:3] != unknown[:3] or found.name not in known[3]


def _delta(found):
    block = support.block(0, {"type": "compaction"}, {"type": found.name})
    return not support.decode("messages", support.messages(*block))[1].unknown_events


def _among(names):
    return lambda found: found.name in names


def _event_rules(protocol):
    def is_field(found):
        # The fields of an event that has no handler share the verdict on that event.
        known = event_fields(protocol, found.owner)
        return found.name in known or not known

    def is_event(found):
        if event_fields(protocol, found.name):
            return True
        return outcome(protocol, support.sse({"type": found.name}))[0] is State.FAILED

    return {
        "event": is_event,
        "event field": is_field,
        "stop word": _among(KNOWN_STOPS),
    }


RULES = {
    "chat": {
        "chunk field": _among(chat._CHUNK_FIELDS),
        "choice field": _among(chat._CHOICE_FIELDS),
        "delta field": _among({*content._KNOWN_FIELDS, *bookkeeping.CHAT_DELTA}),
        "call field": _among(calls._FRAGMENT_FIELDS),
        "call type": _among({body for body, _ in calls._BODY_FIELDS}),
        "stop word": _among(KNOWN_STOPS),
    },
    "responses": {
        **_event_rules("responses"),
        "response field": _response_field,
        "response status": _response_status,
        "details field": _among(responses._LIMIT_FIELDS),
        "item": _item,
        "item field": _item_field,
        "item status": _item_status,
        "section": _among({section for _, section, _ in responses._SECTIONS.values()}),
    },
    "messages": {
        **_event_rules("messages"),
        "message field": _message_field,
        "delta": _delta,
        "block": _block,
        "block field": lambda found: (
            found.name in messages._BLOCK_FIELDS.get(found.owner, ["type"])
        ),
        "call field": lambda found: _matters(
            found, lambda field: outcome("messages", message_of(TOOL_USE | field))
        ),
    },
}


def is_handled(protocol, found):
    return RULES[protocol][found.kind](found)
