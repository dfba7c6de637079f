"""The half of a protocol's record that concerns requests.

What the tool loop asks of each protocol's `turns` module.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from deltawire._base.enums import Json
from deltawire._base.losses import Loss
from deltawire._core import Part
from deltawire._model.requests.fitter import RequestFitter
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport, spell
from deltawire._model.requests.reader import RequestReader
from deltawire._model.requests.state import StateFilter
from deltawire._model.requests.writer import RequestWriter


class Answer(NamedTuple):
    """The result of one call, as the model is to see it."""

    call_id: str
    content: str | list[Json]  # a list is in the protocol's own form
    is_error: bool
    free_form: bool
    attachments: Sequence[Json] = ()  # messages to follow, with what a result cannot hold


def not_strict(tool: str, at: Path, problem: str) -> ValueError:
    """The error for a schema that a provider would refuse in a strict tool."""
    return ValueError(f"{tool} cannot be strict, since schema{spell(at)} {problem}")


class Turns(Protocol):
    """No function changes its arguments. Those that return fields return the ones to replace."""

    # The field that holds the conversation, and that which names one the server keeps, if any.
    HISTORY_FIELD: str
    STORED_HISTORY_FIELD: str

    def define(self, labels: Json, schema: Json, strict: bool, /) -> Json:
        """A tool's definition, from its name and description and the schema of its arguments."""

    def name_of(self, definition: Json, /) -> str | None: ...

    def for_loop(self, request: Json, /) -> Json:
        """The fields that make a streamed response state its usage, and fit to be sent back."""

    def results_in(self, history: list[Json], /) -> tuple[list[str | list[Json]], list[Json]]:
        """The content of each result in a history of one turn's calls, and their attachments."""

    def follow(
        self, request: Json, response: Json, answers: Sequence[Answer], chain: bool, /
    ) -> Json:
        """The request that continues after a whole response."""

    def unforced(self, choice: object, /) -> object:
        """The tool choice that also lets the model answer."""

    def client_items(self, native_parts: Sequence[Part], /) -> list[str]:
        """The types of the items, other than tool calls, that wait for the client to act."""


class IdLock(Protocol):
    """Ties an upstream's ids to the client that received them."""

    is_shared: bool

    def lock(self, bare: str, /) -> str: ...

    def unlock(self, shown: str, /) -> str | None: ...

    def is_locked(self, shown: str, /) -> bool: ...


class Chaining(NamedTuple):
    """For a protocol whose requests can name an earlier response in place of the history."""

    previous_field: str
    is_stored: Callable[[Json], bool]
    with_history: Callable[[Json, Sequence[Json], LossReport], Json]
    # From a request, its history and its response to all that the next request stands on.
    transcript: Callable[[Json, Sequence[Json], Json], list[Json]]
    # The ids of the items that a request only names, and of those that a response brings.
    referred_ids: Callable[[Json], tuple[str, ...]]
    output_ids: Callable[[Json], tuple[str, ...]]
    # The fields of a request in which these items replace the references to them.
    with_items: Callable[[Json, Sequence[Json]], Json]
    # The whole response, from the data of a stream's last event.
    final_response: Callable[[Json], Json]
    lock_reply: Callable[[object, IdLock], None]
    # Raises `NotOwned` for an id that the client does not own.
    unlock_request: Callable[[Json, IdLock], Json]


class RequestRules(NamedTuple):
    """How a protocol's requests are read, written, continued and relayed."""

    reader: type[RequestReader]
    writer: type[RequestWriter]
    turns: Turns
    fitter: type[RequestFitter] = RequestFitter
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
    wants_usage: Callable[[Json], bool] = lambda body: True
    offers_hosted_tool: Callable[[Json], bool] = lambda body: False
    shows_hosted_call: Callable[[bytes], object] = lambda reply: False
    # Given a body and whether its reply would be translated: why a relay could not deliver that.
    relay_obstacle: Callable[[Json, bool], Loss | str | None] = lambda body, translated: None
    chaining: Chaining | None = None
