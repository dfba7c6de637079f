"""The engine's public face: bytes in, events out, and no I/O."""

from deltawire._core import DecodingEngine, with_direct_feed
from deltawire._engine.detection import DetectingDecoder
from deltawire._model.enums import Limits, ProtocolName
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS


@with_direct_feed
class Decoder(DecodingEngine):
    """Decodes one stream, or one whole response. Omit the protocol to have it detected.

    With `keep_text=False` the result has calls, usage and the ending but no text, so memory stays
    constant. `shape_cache=False` sends every frame through Python and changes nothing but speed.
    """

    __slots__ = ()

    def __init__(
        self,
        protocol: ProtocolName | None = None,
        *,
        limits: Limits | None = None,
        keep_text: bool = True,
        shape_cache: bool = True,
    ) -> None:
        decoder = DetectingDecoder if protocol is None else PROTOCOLS[protocol].decoder
        self._attach(decoder, limits, keep_text, shape_cache)

    @property
    def result(self) -> Result:
        """What has arrived so far."""
        return Result(*self._result_fields())
