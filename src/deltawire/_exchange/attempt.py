"""One try at an upstream, and the reader that its reply calls for."""

from collections.abc import Mapping
from dataclasses import dataclass

from deltawire._engine.conversion import Conversion
from deltawire._engine.decoder import Decoder
from deltawire._engine.translator import ReadingOptions, Translator
from deltawire._exchange.deadlines import Deadlines
from deltawire._exchange.decoding import Decoding
from deltawire._exchange.ownership import OwnedIds
from deltawire._exchange.passthrough import Passthrough
from deltawire._exchange.record import Record
from deltawire._exchange.upstream import HttpRequest, Upstream
from deltawire._exchange.withholding import Withholding
from deltawire._model.enums import Limits
from deltawire._model.errors import ErrorInfo
from deltawire._model.requests.neutral import Json

Relay = Translator | Passthrough | Decoding | Withholding


@dataclass(slots=True)
class Attempt:
    """A request as one upstream is to get it, and how its reply is to be treated."""

    upstream: Upstream
    conversion: Conversion
    request: HttpRequest
    reply_options: ReadingOptions
    untouched: bool  # the reply's bytes pass as they are
    stored: bool = False
    ids: OwnedIds | None = None  # set if the reply's ids are to be locked to the client's key

    def relay(
        self, limits: Limits | None, headers: Mapping[str, str], decoded: bool, deadlines: Deadlines
    ) -> Relay:
        """The reader of a streamed reply. With `decoded` it gives events, and otherwise bytes."""
        client = self.conversion.source
        if decoded:
            return Decoding(client, limits, headers, self.upstream.profile.think_tags)
        if self.untouched:
            return Passthrough(client, limits)
        translator = self.conversion.translator(limits=limits, **self.reply_options)
        if deadlines.output:
            return Withholding(translator, deadlines, "filters" in self.reply_options)
        return translator

    def read_whole(
        self, content: bytes, limits: Limits | None, record: Record
    ) -> tuple[ErrorInfo | None, bytes, Json | None]:
        """Note a whole reply in `record`. Give its error, the client's bytes and what to store."""
        if self.untouched and content.lstrip().startswith(b"{"):
            protocol = self.upstream.protocol
            decoder = Decoder(protocol, limits=limits, keep_text=False, think_tags=False)
            decoder.feed(content)
            decoder.close()
            record.result = result = decoder.result
            return result.error, content, None
        reply = self.conversion.response(content, limits=limits, **self.reply_options)
        record.result, record.reply_losses = reply.result, reply.losses
        return reply.error, reply.content, reply.body if self.stored else None
