"""Cutting settled entries and large media out of a request's bytes before they are parsed.

    {"messages": [{user}, {call}, {result}, ..., {call}, {result}, {"data": "iVBORw0K...Jggg=="}]}
    {"messages": [{user}, "<token 0>",           {call}, {result}, {"data": "iVB<token 1>g=="}]}

A token is random and never leaves the process, so no client can write one. If it turns up in the
parsed history at the expected index, the bytes in its place were entries of that very array.
"""

import os
from typing import NamedTuple

import orjson

from deltawire._base.enums import Json
from deltawire._base.errors import MalformedRequest
from deltawire._core import loads, long_runs
from deltawire._engine.conversion import parse_body
from deltawire._engine.reuse.settled import Gap, Piece
from deltawire._model.requests.settling import Settling

_NONCE = os.urandom(12).hex().encode()
MIN_MEDIA_BYTES = 1 << 15
# Media keeps its ends. They hold its type, its format's signature and its padding.
_MEDIA_EDGE = 256

Filler = list[bytes | memoryview]


class Cut(NamedTuple):
    """A range of a request's bytes, and what stands in its place."""

    start: int
    end: int
    stand_in: bytes


class Abridged(NamedTuple):
    """A parsed request, less its gaps and the insides of its large media."""

    body: Json
    text: bytes  # what was parsed
    cuts: list[Cut]
    media: list[memoryview]  # by the number of its token

    def offset(self, in_text: int) -> int:
        """Return the offset in the request of one in `text`."""
        for start, end, stand_in in self.cuts:
            if in_text > start:
                in_text += end - start - len(stand_in)
        return in_text


def abridge(
    content: bytes, start: int, gaps: tuple[Gap, ...], settling: Settling, cuts_media: bool
) -> Abridged | None:
    """Parse a request whose history begins at `start`. Return None if the cuts went wrong."""
    stand_in = b'"%s",' % _NONCE
    cuts = [Cut(start + g.pieces[0].start, start + g.pieces[-1].end, stand_in) for g in gaps]
    text = _with_cuts(content, cuts)
    media: list[memoryview] = []
    if cuts_media and (found := _find_media(text, settling)):
        view, around = memoryview(content), Abridged({}, text, cuts.copy(), [])
        for number, (first, last) in enumerate(found):
            cuts.append(cut := Cut(around.offset(first), around.offset(last), _token(number)))
            media.append(view[cut.start : cut.end])
        cuts.sort()
        text = _with_cuts(content, cuts)
    try:
        body = parse_body(text)
        for gap in gaps:
            if body[settling.history_field].pop(gap.at) != _NONCE.decode():
                return None
    except (MalformedRequest, LookupError, AttributeError, TypeError):
        if not cuts:
            raise
        return None  # Only the whole request gives the right error.
    return Abridged(body, text, cuts, media)


def entries_of(piece: Piece, content: bytes, start: int) -> list[Json]:
    """Parse a piece of the history that begins at `start`."""
    entries: list[Json] = loads(b"[%s0]" % content[start + piece.start : start + piece.end])
    return entries[:-1]


def written(body: Json, media: list[memoryview]) -> tuple[bytes, bool]:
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


def _with_cuts(content: bytes, cuts: list[Cut]) -> bytes:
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
