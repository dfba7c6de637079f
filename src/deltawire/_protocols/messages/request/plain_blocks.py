"""The profile rules for a server that reads a Messages request as if it were Chat.

Such a server knows text, images, thinking, calls and results. It skips any other block, and these
fields, without an error:

    {"type": "tool_result", "is_error": true, ...}        "thread": {"type": "continue", ...}

Their rows are in `dialect.py`.
"""

from deltawire._base.enums import Json
from deltawire._model.requests.fitter import excuse_searches
from deltawire._model.requests.media import marker
from deltawire._model.requests.neutral import Media
from deltawire._protocols.common.openai_requests import ERROR_MARKER
from deltawire._protocols.common.places import Places, cache_marks
from deltawire._protocols.common.tool_fields import is_kept
from deltawire._protocols.messages.request.reader import MessagesReader
from deltawire._protocols.messages.request.state import continues_thread, hosted_results

# Other keys decide about documents, and about a system message's changes to the tools.
_PLAIN_BLOCKS = (
    *("text", "image", "thinking", "tool_use", "tool_result"),
    *("document", "tool_addition", "tool_removal"),
)


def drop_thread(places: Places) -> None:
    """Remove the thread. One that is continued stands for history, which the server lacks."""
    if places.body.get("thread"):
        is_handle = continues_thread(places.body)
        why = "the server keeps no threads"
        places.report.note("thread", "state_handle" if is_handle else "hint_dropped", why)
        del places.body["thread"]


def plain_tools(places: Places) -> None:
    """Offer each of the client's tools from the start, and none that a vendor defines."""
    reader, tools = places.reader(places.report), places.tools()
    typed = [tool for tool in tools if tool.get("type") not in (None, "custom")]
    lost = [tool for tool in typed if not is_kept(tool, places.profile)]
    for tool in lost:
        reader.hosted_tool(tool, places.path(tool))
    excuse_searches(places.report, places.profile)
    if lost and (len(lost) == len(tools) or any(map(places.is_forced, lost))):
        places.report.indispensable = {loss.path for loss in places.report.losses[-len(lost) :]}
    places.remove(places.body, "tools", lost)
    for tool in places.tools():
        if tool.pop("defer_loading", None):
            path = places.path(tool), "defer_loading"
            places.report.note(path, "tool_list_changed", "offered from the start")


def withhold_tools(places: Places) -> None:
    """Send no tool if the choice is `none`, which asks the same."""
    if (choice := places.choice()) and choice.mode == "none" and "tools" in places.body:
        places.note("tool_choice", "tool_list_changed", "no tool is sent, so none is called")
        places.set_choice(None)


def plain_blocks(places: Places) -> None:
    """Put in the place of each other block the text that conversion would make of it."""
    if not (blocks := _rarer_blocks(places)):
        return
    reader = MessagesReader(places.report)
    reader.history = places.messages()
    texts = [_as_text(block, places, reader) for block in blocks]
    for block, text in zip(blocks, texts, strict=True):
        marks = cache_marks(block)
        block.clear()
        block.update(type="text", text=text, **marks)
    empty = {id(block) for block in blocks if not block["text"]}
    for holder in (*places.messages(), *places.parts()) if empty else ():
        unwanted = [block for block in places.objects(holder, "content") if id(block) in empty]
        places.remove(holder, "content", unwanted)
    places.remove(places.body, "messages", [m for m in places.messages() if m.get("content") == []])


def _rarer_blocks(places: Places) -> list[Json]:
    parts = places.parts()
    if not (blocks := [block for block in parts if block.get("type") not in _PLAIN_BLOCKS]):
        return []
    answers = hosted_results(places.messages())
    return blocks + [block for block in parts if id(block) in answers]


def _as_text(block: Json, places: Places, reader: MessagesReader) -> str:
    if block.get("type") == "redacted_thinking":
        places.report.note(places.path(block), "reasoning_dropped", "the server has no such block")
        return ""
    read: list[str | Media] = []
    reader.part(block, places.path(block), read)
    for media in read:
        if isinstance(media, Media):
            places.report.note(media.path, "media", "its block becomes text")
    return "\n\n".join([part if isinstance(part, str) else marker(part) for part in read])


def mark_errors(places: Places) -> None:
    """Say in a failed result's text that it failed."""
    for block in places.parts():
        if block.get("type") != "tool_result" or not block.pop("is_error", None):
            continue
        places.report.note(places.path(block), "error_flag")
        if isinstance(content := block.get("content"), list):
            block["content"] = [{"type": "text", "text": f"{ERROR_MARKER} "}, *content]
        else:
            block["content"] = f"{ERROR_MARKER} {content or ''}".rstrip()


def separate_results(places: Places) -> None:
    """Give what follows a user message's results a message of its own, which means the same."""
    placed = []
    for message in places.messages():
        placed.append(message)
        kinds = [block.get("type") for block in places.objects(message, "content")]
        has_results = message.get("role") == "user" and "tool_result" in kinds
        if has_results and (count := kinds[::-1].index("tool_result")):
            placed.append({"role": "user", "content": message["content"][-count:]})
            del message["content"][-count:]
    places.messages()[:] = placed
