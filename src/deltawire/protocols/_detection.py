"""Choosing a decoder from the first frame that tells the protocols apart."""

from deltawire._core import Assembler, ShapeRule
from deltawire.protocols._reader import Json, Reader
from deltawire.protocols.chat.decoder import ChatReader
from deltawire.protocols.messages.decoder import MessagesReader
from deltawire.protocols.responses.decoder import ResponsesReader

_CANDIDATES = (ChatReader, ResponsesReader, MessagesReader)


class DetectingReader(Reader):
    """Reads until a frame shows the protocol, and then hands the stream to that one's reader."""

    __slots__ = ("chat",)

    event_prefixes = ResponsesReader.event_prefixes + MessagesReader.event_prefixes

    def __init__(self, stream: Assembler) -> None:
        self.stream = stream
        self.chat: ChatReader | None = None  # has read the stray lines, which only Chat remembers

    def read_fields(self, lines: bytes) -> None:
        self.chat = self.chat or ChatReader(self.stream)
        self.chat.read_fields(lines)

    def read(self, payload: Json, event: str) -> ShapeRule | Reader | None:
        kind = payload.get("type")
        kind = kind if kind and type(kind) is str else event
        for candidate in _CANDIDATES:
            if kind.startswith(candidate.event_prefixes) or candidate.is_response(payload):
                reader = (candidate is ChatReader and self.chat) or candidate(self.stream)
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
        reader = self.chat or ChatReader(self.stream)
        reader.read_done()
        return reader


READERS: dict[str | None, type[Reader]] = {
    reader.protocol: reader for reader in (*_CANDIDATES, DetectingReader)
}
