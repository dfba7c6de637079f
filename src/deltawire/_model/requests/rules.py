"""The half of a protocol's record that concerns requests.

`RequestRules` is all that conversion, the exchange and the tool loop know of a protocol's request
bodies. The other types here are its parts: `Turns` for the tool loop, `Chaining` for stored
responses, and `Correctable` for corrections. A protocol's `request/rules.py` fills them in, and is
imported only when a request is first handled.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from deltawire._base.enums import Json
from deltawire._base.losses import Loss
from deltawire._core import Part
from deltawire._model.requests.fitter import Draft
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport, spell
from deltawire._model.requests.reader import RequestReader
from deltawire._model.requests.settling import Settling
from deltawire._model.requests.state import StateFilter
from deltawire._model.requests.writer import RequestWriter
from deltawire._model.search import SearchForms


class CallAnswer(NamedTuple):
    """The result of one call, as the model is to see it."""

    call_id: str
    content: str | list[Json]  # a list is in the protocol's own form
    is_error: bool
    free_form: bool
    attachments: Sequence[Json] = ()  # messages to follow, with what a result cannot hold


def not_strict(tool: str, at: Path, problem: str) -> ValueError:
    """Return the error for a schema that a provider would reject in a strict tool."""
    return ValueError(f"{tool} cannot be strict, since schema{spell(at)} {problem}")


class Turns(Protocol):
    """What the tool loop needs to know of a protocol. Each protocol's `turns` module is one.

    No function changes its arguments.
    """

    # The field that holds the conversation, and that which names one the server keeps, if any.
    HISTORY_FIELD: str
    STORED_HISTORY_FIELD: str
    # The field that lists the tools, and the one that says which of them the model must call.
    TOOLS_FIELD: str
    CHOICE_FIELD: str

    def define(self, labels: Json, schema: Json, strict: bool, /) -> Json:
        """Return a tool's definition, from its name, description and arguments' schema."""

    def name_of(self, definition: Json, /) -> str | None: ...

    def for_loop(self, request: Json, /) -> Json:
        """Return the fields to set, so that a stream states its usage and can be sent back.

        A field whose value is None is removed.
        """

    def split_history(self, request: Json, /) -> tuple[list[Json], list[Json]]:
        """Return the entries of a request's history: its opening instructions, and the rest."""

    def results_in(self, history: list[Json], /) -> tuple[list[str | list[Json]], list[Json]]:
        """Return each result's content in a history of one turn, and their attachments."""

    def follow(
        self, request: Json, response: Json, answers: Sequence[CallAnswer], chain: bool, /
    ) -> Json:
        """Return the request that continues after a whole response."""

    def unforced(self, choice: object, /) -> object:
        """Return a tool choice like this one that also lets the model answer in words."""

    def client_items(self, native_parts: Sequence[Part], /) -> list[str]:
        """Return the types of the items, other than calls, that wait for the client to act."""


class IdLock(Protocol):
    """Ties an upstream's ids to the client that received them."""

    is_shared: bool

    def lock(self, bare: str, /) -> str: ...

    def unlock(self, shown: str, /) -> str | None: ...

    def is_locked(self, shown: str, /) -> bool: ...


class Chaining(NamedTuple):
    """For a protocol whose requests can name an earlier response in place of the history."""

    previous_field: str
    items_field: str  # holds the conversation. A response may restate any other field.
    is_stored: Callable[[Json], bool]  # whether a request asks for its response to be kept
    # The request with these earlier items in place of the id that stands for them.
    with_history: Callable[[Json, Sequence[Json], LossReport], Json]
    # From a request, its history and its response to all that the next request stands on.
    transcript: Callable[[Json, Sequence[Json], Json], list[Json]]
    # The ids of the items that a request only names, and of those that a response brings.
    referred_ids: Callable[[Json], tuple[str, ...]]
    output_ids: Callable[[Json], tuple[str, ...]]
    # The ids of the items at a transcript's end that its response brought.
    last_output_ids: Callable[[Sequence[Json]], list[str]]
    # The fields of a request in which these items replace the references to them.
    with_items: Callable[[Json, Sequence[Json]], Json]
    # Replaces the ids in a response or an event by their locked forms.
    lock_reply: Callable[[object, IdLock], None]
    # How the name of every field ends that `lock_reply` may change. Other frames are not parsed.
    id_suffix: bytes
    # Raises `NotOwned` for an id that the client does not own.
    unlock_request: Callable[[Json, IdLock], Json]


# What a protocol tells the corrections about its requests, which know no field themselves.


class Weight(Enum):
    """What a request loses with one of its fields."""

    BOOKKEEPING = auto()  # Nothing that the model is asked.
    PREFERENCE = auto()  # How the model answers, but not what it is to do.
    EFFORT = auto()  # A preference that is a level of reasoning.
    EXTENSION = auto()  # No protocol defines it, and a conversion would drop it.
    CAUTION = auto()  # Going without it may do harm, so it goes only if an error names it.
    DEMAND = auto()  # The task itself, which is never given up.
    STRUCTURE = auto()  # It holds the conversation or other fields, or has a mend of its own.


class Field(NamedTuple):
    """A field of a body. In its path, `*` stands for each entry of a list."""

    path: tuple[str, ...]
    value: Any
    weight: Weight


class Medium(NamedTuple):
    """An image, file or sound in a body."""

    path: tuple[str, ...]  # with each index as a string
    kind: str
    fingerprint: str


class Correctable(NamedTuple):
    """How to look at a rejected body. With the defaults, only mends that need no field apply."""

    limit_fields: tuple[str, ...] = ()  # the dotted names of the output limit
    other_limit_field: Mapping[str, str] = {}  # for each such name, the one to try in its place
    needs_limit: bool = True  # whether a request without an output limit is invalid
    # The body's fields, each path once. Schemas and arguments are not entered.
    fields: Callable[[Json], list[Field]] = lambda body: []
    media: Callable[[Json], list[Medium]] = lambda body: []
    # The types and roles of the objects that a path leads through.
    kinds_at: Callable[[Json, Sequence[str]], list[str]] = lambda body, steps: []
    # The types of the hosted web searches that the body offers.
    web_searches: Callable[[Json], list[str]] = lambda body: []
    # The types of all its hosted tools, and whether it has some and all of them only search.
    hosted_tools: Callable[[Json], list[str]] = lambda body: []
    only_searches: Callable[[Json], bool] = lambda body: False
    # The types of its tools and the names of the client's own, in lower case.
    tool_words: Callable[[Json], Collection[str]] = lambda body: ()
    # The optional fields that can be supplied, each with the value that an error must ask for.
    suppliable: Mapping[str, str | None] = {}
    # The values of the settings on which it may depend whether a server takes any one of them.
    preferences: Callable[[Json], object] = lambda body: None
    # Whether a body has the server fetch something, so that a third party can word its error.
    names_url: Callable[[bytes], object] = lambda content: True

    def output_limit(self, body: Json) -> int:
        """Return the most tokens that the body asks for, or 0 if it sets no limit."""
        limits = (_value(body, name) for name in self.limit_fields)
        return max((limit for limit in limits if type(limit) is int), default=0)


def _value(body: Any, field: str) -> Any:
    for key in field.split("."):
        body = body.get(key) if isinstance(body, dict) else None
    return body


class RequestRules(NamedTuple):
    """How a protocol's requests are read, written, continued and relayed."""

    reader: type[RequestReader]
    writer: type[RequestWriter]
    turns: Turns
    # Whether a body lets the server run a tool itself. Such a request is never sent twice, so
    # there is no default: a protocol that forgot this would have its hosted tools run again.
    offers_hosted_tool: Callable[[Json], bool]
    # Texts that are the same in each request of one conversation, by which weights place it.
    conversation_marks: Callable[[Json], list[str]]
    # Where a profile's rules find things in a body, with the table of those rules.
    places: type[Draft] = Draft
    # A small request for each feature of the capability matrix that the protocol has, given an
    # envelope of the target's own state and one of another's.
    examples: Callable[[str, str], Mapping[str, Json]] = lambda own, foreign: {}
    example_state: Mapping[str, object] = {}
    # For a body that stays in its protocol: a shallow copy without other issuers' state.
    filter_state: Callable[[Json, StateFilter], Json] = lambda body, _: body.copy()
    # The body without what no server may be sent again, such as reasoning that has lost its state.
    # It is the same object if nothing had to go. What is malformed is left for the server to judge.
    replayable: Callable[[Json, LossReport], Json] = lambda body, _: body
    # A client can forge an envelope, so its content must have the shape of reasoning.
    is_state: Callable[[Json], bool] = lambda state: False
    # Whether the client expects counts of tokens in its stream.
    wants_usage: Callable[[Json], bool] = lambda body: True
    # Whether the bytes of a whole reply that failed hold the call of a hosted tool.
    shows_hosted_call: Callable[[bytes], object] = lambda reply: False
    # Given a body and whether its reply would be translated: why a relay could not deliver that.
    relay_obstacle: Callable[[Json, bool], Loss | str | None] = lambda body, translated: None
    # For a body that leaves its history to the server: the code of the error, if there is one,
    # after which its client sends the history itself.
    resend_code: Callable[[Json], str | None] = lambda body: None
    # The fields of a response that repeat its request's prompt, which a tool loop does not show.
    echoed_prompt: tuple[str, ...] = ()
    chaining: Chaining | None = None
    # Without this, no web search crosses from or to the protocol.
    search: SearchForms | None = None
    # Without this, no conversion from or to the protocol is reused.
    settling: Settling | None = None
    correctable: Correctable = Correctable()
