"""The record by which a protocol describes itself, and the table of those that are registered.

Code outside `_protocols` asks a record, and never compares a protocol's name. Whatever only some
programs need stands behind a function, so that one which only decodes does not import it.

Every request for a reply names a model and says whether the reply is to be streamed. Protocols
differ in where they put those two values:

    POST /v1/chat/completions                         {"model": "m", "stream": true, ...}
    POST /v1/models/m:streamGenerateContent?alt=sse   {...}

The rest of the library therefore carries them beside the body, as an `Ask`, and only an `Endpoint`
reads them from a request or writes them into one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from deltawire._base.enums import Json, ProtocolName
from deltawire._base.errors import MalformedRequest

if TYPE_CHECKING:
    from deltawire._core import Assembler
    from deltawire._model.replies.decoder import ProtocolDecoder
    from deltawire._model.replies.encoder import Encoder
    from deltawire._model.replies.structure import Structure
    from deltawire._model.requests.rules import RequestRules


# It is given a body, the request's headers, which it may edit, and the model's name. It returns the
# body in another form.
Pack = Callable[[Json, dict[str, str], str | None], Json]


def model_in_path(model: str | None) -> str:
    """Return a model's name with the escapes for a path. Raises `MalformedRequest` for a bad one.

    A client chooses the name, and must not be able to lead its request to another of the
    upstream's paths. A slash stays, as in `vendor/model`, but a step such as `..` is not taken.
    """
    from urllib.parse import quote

    if not model:
        raise MalformedRequest("model", "a name, which the upstream needs in its URL", "none")
    if not model.isprintable() or {"", ".", ".."} & set(model.split("/")):
        raise MalformedRequest("model", "a name that can stand in a URL's path", "another")
    return quote(model)


class Ask(NamedTuple):
    """The model that a request names, and whether it asks for a stream."""

    model: str | None = None
    stream: bool = False
    in_array: bool = False  # A client wants the stream as one JSON array, and not as SSE.


class AskInUrl(NamedTuple):
    """How a protocol writes an `Ask` as a path under the API's root and a query, and reads it."""

    # It is given the model's name with its escapes, and the stream flag.
    write: Callable[[str, bool], tuple[str, str]]
    # It is given a decoded path and the query. None means that the path asks for no reply.
    read: Callable[[str, str], Ask | None]


class ModelList(NamedTuple):
    """How a protocol's servers answer `GET /models`."""

    read: Callable[[bytes], list[str] | None]  # None means that the body is no such list
    write: Callable[[list[str]], Json]
    query: str = ""  # what makes a server list all its models on one page
    # It is given what `write` returned and each name's window or None, and adds those to the list.
    add_windows: Callable[[Json, Mapping[str, int | None]], None] | None = None


class Operation(NamedTuple):
    """Something that a protocol's servers do besides replying, such as counting tokens.

    In `path`, `{id}` stands for a response's id and `{model}` for a model's name.
    """

    method: str
    path: str
    meaning: str  # what it answers with, as the reference says it
    has_conversation: bool = False  # its body is a request for a reply, state and all
    optional_list: str | None = None  # a field that such a request needs, and this one may lack
    shows_output: bool = False  # its answer can hold what a model wrote
    # Marks an answer's ids and state with their issuer, given what tags an id and seals state.
    tag: Callable[[Any, Callable[[str], str], Callable[[Any], str]], None] | None = None
    parameters: tuple[str, ...] = ()  # of its query
    cursors: tuple[str, ...] = ()  # the parameters that hold an id, if it lists a client's input
    stream_flag: str | None = None  # the parameter that asks for events
    usage_field: str = ""  # the object of its answer that counts the tokens which it spent
    count_fields: tuple[str, ...] = ()  # the names there of the input and the output count
    deleted: Callable[[str], Json] | None = None  # its answer for an id, if it deletes a response


class Counter(NamedTuple):
    """How a server counts the tokens of a request in one protocol, for a client of any."""

    path: str  # If an `Operation` has it too, the gateway's clients can ask for a count there.
    request_fields: tuple[str, ...]  # those of a request for a reply that it takes
    count_field: str  # of its answer
    other_fields: Mapping[str, Any] = {}  # what each answer holds besides
    is_beside_root: bool = False  # The path stands beside `/v1`, and not under it.
    is_at_host: bool = False  # The path is the URL's whole path.
    takes_bearer: bool = False  # The key goes as a bearer token, whatever header a reply takes.
    escape: Callable[[str | None], str] = model_in_path  # for `{model}` in the path
    # Where it takes no plain request for a reply, these write its own form and read a client's.
    pack: Pack | None = None
    unpack: Callable[[Json], Json] | None = None


class EndingFields(NamedTuple):
    """What the decoder must see of a reply to tell how it ends. Other content may be left out."""

    containers: tuple[bytes, ...]  # the names of objects and arrays, at any depth
    events: tuple[str, ...] = ()  # the types of events, besides errors
    stand_ins: Mapping[bytes, bytes] = {}  # the JSON for containers that cannot just be null
    # A pattern that any JSON with a call for the client matches. By default all JSON may have one.
    call_pattern: bytes = b""


class Endpoint(NamedTuple):
    """Where a protocol is served, and the headers that it asks for."""

    # The path of a reply under the API's root. With `ask_in_url` it is only shown to people.
    path: str
    # From the path of a base URL to the root of the API, as the vendor's SDK does it.
    root: Callable[[str], str]
    # From a key to the header that carries it. The gateway looks for a client's key there too.
    key_header: Callable[[str], dict[str, str]]
    # A protocol has either these two fields in its requests' bodies, or `ask_in_url`.
    model_field: str = ""
    stream_field: str = ""
    ask_in_url: AskInUrl | None = None
    # Returns the fields without which a stream would lack the token counts of a whole reply.
    stream_counts: Callable[[], Json] = dict
    # The parameter of the query in which a client may give its key instead. Upstreams get none.
    key_parameter: str = ""
    # The roots under which the gateway serves this protocol.
    served_roots: tuple[str, ...] = ("/v1",)
    fixed_headers: Mapping[str, str] = {}
    # Headers that show a client to be of this protocol, where the path that it asks for does not.
    telling_headers: tuple[str, ...] = ()
    # The only headers of a client that go upstream, and only to one of its own protocol.
    feature_headers: tuple[str, ...] = ()
    model_list: ModelList | None = None
    # The fields of a request that the writer of its reply never reads, so they can be freed early.
    prompt_fields: tuple[str, ...] = ()
    # For the limit on a request's values: the members, at any depth, whose strings hold JSON that
    # conversion may parse, and those whose strings hold media in base64.
    json_text_fields: tuple[str, ...] = ()
    media_fields: tuple[str, ...] = ()
    # The members, at any depth, that hold a call's arguments as JSON. No path quotes their keys.
    argument_fields: tuple[str, ...] = ()
    # For each profile key that chooses between forms of this protocol, the names of those forms.
    forms: Mapping[str, tuple[str, ...]] = {}
    # The field of a request whose stream its client may resume from an event's number.
    resume_field: str = ""
    operations: tuple[Operation, ...] = ()
    counter: Counter | None = None
    # In a cloud's variant, these turn the protocol's own request into the cloud's, and back.
    pack: Pack | None = None
    unpack: Pack | None = None
    # The vendor's other methods and paths whose answers never hold what a model wrote. A guard
    # with filters lets only these pass. `{id}` and `{model}` each stand for one step.
    paths_without_output: tuple[tuple[str, str], ...] = ()

    def model_of(self, body: Json, in_url: Ask) -> str | None:
        """Return the model that a request names, in its URL or in its body."""
        model = in_url.model if self.ask_in_url else body.get(self.model_field)
        return model if isinstance(model, str) else None

    def is_streamed(self, body: Json, in_url: Ask) -> bool:
        """Return whether a request asks for a stream, in its URL or in its body."""
        return in_url.stream if self.ask_in_url else body.get(self.stream_field) is True

    def model_in_body(self, model: str | None) -> Json:
        """Return the field by which a body names this model, if the protocol has such a field."""
        return {} if model is None or self.ask_in_url else {self.model_field: model}

    def stream_in_body(self) -> Json:
        """Return the fields by which a body asks for a stream that says all a whole reply would."""
        return {} if self.ask_in_url else {self.stream_field: True, **self.stream_counts()}

    def locate(self, ask: Ask) -> tuple[str, str]:
        """Return the path and query of a request for a reply. Raises as `model_in_path` does."""
        if self.ask_in_url is None:
            return self.path, ""
        return self.ask_in_url.write(model_in_path(ask.model), ask.stream)


@dataclass(eq=False, repr=False)
class WireProtocol:
    """All that the rest of the library knows about one protocol."""

    name: ProtocolName
    endpoint: Endpoint
    load_decoder: "Callable[[], type[ProtocolDecoder]]"
    encoder: "Callable[[], type[Encoder[Any]]]"
    requests: "Callable[[], RequestRules]"
    # For `think_tags=False`, in a protocol whose decoder reads those tags.
    tag_keeping_decoder: "Callable[[Assembler], ProtocolDecoder] | None" = None
    # Without this, a reply that passes untouched is decoded in full, and so is held to `Limits`.
    ending: EndingFields | None = None
    # Without this, filters read every string of the native data, ids and labels included.
    structure: "Callable[[], Structure] | None" = None
    # The endpoint as each cloud varies it, by the names in `_servers/clouds.py`. Only what sends or
    # receives HTTP asks these, so a conversion's body is always the protocol's own.
    clouds: Mapping[str, Endpoint] = field(default_factory=dict)
    # Whether a body that came with no URL can be this protocol's. The last registered is asked
    # first, so a new protocol need only know its own.
    is_request: Callable[[Json], bool] = field(kw_only=True)

    @cached_property
    def decoder(self) -> "type[ProtocolDecoder]":
        """The decoder's class, whose files are imported at the first use."""
        return self.load_decoder()


class Registry(dict[str, WireProtocol]):
    """The protocols by name, in the order in which detection tries them."""

    def register(self, protocol: WireProtocol) -> None:
        self[protocol.name] = protocol

    def forms(self, key: str) -> tuple[str, ...]:
        """Return the forms that a profile key can choose between, in any of the protocols."""
        names = (name for each in self.values() for name in each.endpoint.forms.get(key, ()))
        return tuple(dict.fromkeys(names))

    def __missing__(self, name: str) -> WireProtocol:
        # Where arguments were swapped, this is a whole stream or a URL with a key.
        is_word = isinstance(name, str) and name.replace("-", "_").isidentifier() and len(name) < 25
        given = repr(name) if is_word or name is None else f"of type {type(name).__name__}"
        raise ValueError(f"unknown protocol {given}: use {', '.join(map(repr, self))}")


# `_protocols` fills it. It stands here because the base classes ask about a reply's source.
PROTOCOLS = Registry()
