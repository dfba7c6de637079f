"""What a Messages history may hold that its next server must not be sent.

`filter_state` opens the recipient's own envelopes, which stand in a thinking block's `signature` or
a redacted one's `data`, and removes the state and handles of other issuers.

When a model is declined in mid-reply, another takes over in the same turn, and a `fallback` block
marks the place. Of what stands before the turn's last such block, Anthropic takes back only the
text and the hosted calls that have their results. A call that is left out gets no result. A block
that is marked `incomplete` is no part of its message at all. The source is the anthropic SDK,
types/beta/beta_fallback_block_param.py and beta_raw_content_block_stop_event.py.

Thinking whose signature a filter dropped is left out too, since Anthropic rejects it. It also
rejects the results of a search that another vendor ran, so those become text.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

from deltawire._base.enums import Json
from deltawire._model.envelopes import DROPPED, WAS_DROPPED, is_sealed
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.state import StateFilter
from deltawire._protocols.common.tool_fields import hosted_as_text
from deltawire._protocols.messages import search

# The indexes of the blocks to leave out, under the `id()` of their message.
Void: TypeAlias = dict[int, set[int]]

HANDLES = ("container", "thread", "resumption")
# Each kind of reasoning block, with the field that holds its opaque state.
CARRIERS = {"thinking": "signature", "redacted_thinking": "data"}
_VOID_BEFORE_FALLBACK = ("thinking", "redacted_thinking", "connector_text", "tool_use")


def replayable(body: Json, report: LossReport) -> Json:
    """The body without superseded blocks, dropped thinking and another vendor's searches."""
    body = _with_searches_as_text(body, report)
    messages = body.get("messages")
    void = superseded(messages, report)
    for at, message, blocks in _contents(messages):
        for index, block in without(blocks, void.get(id(message), set())):
            if isinstance(block, dict) and DROPPED in (block.get("signature"), block.get("data")):
                report.note(("messages", at, "content", index), "reasoning_dropped", WAS_DROPPED)
                void.setdefault(id(message), set()).add(index)
    return _pruned(body, void)


def without_superseded(body: Json, report: LossReport) -> Json:
    """The body without superseded blocks, or itself if it holds none."""
    return _pruned(body, superseded(body.get("messages"), report))


def superseded(messages: Any, report: LossReport) -> Void:
    """Report and return the blocks that are voided or incomplete, with their results."""
    if not _may_have_handover(messages):
        return {}
    contents = list(_contents(messages))
    answered = {_text(block, "tool_use_id") for _, _, blocks in contents for block in blocks}
    void: Void = {}
    void_calls: set[str | None] = set()
    for at, message, blocks in contents:
        kinds = [_text(block, "type") for block in blocks]
        handover = max((i for i, kind in enumerate(kinds) if kind == "fallback"), default=0)
        for index, block in enumerate(blocks):
            is_void = _is_void(block, index < handover, answered, void_calls)
            if call_id := _text(block, "id"):
                # The model that took over may use the same id again, and its call stands.
                (void_calls.add if is_void else void_calls.discard)(call_id)
            if is_void:
                report.note(("messages", at, "content", index), "superseded")
                void.setdefault(id(message), set()).add(index)
    return void


def without(blocks: list[Any], void: set[int]) -> list[tuple[int, Any]]:
    """The blocks that are not void, each with its index."""
    return [(index, block) for index, block in enumerate(blocks) if index not in void]


def _may_have_handover(messages: Any) -> bool:
    """Whether a block may be a fallback or incomplete. Every conversion pays for this loop."""
    try:
        for message in messages:
            if message["role"] == "assistant" and type(blocks := message["content"]) is list:
                for block in blocks:
                    if block["type"] == "fallback" or "incomplete" in block:
                        return True
    except (KeyError, TypeError):
        return True  # The full search copes with a malformed history.
    return False


def _is_void(
    block: Any, precedes_fallback: bool, answered: set[str | None], void_calls: set[str | None]
) -> bool:
    """Whether a block is incomplete, answers a void call, or is voided by a later fallback."""
    if not isinstance(block, dict):
        return False
    if block.get("incomplete") is True or _text(block, "tool_use_id") in void_calls:
        return True
    kind = _text(block, "type") or ""
    is_unanswered = kind.endswith("_tool_use") and _text(block, "id") not in answered
    return precedes_fallback and (kind in _VOID_BEFORE_FALLBACK or is_unanswered)


def _text(block: Any, key: str) -> str | None:
    value = block.get(key) if isinstance(block, dict) else None
    return value if isinstance(value, str) else None


def _contents(messages: Any) -> Iterator[tuple[int, Json, list[Any]]]:
    """Each message that has blocks, with its index and those blocks."""
    for index, message in enumerate(messages if isinstance(messages, list) else ()):
        if isinstance(message, dict) and isinstance(blocks := message.get("content"), list):
            yield index, message, blocks


def _pruned(body: Json, void: Void) -> Json:
    """The body without the void blocks. A message that they leave empty would be rejected."""
    if not void:
        return body
    messages = []
    for message in body["messages"]:
        if id(message) not in void:
            messages.append(message)
        elif kept := [block for _, block in without(message["content"], void[id(message)])]:
            messages.append(message | {"content": kept})
    return body | {"messages": messages}


def finished_blocks(messages: Any) -> set[int]:
    """The `id` of each block of the assistant's that no server has still to act on.

    A paused turn ends the history, and a hosted call that waits for the client has no result yet.
    """
    contents = [(at, blocks) for at, m, blocks in _contents(messages) if m.get("role") != "user"]
    answered = {_text(block, "tool_use_id") for _, blocks in contents for block in blocks} | {None}
    turns = messages if isinstance(messages, list) else []
    last = {_text(message, "role"): at for at, message in enumerate(turns)}
    return {
        id(block)
        for at, blocks in contents
        if at < last.get("user", 0)
        for block in blocks
        if at < last.get("assistant", 0) or _text(block, "id") in answered
    }


def hosted_results(messages: Any) -> set[int]:
    """The `id` of each plain `tool_result` with which a server has answered its own hosted call.

    Z.ai writes these into the assistant's turn, where Anthropic has a type for each tool's result.
    """
    found = set()
    for _, message, blocks in _contents(messages):
        hosted = {_text(b, "id") for b in blocks if _text(b, "type") == "server_tool_use"}
        if hosted and message.get("role") == "assistant":
            results = [b for b in blocks if _text(b, "type") == "tool_result"]
            found |= {id(block) for block in results if _text(block, "tool_use_id") in hosted}
    return found


def names_state(key: str, value: Any) -> bool:
    """Whether one of the `HANDLES` stands for something that a server holds.

    These only ask a server to start keeping something, or not to:

        "thread": {"type": "create"}        "resumption": {"type": "enabled"}
    """
    if key == "container" or not isinstance(value, dict):
        return bool(value)
    if value.get("type") not in ("create", "enabled", "disabled"):
        return True
    return any(value[name] for name in value if name != "type")


def continues_thread(body: Json) -> bool:
    """Whether a request holds only the new messages of a thread that its server is to keep."""
    return "thread" in body and names_state("thread", body["thread"])


def is_state(state: Json) -> bool:
    """Whether an envelope's content, or a block, is a thinking block of either kind."""
    return state.get("type") in ("thinking", "redacted_thinking")


def filter_state(body: Json, state_filter: StateFilter) -> Json:
    """A shallow copy with the recipient's envelopes opened and others' state removed."""
    body = without_superseded(body, state_filter.report)
    filtered = _with_own_handles(body, state_filter)
    filtered["messages"] = messages = []
    for index, message in state_filter.entries(body, "messages"):
        blocks = message.get("content")
        if message.get("role") != "assistant" or not isinstance(blocks, list) or not blocks:
            messages.append(message)
        elif kept := _blocks(blocks, ("messages", index, "content"), state_filter):
            messages.append(message | {"content": kept})
        else:
            state_filter.leave_out("messages", len(messages))
    return filtered


def _with_own_handles(body: Json, state_filter: StateFilter) -> Json:
    """A shallow copy with the container's envelope opened, and others' handles removed."""
    container = body.get("container")
    handles = tuple([key for key in HANDLES if key in body and names_state(key, body[key])])
    name: Any = container.get("id") if isinstance(container, dict) else container
    if not is_sealed(name):
        return state_filter.without_foreign_handles(body, handles)
    filtered = state_filter.without_foreign_handles(body | {"container": None}, handles)
    state = state_filter.open_handle(
        name, "container", lambda s: isinstance(s.get("container"), str)
    )
    if state is None:
        del filtered["container"]
    else:
        name = state["container"]
        filtered["container"] = container | {"id": name} if isinstance(container, dict) else name
    return filtered


def _blocks(blocks: list[Any], path: Path, state_filter: StateFilter) -> list[Any]:
    """The blocks of an assistant's message that the recipient may see, with envelopes opened."""
    kept = []
    # Unsigned blocks directly before an envelope are the earlier sections of its summary.
    sections: list[int] = []

    def settle(is_own: bool | None) -> None:
        kept.extend(
            [blocks[at] for at in sections if state_filter.keeps_unsigned((path, at), is_own)]
        )
        sections.clear()

    for index, block in enumerate(blocks):
        is_thought = isinstance(block, dict) and is_state(block)
        carrier = block.get(CARRIERS[block["type"]]) if is_thought else None
        if is_thought and not carrier:
            sections.append(index)
        elif isinstance(carrier, str) and is_sealed(carrier):
            state = state_filter.open(carrier, (path, index))
            settle(state is not None)
            kept += _opened(block, state, (path, index), state_filter)
        else:
            if sections:
                settle(None)
            if is_thought:
                kept += [block] if state_filter.keeps_untagged((path, index)) else []
            else:
                kept += _other_block(block, (path, index), state_filter)
    settle(None)
    return kept


def _opened(block: Json, state: Json | None, path: Path, state_filter: StateFilter) -> list[Json]:
    """What to send for a block whose envelope held `state`: that, the unsigned text, or nothing."""
    if state:
        return search.blocks_of(state)
    if state == {} and state_filter.keeps_unsigned(path, is_own=True):
        return [block | {CARRIERS[block["type"]]: ""}]
    return []


def _with_searches_as_text(body: Json, report: LossReport) -> Json:
    """The body with text for each search that this library wrote, or itself if it holds none."""
    changed: dict[int, Json] = {}
    for at, message, blocks in _contents(body.get("messages")):
        for index, block in enumerate(blocks):
            if _text(block, "type") in (search.CALL, search.RESULT) and search.is_ours(block):
                if at not in changed:
                    changed[at] = message | {"content": blocks.copy()}
                path = "messages", at, "content", index
                changed[at]["content"][index] = _search_as_text(block, path, report)
    if not changed:
        return body
    return body | {"messages": [changed.get(at, m) for at, m in enumerate(body["messages"])]}


def _search_as_text(block: Json, path: Path, report: LossReport) -> Json:
    """The text block for a call or result that this library wrote. It keeps a cache breakpoint."""
    fields = block.copy()
    marks = {"cache_control": mark} if (mark := fields.pop("cache_control", None)) else {}
    return {"type": "text", "text": hosted_as_text(fields, path, report), **marks}


def _other_block(block: Any, path: Path, state_filter: StateFilter) -> list[Any]:
    """A block that is no thinking, as a list, which is empty for another's compaction."""
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "tool_use":
        state_filter.saw_call(block.get("id"))
    elif kind in (search.CALL, search.RESULT) and search.is_ours(block):
        return [_search_as_text(block, path, state_filter.report)]
    if kind != "compaction":
        return [block]
    # A compaction is the only copy of the history in it, so losing it is no mere hint.
    if is_sealed(sealed := block.get("encrypted_content")):
        state = state_filter.open_handle(sealed, path, lambda state: state.get("type") == kind)
        marks = {key: block[key] for key in block if key == "cache_control"}
        return [state | marks] if state else []
    return [block] if state_filter.keeps_handle(path) else []
