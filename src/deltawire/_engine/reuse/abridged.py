"""Cutting settled entries and large media out of a request's bytes before they are parsed.

    {"messages": [{user}, {call}, {result}, ..., {call}, {result}, {"data": "iVBORw0K...Jggg=="}]}
    {"messages": [{user}, "<token 0>",           {call}, {result}, {"data": "iVB<token 1>g=="}]}

A token is random and never leaves the process, so no client can write one. If it turns up in the
parsed history at the expected index, the bytes in its place were entries of that very array.
"""

import os
from bisect import bisect_right, insort
from typing import NamedTuple

import orjson

from deltawire._base.enums import Json
from deltawire._base.errors import MalformedRequest
from deltawire._core import array_start, dumps, long_runs
from deltawire._engine.reuse.settled import Gap
from deltawire._engine.reuse.toolset import Toolset
from deltawire._model.requests.plain_json import parse_surveyed
from deltawire._model.requests.settling import Settling

_NONCE = os.urandom(12).hex().encode()
_TOKEN, _STAND_IN = _NONCE.decode(), b'"%s",' % _NONCE
MIN_MEDIA_BYTES = 1 << 15
# Media keeps its ends. They hold its type, its format's signature and its padding.
_MEDIA_EDGE = 256

Filler = list[bytes | memoryview]


class Excision(NamedTuple):
    """A range of a request's bytes, and what stands in its place."""

    start: int
    end: int
    stand_in: bytes


class Abridged(NamedTuple):
    """A parsed request, less its gaps and the insides of its large media."""

    body: Json
    text: bytes  # what was parsed
    cuts: list[Excision]
    media: list[memoryview]  # by the number of its token
    survey: int | None = None  # what `survey` found in the value of `text`

    def offsets(self, in_text: list[int]) -> list[int]:
        """Return the offset in the request of each of some in `text`, which are in order."""
        found = in_text
        for start, end, stand_in in self.cuts:
            at, shift = bisect_right(found, start), end - start - len(stand_in)
            if at < len(found):
                found = found[:at] + [offset + shift for offset in found[at:]]
        return found


def abridge(
    content: bytes,
    start: int,
    gaps: tuple[Gap, ...],
    settling: Settling,
    cuts_media: bool,
    toolset: Toolset | None = None,
) -> Abridged | None:
    """Parse a request whose history begins at `start`. Return None if the cuts went wrong."""
    cuts = [Excision(start + g.pieces[0].start, start + g.pieces[-1].end, _STAND_IN) for g in gaps]
    if tools := toolset and _find_tools(content, cuts, toolset):
        insort(cuts, tools)
    text = _with_cuts(content, cuts)
    media: list[memoryview] = []
    if found := cuts_media and _find_media(text, settling):
        for first, last in [(_offset(first, cuts), _offset(last, cuts)) for first, last in found]:
            insort(cuts, Excision(first, last, _token(len(media))))
            media.append(memoryview(content)[first:last])
        text = _with_cuts(content, cuts)
    if (parsed := _parse(text, gaps, settling.history_field, is_cut=bool(cuts))) is None:
        return None
    body, survey = parsed
    if toolset and tools and not _restore_tools(body, toolset):
        return abridge(content, start, gaps, settling, cuts_media)
    if media and _has_token_outside(body, settling.history_field):
        return abridge(content, start, gaps, settling, False, toolset)
    return Abridged(body, text, cuts, media, survey)


def _parse(
    text: bytes, gaps: tuple[Gap, ...], history: str, is_cut: bool
) -> tuple[Json, int | None] | None:
    """Return a body without the tokens of its gaps, and its survey. None if one is out of place."""
    try:
        body, survey = parse_surveyed(text)
        for gap in gaps:
            if body[history].pop(gap.at) != _TOKEN:
                return None
    except (MalformedRequest, LookupError, AttributeError, TypeError):
        if not is_cut:
            raise
        return None  # Only the whole request gives the right error.
    return body, survey


def _has_token_outside(body: Json, history: str) -> bool:
    """Return whether media was cut from a setting, which a reply may restate to the client."""
    try:
        return _NONCE in dumps(body | {history: None})
    except RecursionError:
        return True


def _offset(in_text: int, cuts: list[Excision]) -> int:
    """Return the offset in a request of one in its text with these cuts."""
    for start, end, stand_in in cuts:
        if in_text > start:
            in_text += end - start - len(stand_in)
    return in_text


def _find_tools(content: bytes, gaps: list[Excision], toolset: Toolset) -> Excision | None:
    """Return the cut of all but the last of a request's tools, if they are those of these."""
    # A guess will do, since `_restore_tools` finds out if the bytes were not the tools.
    opening, (first, from_end) = toolset.opening, toolset.place
    if not content.startswith(opening, first):
        first = max(len(content) - from_end, 0)
        if not content.startswith(opening, first):
            first = locate_tools(content, gaps, toolset)
    return Excision(first, first + len(opening), _STAND_IN) if first >= 0 else None


def locate_tools(content: bytes, cuts: list[Excision], toolset: Toolset) -> int:
    """Return the offset at which a request has these tools, or -1. They are next sought there."""
    text = _with_cuts(content, cuts)
    start = array_start(text, toolset.field.encode()) + 1
    start += len(window := text[start : start + 64]) - len(window.lstrip())
    if not content.startswith(toolset.opening, first := _offset(start, cuts)):
        return -1
    toolset.place = first, len(content) - first
    return first


def _restore_tools(body: Json, toolset: Toolset) -> bool:
    """Put the parsed tools in place of their token. Return False if they do not end like these."""
    if dumps(body.get(toolset.field)) != b"[%b%b]" % (_STAND_IN, toolset.last):
        return False
    body[toolset.field] = toolset.tools
    return True


def written(body: Json | list[Json], media: list[memoryview]) -> tuple[bytes, bool]:
    """Return a body's JSON with the media in place of their tokens, and whether it has them all.

    Raises TypeError for a value that orjson cannot write. The library's other writer escapes text
    differently, so the two cannot be mixed.
    """
    text = orjson.dumps(body)
    if not media:
        return text, True
    parts: Filler = [*text.split(_NONCE)]
    numbers = [int(bytes(digits)) for digits in parts[1::2]]
    parts[1::2] = [media[number] for number in numbers]
    return b"".join(parts), len(set(numbers)) == len(media)


def _token(number: int) -> bytes:
    return b"%s%d%s" % (_NONCE, number, _NONCE)


def _with_cuts(content: bytes, cuts: list[Excision]) -> bytes:
    if not cuts:
        return content
    view, done = memoryview(content), 0
    pieces: Filler = []
    for start, end, stand_in in cuts:
        pieces += view[done:start], stand_in
        done = end
    return b"".join([*pieces, view[done:]])


def _find_media(text: bytes, settling: Settling) -> list[tuple[int, int]]:
    """Return the inside of each long string of media. It has no escapes, so it is its own JSON."""
    return [
        (start + _MEDIA_EDGE, end - _MEDIA_EDGE)
        for start, end in long_runs(text, MIN_MEDIA_BYTES)
        if settling.opens_media(text[max(start - 64, 0) : start + 64])
    ]
