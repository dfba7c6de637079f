"""One try at an upstream, and the reader that its reply calls for."""

from dataclasses import dataclass

from deltawire._base.enums import Json, Limits
from deltawire._base.errors import ErrorInfo
from deltawire._engine.conversion import Conversion
from deltawire._engine.decoder import Decoder, EndingOptions
from deltawire._engine.translator import ReadingOptions, translate_response
from deltawire._exchange.answers import Rejection
from deltawire._exchange.deadlines import Deadlines
from deltawire._exchange.ownership import OwnedIds
from deltawire._exchange.record import Record
from deltawire._exchange.relays.base import Relay, Translating
from deltawire._exchange.relays.passthrough import Passthrough
from deltawire._exchange.relays.skimming import LongBody, tap_whole
from deltawire._exchange.relays.wrappers import Locking, Withholding
from deltawire._exchange.upstream import HttpRequest, Upstream
from deltawire._model.replies.decoder import LIMIT_UNSTATED, hides_cut
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS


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

    def open_relay(self, limits: Limits | None, deadlines: Deadlines) -> Relay[bytes]:
        """Return the relay that gives a streamed reply as the client's bytes."""
        relay = self.relay(limits, deadlines)
        return Locking(relay, self.ids) if self.ids else relay

    def relay(self, limits: Limits | None, deadlines: Deadlines) -> Relay[bytes]:
        """Return the relay for a streamed reply, before any locking of its ids."""
        if self.untouched:
            client = self.conversion.source
            resumable = bool(self.conversion.body.get(PROTOCOLS[client].endpoint.resume_field))
            request = self.reply_options.get("request")
            return Passthrough(
                client, limits, self.ids is not None, resumable, request, self._ending()
            )
        relay = Translating(self.conversion.translator(limits=limits, **self.reply_options))
        if deadlines.output:
            return Withholding(relay, deadlines, "filters" in self.reply_options)
        return relay

    def decoder(self, limits: Limits | None) -> Decoder:
        """Return a decoder for the reply, for a client that reads events."""
        think_tags = self.upstream.profile.think_tags
        return Decoder(
            self.conversion.source, limits=limits, think_tags=think_tags, **self._ending()
        )

    def read_whole(
        self, content: bytes, limits: Limits | None, record: Record
    ) -> tuple[ErrorInfo | None, bytes, Json | None]:
        """Note a whole reply in `record`. Give its error, the client's bytes and what to store."""
        if self.untouched and content.lstrip().startswith(b"{"):
            return self._tap_whole(content, limits, record)
        reply = self.conversion.response(content, limits=limits, **self.reply_options)
        record.result, record.reply_losses = reply.result, reply.losses
        return reply.error, reply.content, reply.body if self.stored else None

    def long_body(self, start: bytearray) -> LongBody | None:
        """The reader of a whole reply that has outgrown its buffer, unless all of it is needed."""
        protocol = self.upstream.protocol
        can_pass = self.untouched and not self.ids and PROTOCOLS[protocol].ending
        return (
            LongBody(protocol, self.judge)
            if can_pass and start[:1024].lstrip().startswith(b"{")
            else None
        )

    def judge(self, outline: bytes) -> Result:
        """The result of a whole reply, from its outline."""
        return tap_whole(self.upstream.protocol, outline, None, **self._ending())

    def explain(self, failure: Rejection) -> Rejection:
        """The error that the client is to get for the upstream's."""
        return failure

    def _ending(self) -> EndingOptions:
        """What a decoder must know to judge how the reply ends."""
        return self.conversion._ending_options()

    def _tap_whole(
        self, content: bytes, limits: Limits | None, record: Record
    ) -> tuple[ErrorInfo | None, bytes, None]:
        """Pass a whole reply as it is, unless it hides its token limit or a cut call."""
        protocol, ending = self.upstream.protocol, self._ending()
        record.result = result = tap_whole(protocol, content, limits, **ending)
        # Messages writes a cut call's input as an object, be it an empty one.
        has_cut_call = any(
            hides_cut(call) or (call.reason == "cut" and not call.size)
            for call in result.dropped_calls
        )
        if result.error or not (has_cut_call or LIMIT_UNSTATED in result.quirks):
            return result.error, content, None
        reply = translate_response(
            content,
            protocol,
            protocol,
            limits=limits,
            think_tags=False,
            request=self.reply_options.get("request"),
            **ending,
        )
        record.result, record.reply_losses = reply.result, reply.losses
        return reply.error, reply.content, None
