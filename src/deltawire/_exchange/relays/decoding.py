"""The way for a stream whose reader wants events, with the interface of a `Translator`."""

from collections.abc import Mapping

from deltawire._base.enums import Limits, ProtocolName
from deltawire._base.errors import ErrorInfo
from deltawire._base.losses import Loss
from deltawire._core import Event, StreamEnded
from deltawire._engine.decoder import Decoder, EndingOptions
from deltawire._model.result import Result
from deltawire._servers.errors import add_headers


class Decoding:
    """Decodes a reply for the tool loop. `headers` are the response's, and complete its error."""

    def __init__(
        self,
        protocol: ProtocolName,
        limits: Limits | None,
        headers: Mapping[str, str],
        think_tags: bool = True,
        ending: EndingOptions | None = None,
    ) -> None:
        self._decoder = Decoder(protocol, limits=limits, think_tags=think_tags, **ending or {})
        self._headers = headers
        self.losses: list[Loss] = []
        self.ended = False
        self.error: ErrorInfo | None = None

    @property
    def result(self) -> Result:
        return self._decoder.result

    def feed(self, chunk: bytes) -> list[Event]:
        return self._noted(self._decoder.feed(chunk))

    def close(self, error: BaseException | None = None) -> list[Event]:
        return self._noted(self._decoder.close(error))

    def fail(self, error: ErrorInfo) -> list[Event]:
        return self._noted(self._decoder.fail(error))

    def heartbeat(self) -> list[Event]:
        return []

    def _noted(self, events: list[Event]) -> list[Event]:
        if events and type(ending := events[-1]) is StreamEnded:
            self.ended, self.error = True, ending.error
            if ending.error and self._headers:
                add_headers(ending.error, self._headers)
        return events
