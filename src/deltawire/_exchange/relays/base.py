"""The interface through which an exchange reads a reply as it arrives.

A relay takes the upstream's bytes and returns what the client is to get. Which one is used is
settled when the upstream's status arrives, and from then on the exchange treats them all alike:

    Translating   decodes the stream and writes it afresh, in the client's protocol
    Decoding      returns events and not bytes, for the tool loop
    Passthrough   returns the upstream's own frames, and only watches them     (passthrough.py)
    LongBody      the same for a JSON response that is too large to hold       (skimming.py)

`wrappers.py` has three more, which each change what another relay returns.
"""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Generic, TypeVar

from deltawire._base.enums import Json
from deltawire._base.errors import ErrorInfo
from deltawire._base.losses import Loss
from deltawire._core import Event, StreamEnded
from deltawire._engine.decoder import Decoder
from deltawire._engine.translator import Translator
from deltawire._exchange.answers import STREAM_HEADERS
from deltawire._model.result import Result
from deltawire._servers.errors import add_headers

if TYPE_CHECKING:
    from deltawire._engine.filters.adapters import FilteredDecoder

Piece = TypeVar("Piece", bytes, list[Event])


class Relay(Generic[Piece]):
    """Carries one reply. Each method returns the next piece for the client, which may be empty.

    A relay does not raise for what the upstream sent. It ends, and its last piece shows the error.
    """

    __slots__ = ()

    ended: bool  # whether the client's reply is over, so that nothing more is to be fed
    error: ErrorInfo | None  # the failure that the client was shown
    losses: list[Loss]
    # Whether the client gets the upstream's own bytes, and so also any that follow the last event.
    is_transparent = False
    headers = STREAM_HEADERS  # those that tell the client the form of the pieces

    @property
    def has_waiting_opening(self) -> bool:
        """Whether opening events are held back, which the next heartbeat would release."""
        return False

    @property
    def result(self) -> Result:
        """What the reply has held so far."""
        raise NotImplementedError

    def feed(self, chunk: bytes, /) -> Piece:
        """Take a chunk of the upstream's body. Once a piece has left, a driver may keep this."""
        raise NotImplementedError

    def close(self, error: BaseException | None = None) -> Piece:
        """End the reply, since the upstream's body has ended or has broken with this error."""
        raise NotImplementedError

    def fail(self, error: ErrorInfo) -> Piece:
        """End the reply with an error that was found on this side."""
        raise NotImplementedError

    def heartbeat(self) -> Piece:
        """Return something to send during a silence, which the client will ignore."""
        raise NotImplementedError

    def final_response(self) -> Json | None:
        """Return what a store needs of a completed stream's last event, if this relay wrote it."""
        return None


class Translating(Relay[bytes]):
    """A `Translator` as a relay."""

    __slots__ = ("_output", "_translator", "feed")

    # `feed` and `ended` are used for every chunk. As the translator's own compiled method and as
    # an `attrgetter`, neither runs any Python code.
    feed: Callable[[bytes], bytes]
    if not TYPE_CHECKING:
        ended = property(attrgetter("_output.closed"))
        error = property(attrgetter("_translator.error"))
        losses = property(attrgetter("_translator.losses"))

    def __init__(self, translator: Translator) -> None:
        self._translator, self._output = translator, translator._encoder._out
        self.feed = translator.feed

    @property
    def result(self) -> Result:
        return self._translator.result

    def close(self, error: BaseException | None = None) -> bytes:
        return self._translator.close(error)

    def fail(self, error: ErrorInfo) -> bytes:
        return self._translator.fail(error)

    def heartbeat(self) -> bytes:
        return self._translator.heartbeat()

    def final_response(self) -> Json | None:
        return self._translator._final_response()


class Decoding(Relay[list[Event]]):
    """A `Decoder` as a relay. The response's `headers` add their request id and delay to errors."""

    def __init__(self, decoder: "Decoder | FilteredDecoder", headers: Mapping[str, str]) -> None:
        self._decoder, self._headers = decoder, headers
        self.ended, self.error, self.losses = False, None, []

    @property
    def result(self) -> Result:
        return self._decoder.result

    def feed(self, chunk: bytes, /) -> list[Event]:
        return self._noted(self._decoder.feed(chunk))

    def close(self, error: BaseException | None = None) -> list[Event]:
        return self._noted(self._decoder.close(error))

    def fail(self, error: ErrorInfo) -> list[Event]:
        return self._noted(self._decoder.fail(error))

    def heartbeat(self) -> list[Event]:
        return []

    def _noted(self, events: list[Event]) -> list[Event]:
        """Return the events, having noted whether they end the stream."""
        if events and type(ending := events[-1]) is StreamEnded:
            self.ended, self.error = True, ending.error
            if ending.error and self._headers:
                add_headers(ending.error, self._headers)
        return events
