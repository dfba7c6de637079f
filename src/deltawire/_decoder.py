"""The engine's public face: bytes in, events out, and no I/O."""

from deltawire._core import DecodingEngine, Engine
from deltawire._result import Result
from deltawire._vocabulary import Limits, check_protocol
from deltawire.protocols._detection import READERS


class Decoder(DecodingEngine):
    """Decodes one stream, or one whole response. Omit the protocol to have it detected.

    With `keep_text=False` the result has calls, usage and the ending but no text, so memory stays
    constant. `shape_cache=False` sends every frame through Python and changes nothing but speed.
    """

    __slots__ = ()

    def __init__(
        self,
        protocol: str | None = None,
        *,
        limits: Limits | None = None,
        keep_text: bool = True,
        shape_cache: bool = True,
    ) -> None:
        if protocol not in READERS:
            check_protocol(str(protocol))
        self._attach(READERS[protocol], limits, keep_text, shape_cache)

    @property
    def result(self) -> Result:
        """What has arrived so far."""
        return result_of(self)


def result_of(engine: Engine) -> Result:
    engine._catch_up()
    stream, reader = engine._assembler, engine._reader
    ending = stream.ending
    has_unknown = hasattr(reader, "unknown_events")
    return Result(
        stream.state,
        reader.protocol,
        stream.id,
        stream.model,
        stream.created,
        stream.parts.copy(),
        ending.stop_reason if ending else None,
        ending.raw_stop_reason if ending else None,
        stream.usage,
        ending.error if ending else None,
        stream.quirks.copy(),
        reader.unknown_events.copy() if has_unknown else [],
        stream.native,
        reader.native_events.copy() if has_unknown else [],
        ending.further_stops if ending else None,
    )
