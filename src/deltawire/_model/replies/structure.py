"""How a protocol tells a filter which places of its native JSON need not be read.

Filters read every string of native data, since any may repeat what they masked. But a masked id or
signature would break the next request. A key's name does not tell the two apart:

    {"type": "server_tool_use", "name": "web_search", "input": {"name": "Ada Lovelace"}}

The first `name` is a label, and the second is the model's output. So a protocol lists whole paths,
in a `Structure` that filters get from its record. Whatever it does not list is read, keys included.
"""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

from deltawire._base.enums import Json
from deltawire._core import Part, ToolCall
from deltawire._model.protocol import PROTOCOLS
from deltawire._model.replies.decoder import as_object


class Unread(Enum):
    """Why the value at a place passes a filter unread."""

    LABEL = auto()  # an id, a word or count of the protocol, or opaque state
    MEDIA = auto()  # an image or a file, provided that it is base64


# The keys that the protocol defines in an object, each with what stands below it. A list has the
# places of its entries. An empty mapping stands for text, or for data of any form.
PlaceMap = Mapping[str, "PlaceMap | Unread"]
UNKNOWN: PlaceMap = {}


def places(labels: str = "", texts: str = "", media: str = "") -> PlaceMap:
    """Build the tree of places from dotted paths, which blanks separate."""
    tree: dict[str, Any] = {}
    for paths, reason in ((texts, None), (labels, Unread.LABEL), (media, Unread.MEDIA)):
        for path in paths.split():
            *parents, key = path.split(".")
            node = tree
            for parent in parents:
                node = node.setdefault(parent, {})
            node[key] = reason or node.get(key, {})
    return tree


class Spelling(NamedTuple):
    """How a protocol spells the data that accompanies a text, and the body of an error."""

    error: PlaceMap
    # From the block or item of a part to a copy without its text, or None if nothing is left.
    without_text: Callable[[object], Json | None]
    # Whether a citation gives offsets in the answer, which any change of the answer makes wrong.
    points_into_text: Callable[[object], bool]
    # From a part's logprobs to the text that their tokens spell out, in UTF-8.
    logprob_text: Callable[[list[object]], bytes]
    # The same from the tokens as they are written, which is inexact for one within a character.
    logprob_tokens: Callable[[list[object]], str]


class Structure(NamedTuple):
    """What filters must know of a protocol's native data. With the defaults they read all of it."""

    response: PlaceMap = UNKNOWN
    # From the path under which a decoder keeps a response's field to its name in `response`.
    field_name: Callable[[str], str] = str
    # The fields that spell out the output token by token, and that no part can vouch for.
    token_fields: frozenset[str] = frozenset()
    usage: PlaceMap = UNKNOWN
    annotation: PlaceMap = UNKNOWN
    # The places of a part's block or item by its type, and those of any other type.
    parts: Mapping[str, PlaceMap] = {}
    other_part: PlaceMap = UNKNOWN
    # The places of an event within a native part, and whether it holds just a piece of a text.
    event: PlaceMap = UNKNOWN
    is_fragment: Callable[[Json], bool] = lambda event: True
    # Whether a native part stands in the model's output, and so ends the text before it.
    has_native_output: bool = True
    # A native part without its offsets in the answer, which any change of the answer makes wrong.
    without_offsets: Callable[[Json], Json] = lambda native: native
    # The call that a native part asks its client to run or approve. None means that it asks none.
    as_call: Callable[[Part], ToolCall | None] = lambda part: None
    # Whether the client runs an item just as it stands, so that a masked one would do other things.
    is_run_by_client: Callable[[Json], bool] = lambda item: False
    # Without this, the spelling of the first registered protocol that has one is assumed.
    spelling: Spelling | None = None

    def of_part(self, native: object) -> PlaceMap:
        """The places of a part's block or item."""
        kind = as_object(native).get("type")
        return self.parts.get(kind, self.other_part) if isinstance(kind, str) else self.other_part


@cache
def structure_of(source: str | None) -> tuple[Structure, Spelling]:
    """What a protocol's record says of its native data. With no source, no place is exempt.

    A stream can fail before it shows its protocol, and a caller's own result may name none. Such
    data is read in the first spelling that is registered.
    """
    load = PROTOCOLS[source].structure if source else None
    structure = load() if load else Structure()
    others = (entry.structure().spelling for entry in PROTOCOLS.values() if entry.structure)
    return structure, structure.spelling or next(filter(None, others))
