"""What the protocols spell alike about web search.

The id of a search that this library wrote bears a mark, as in `srvtoolu_dw_5f1c...`. A client sends
such a search back in its history, where no vendor would take it: Anthropic checks each result's
`encrypted_content`, and OpenAI looks the id up. The mark lets it become text instead.
"""

import os
from collections.abc import Collection, Mapping
from typing import Any

from deltawire._base.enums import Json
from deltawire._core import as_object
from deltawire._model.requests.neutral import Path, Request
from deltawire._model.requests.plain_json import objects_of
from deltawire._model.requests.policy import quoted
from deltawire._model.requests.reader import RequestReader
from deltawire._model.search import Citation, WebSearch

_PLACE_FIELDS = ("city", "region", "country", "timezone")


def new_id(prefix: str) -> str:
    """Return an id for a search that another protocol's server ran. `prefix` has the mark."""
    return prefix + os.urandom(12).hex()


def text(value: object) -> str:
    """Return a string of a reply, or "" for anything else."""
    return value if isinstance(value, str) else ""


def titled(entries: object) -> dict[str, str]:
    """Return the URL and title of each entry that has a URL."""
    return {url: text(e.get("title")) for e in objects_of(entries) if (url := text(e.get("url")))}


def is_search_tool(tool: object) -> bool:
    return text(as_object(tool).get("type")).startswith("web_search")


def is_alone(body: Json) -> bool:
    """Whether the only entry of a body's `tools` is a web search."""
    tools = body.get("tools")
    return isinstance(tools, list) and len(tools) == 1 and is_search_tool(tools[0])


def only_search(body: Json) -> tuple[Json, Path] | None:
    """Return the web search among a body's tools and its path, if there is exactly one."""
    tools = enumerate(body.get("tools") or ())
    found = [(tool, ("tools", index)) for index, tool in tools if is_search_tool(tool)]
    return found[0] if len(found) == 1 else None


def domains(source: Json, key: str, path: Path, reader: RequestReader) -> list[str]:
    """Return a list of domains. Raises `MalformedRequest` for anything else."""
    return reader.only_strings(reader.maybe(source, key, list, path) or [], (path, key))


def bare_search_obstacle(offer: WebSearch, request: Request) -> str:
    """Return why a search that takes no domains and no functions cannot be sent, if so."""
    if offer.allowed_domains or offer.blocked_domains:
        return "the target has no limit on domains"
    return "the target cannot search beside functions" if request.tools else ""


def read_settings(
    offer: WebSearch,
    source: Json,
    path: Path,
    known: Collection[str],
    hints: Mapping[str, str | None],
) -> None:
    """Account for an offer's fields. `hints` gives each optional one's neutral name, if any.

    Any other field may narrow what can be searched, and so keeps the offer from crossing.
    """
    for key, value in source.items():
        if key in known or value in (None, [], {}):
            continue
        if key not in hints:
            offer.obstacle = f"only its own protocol has {quoted(key)}"
        elif name := hints[key]:
            offer.hints[name] = (_place(value) if name == "location" else value), (path, key)
        else:
            offer.unknown_hints.append((path, key))


def _place(location: Any) -> Json:
    """Return a user's location in the flat form of Messages and Responses. Chat nests it."""
    fields = as_object(as_object(location).get("approximate") or location)
    return {"type": "approximate"} | {key: fields[key] for key in _PLACE_FIELDS if fields.get(key)}


def read_url_citation(annotation: Json, length: int) -> Citation | None:
    """Read an annotation of OpenAI's. One without a span, as xAI's are, covers its whole text."""
    fields = as_object(annotation.get("url_citation")) or annotation
    if annotation.get("type") != "url_citation" or not (url := text(fields.get("url"))):
        return None
    start, end = fields.get("start_index"), fields.get("end_index")
    if not (type(start) is int and type(end) is int and 0 <= start < end <= length):
        start, end = 0, length
    return Citation(url, text(fields.get("title")), start, end)


def url_citation(citation: Citation, offset: int = 0) -> Json:
    """Return the fields of OpenAI's annotation, for a text that follows `offset` characters."""
    return {
        "url": citation.url,
        "title": citation.title or citation.url,
        "start_index": offset + citation.start,
        "end_index": offset + citation.end,
    }
