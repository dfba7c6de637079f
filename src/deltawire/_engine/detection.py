"""Choosing a decoder from the first frame that tells the protocols apart."""

from functools import cache

from deltawire._base.enums import Json
from deltawire._core import Assembler, ShapeRule
from deltawire._model.replies.decoder import ProtocolDecoder, decoder_for
from deltawire._protocols import PROTOCOLS


@cache
def _all_rounded() -> Json:
    """Join the tables, which loads every decoder. No protocol has a call at another's places."""
    tables = [protocol.decoder.rounded or {} for protocol in PROTOCOLS.values()]
    return {name: inner for table in tables for name, inner in table.items()}


class DetectingDecoder(ProtocolDecoder):
    """Reads until a frame shows the protocol, and then hands the stream to that one's decoder."""

    __slots__ = ("default",)

    reads_arrays = True

    def __init__(self, stream: Assembler) -> None:
        self.stream, self.foreign_error = stream, None
        # Stray lines and a lone `[DONE]` show no protocol, so the default one reads them.
        self.default = next(iter(PROTOCOLS.values())).decoder(stream)

    @property
    def rounded(self) -> Json:  # type: ignore[override]
        """The rounded places of all protocols, since a frame is parsed before its own is known."""
        return _all_rounded()

    def has_event(self, name: str) -> bool:
        return any(name.startswith(each.decoder.event_prefixes) for each in PROTOCOLS.values())

    def read_fields(self, lines: bytes) -> None:
        self.default.read_fields(lines)

    def read(self, payload: Json, event: str) -> ShapeRule | ProtocolDecoder | None:
        kind = payload.get("type")
        kind = kind if kind and type(kind) is str else event
        if decoder := self._decoder_for(kind, payload):
            decoder.read(payload, event)
        else:
            self.read_foreign(kind, payload, event)
        return decoder

    def read_member(self, payload: Json) -> ProtocolDecoder | None:
        decoder = self._decoder_for("", payload)
        if decoder is None or not decoder.reads_arrays:
            self.fail([payload])  # In any other protocol, an array can only wrap an error.
            return None
        decoder.read_member(payload)
        return decoder

    def read_response(self, response: Json) -> ProtocolDecoder | None:
        if decoder := self._decoder_for("", response):
            decoder.read_response(response)
        else:
            self.fail_document(response)
        return decoder

    def read_done(self) -> ProtocolDecoder:
        self.default.read_done()
        return self.default

    def _decoder_for(self, kind: str, payload: Json) -> ProtocolDecoder | None:
        if (candidate := decoder_for(kind, payload)) is None:
            return None
        return self.default if type(self.default) is candidate else candidate(self.stream)
