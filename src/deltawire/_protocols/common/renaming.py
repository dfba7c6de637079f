"""Renaming the tools of a request that stays in its protocol, as a conversion always does.

An MCP client makes names such as `mcp__plugin_docs_server__search.pages`, which may be longer or
have other characters than a server takes. `Names` chooses others, and the reply's calls get the
client's names back.
"""

from collections.abc import Iterator

from deltawire._base.enums import Json
from deltawire._model.requests.names import Names
from deltawire._model.requests.neutral import Tool
from deltawire._protocols.common.places import Places

_CALLS = ("function_call", "tool_use")


def rename_tools(places: Places) -> None:
    """Give each function a name of at most 64 letters, digits, `_` and `-`, wherever it stands."""
    tools = places.tools()
    # The rule for `extended_items` flattens namespaces, and names every tool as it does so.
    if places.names or any(tool.get("type") == "namespace" for tool in tools):
        return
    defined = [(tool, "function.name" if "function" in tool else "name") for tool in tools]
    names = Names(needs_letter=True)
    names.define([Tool(name) for tool, field in defined if (name := _name(places, tool, field))])
    for holder, field in (*defined, *_uses(places)):
        if (name := _name(places, holder, field)) and (new := names.upstream_name(name)) != name:
            places.report.note(places.path(holder), "renamed", f"the tool's name is now {new}")
            places.put(field, new, holder)
            places.names = names


def _name(places: Places, holder: Json, field: str) -> str | None:
    name = places.get(field, holder)
    return name if isinstance(name, str) else None


def _uses(places: Places) -> Iterator[tuple[Json, str]]:
    """Yield each call, reference and choice that may name a tool, with the dotted field for it."""
    messages = places.messages()
    yield from ((call, "function.name") for call in places.objects_in(messages, "tool_calls"))
    for entry in (*messages, *places.parts()):
        if entry.get("type") in _CALLS or entry.get("role") == "tool":
            yield entry, "name"
        elif entry.get("type") == "tool_reference":
            yield entry, "tool_name"
    yield from ((places.body, f"tool_choice.{field}") for field in ("name", "function.name"))
