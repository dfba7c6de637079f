"""The record by which a protocol describes itself, and the table of those that are registered.

Code outside `_protocols` asks a record, and never compares a protocol's name. Whatever only some
programs need stands behind a function, so that one which only decodes does not import it.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from deltawire._base.enums import ProtocolName

if TYPE_CHECKING:
    from deltawire._core import Assembler
    from deltawire._model.replies.decoder import ProtocolDecoder
    from deltawire._model.replies.encoder import Encoder
    from deltawire._model.replies.structure import Structure
    from deltawire._model.requests.rules import RequestRules


class Operation(NamedTuple):
    """A path that a protocol's servers have beside that of a reply. `{id}` is a response's id."""

    method: str
    path: str
    has_conversation: bool = False  # its body is a request for a reply, state and all
    optional_list: str | None = None  # a field that such a request needs, and this one may lack
    shows_output: bool = False  # its answer can hold what a model wrote
    # Marks an answer's ids and state with their issuer, given what tags an id and seals state.
    tag: Callable[[Any, Callable[[str], str], Callable[[Any], str]], None] | None = None
    parameters: tuple[str, ...] = ()  # of its query
    cursors: tuple[str, ...] = ()  # those that hold an id, if it lists a client's input
    stream_flag: str | None = None  # the parameter that asks for events
    usage_fields: tuple[str, ...] = ()  # the names of the input and output counts that it spends


class EndingFields(NamedTuple):
    """What the decoder must see of a reply to tell how it ends. Other content may be left out."""

    containers: tuple[bytes, ...]  # the names of objects and arrays, at any depth
    events: tuple[str, ...] = ()  # the types of events, besides errors
    stand_ins: Mapping[bytes, bytes] = {}  # the JSON for containers that cannot just be null


class Endpoint(NamedTuple):
    """Where a protocol is served, and the headers that it asks for."""

    path: str
    # From the path of a base URL to the root of the API, as the vendor's SDK does it.
    root: Callable[[str], str]
    key_header: Callable[[str], dict[str, str]]
    fixed_headers: Mapping[str, str] = {}
    # The only headers of a client that go upstream, and only to one of its own protocol.
    feature_headers: tuple[str, ...] = ()
    models_query: str = ""
    # The fields of a request that the writer of its reply never reads, so they can be freed early.
    prompt_fields: tuple[str, ...] = ()
    # The field of a request whose stream its client may resume from an event's number.
    resume_field: str = ""
    operations: tuple[Operation, ...] = ()
    # A regular expression for the end of the path at which a cloud gives this protocol's replies.
    cloud_path: str = ""
    # The vendor's other methods and paths whose answers never hold what a model wrote. A guard
    # with filters lets only these pass. `{id}` and `{model}` each stand for one step.
    paths_without_output: tuple[tuple[str, str], ...] = ()


class WireProtocol(NamedTuple):
    """All that the rest of the library knows about one protocol."""

    name: ProtocolName
    endpoint: Endpoint
    decoder: "type[ProtocolDecoder]"
    encoder: "Callable[[], type[Encoder[Any]]]"
    requests: "Callable[[], RequestRules]"
    # For `think_tags=False`, in a protocol whose decoder reads those tags.
    tag_keeping_decoder: "Callable[[Assembler], ProtocolDecoder] | None" = None
    # Without these, the limits also fail a reply that passes untouched.
    ending: EndingFields | None = None
    # Without this, filters read every string of the native data, ids and labels included.
    structure: "Callable[[], Structure] | None" = None


class Registry(dict[str, WireProtocol]):
    """The protocols by name, in the order in which detection tries them."""

    def register(self, protocol: WireProtocol) -> None:
        self[protocol.name] = protocol

    def __missing__(self, name: str) -> WireProtocol:
        # Where arguments were swapped, this is a whole stream or a URL with a key.
        is_word = isinstance(name, str) and name.replace("-", "_").isidentifier() and len(name) < 25
        given = repr(name) if is_word or name is None else f"of type {type(name).__name__}"
        raise ValueError(f"unknown protocol {given}: use {', '.join(map(repr, self))}")


# `_protocols` fills it. It stands here because the base classes ask about a reply's source.
PROTOCOLS = Registry()
