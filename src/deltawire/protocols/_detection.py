"""Choosing a decoder from the first frame that tells the protocols apart."""

from deltawire._core import ShapeRule
from deltawire.protocols._reader import Json, Reader
from deltawire.protocols.chat.decoder import ChatReader
from deltawire.protocols.messages.decoder import MessagesReader
from deltawire.protocols.responses.decoder import ResponsesReader

_CANDIDATES = (ChatReader, ResponsesReader, MessagesReader)


class DetectingReader(Reader):
    __slots__ = ()

    event_prefixes = ResponsesReader.event_prefixes + MessagesReader.event_prefixes

    def read(self, payload: Json, event: str) -> ShapeRule | Reader | None:
        kind = payload.get("type") or event
        for candidate in _CANDIDATES:
            if kind.startswith(candidate.event_prefixes) or candidate.is_response(payload):
                reader = candidate(self.stream)
                reader.read(payload, event)
                return reader
        self.read_foreign(kind, payload, event)
        return None

    def read_response(self, response: Json) -> Reader | None:
        for candidate in _CANDIDATES:
            if candidate.is_response(response):
                reader = candidate(self.stream)
                reader.read_response(response)
                return reader
        self.refuse_document(response)
        return None

    def read_done(self) -> Reader | None:
        reader = ChatReader(self.stream)
        reader.read_done()
        return reader


READERS: dict[str | None, type[Reader]] = {
    reader.protocol: reader for reader in (*_CANDIDATES, DetectingReader)
}
