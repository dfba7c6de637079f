"""What an exchange and its driver say to each other: its phases, and the kinds of its output."""

from collections.abc import Awaitable, Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from deltawire._base.enums import Json
from deltawire._core import Event
from deltawire._engine.reuse.unparsed import UnparsedHistory
from deltawire._exchange.descriptions import Inquiry
from deltawire._exchange.headers import Tokens


class Phase(Enum):
    """What an exchange is waiting for."""

    UPLOADING = auto()  # the client's body
    READY = auto()  # the driver's call of `next_request`
    SENT = auto()  # the upstream's status
    ERROR_BODY = auto()
    WHOLE_BODY = auto()
    STREAMING = auto()
    LINGERING = auto()  # the end of a body whose last event has come
    DONE = auto()


class Head(NamedTuple):
    """The start of the client's response. Its body follows as bytes, until the phase is DONE."""

    status: int
    headers: dict[str, str]


class Load(NamedTuple):
    """Read a conversation and single items from the store, and pass them to `receive_history`."""

    response_id: str | None
    item_ids: tuple[str, ...] = ()


class Save(NamedTuple):
    """Store a conversation before the next output, and say in `record.stored` if that worked."""

    response_id: str
    # This may take long, and can be called from any thread.
    items: Callable[[], Sequence[Json | UnparsedHistory]]
    item_ids: tuple[str, ...]  # of the items that a later request may refer to
    size: int  # about how many bytes of the request and its history the store lacks


class FetchToken(NamedTuple):
    """Ask an upstream's key hook, for at most so long, and pass the outcome to `receive_token`."""

    tokens: Tokens
    seconds: float


class Wait(NamedTuple):
    """Await this before the next output or request. Only the gateway asks for it."""

    work: Callable[[], Awaitable[None]]


Output = Head | bytes | list[Event] | Load | Save | FetchToken | Inquiry | Wait
