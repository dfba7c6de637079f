"""One try at an upstream, and how its reply is to be read.

A reply is `untouched` when client and upstream speak one protocol and nothing on this side needs to
change it. Its bytes then pass as they came and are only watched. Any other reply is decoded and
written afresh. Each of the two comes streamed or whole:

                 streamed       whole
    untouched    Passthrough    `_tap_whole`, or LongBody if it is too large to hold
    otherwise    Translating    `Conversion.response`

A subclass in `operations.py` changes these choices for a request that asks for no model's reply.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from deltawire._base.enums import Json, Limits, ProtocolName
from deltawire._base.errors import ErrorInfo
from deltawire._core import ToolCall
from deltawire._engine.conversion import Conversion
from deltawire._engine.decoder import Decoder, EndingOptions
from deltawire._engine.filters.base import Filter
from deltawire._engine.translator import ReadingOptions, translate_response
from deltawire._exchange.answers import Rejection
from deltawire._exchange.deadlines import Deadlines
from deltawire._exchange.ownership import OwnedIds
from deltawire._exchange.record import Record
from deltawire._exchange.relays.base import Relay, Translating
from deltawire._exchange.relays.passthrough import Passthrough
from deltawire._exchange.relays.skimming import LongBody, tap_whole
from deltawire._exchange.relays.wrappers import InArray, Locking, Withholding
from deltawire._exchange.trimming import SMALL_WINDOW, PromptSize, checked_size
from deltawire._exchange.upstream import HttpRequest, Upstream
from deltawire._model.replies.decoder import LIMIT_UNSTATED, hides_cut
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS


@dataclass(slots=True)
class Attempt:
    """A request as one upstream is to get it, and how its reply is to be treated."""

    is_for_reply: ClassVar[bool] = True
    upstream: Upstream
    conversion: Conversion
    request: HttpRequest
    reply_options: ReadingOptions
    untouched: bool  # the reply's bytes pass as they are
    stored: bool = False  # the response is to be saved, so that a later request can continue it
    ids: OwnedIds | None = None  # set if the reply's ids are to be locked to the client's key
    is_replaceable: bool = False  # a fallback may yet take over
    prompt: PromptSize | None = None  # set if the upstream may trim the prompt
    in_array: bool = False  # the client reads a stream as one JSON array

    @staticmethod
    def adopted(
        upstream: Upstream,
        conversion: Conversion,
        content: bytes,
        filters: Sequence[Filter],
        in_array: bool,
    ) -> "Attempt":
        """Return the attempt for a request that a driver has brought ready to send."""
        request = HttpRequest("POST", upstream.endpoint, {}, content, conversion.stream)
        # Such a request asks the upstream for an array too, and only frames can pass untouched.
        is_changed = filters or conversion._needs_rewriting or in_array
        untouched = conversion.source == conversion.target and not is_changed
        options = ReadingOptions(filters=filters)
        attempt = Attempt(upstream, conversion, request, options, untouched, in_array=in_array)
        if conversion._profile.trims_prompt and len(content) > SMALL_WINDOW:
            # The caller's own client leaves no way to ask for the window, so only the count tells.
            attempt.prompt = checked_size(conversion.body, conversion.target, None)
        return attempt

    @property
    def must_lock(self) -> bool:
        """Whether no id may pass bare. A lone key's may, in a text that is too large to hold."""
        return self.ids is not None and self.ids.is_shared

    def open_relay(self, limits: Limits | None, deadlines: Deadlines) -> Relay[bytes]:
        """Return the relay that gives a streamed reply as the client's bytes."""
        relay = self.relay(limits, deadlines)
        if self.ids:
            relay = Locking(relay, self.ids)
        return InArray(relay) if self.in_array else relay

    def relay(self, limits: Limits | None, deadlines: Deadlines) -> Relay[bytes]:
        """Return the relay for a streamed reply, before its ids are locked or it is reframed."""
        if self.untouched:
            client = self.conversion.source
            resumable = bool(self.conversion._outline.get(PROTOCOLS[client].endpoint.resume_field))
            request = self.reply_options.get("request")
            return Passthrough(client, limits, self.must_lock, resumable, request, self._ending())
        relay = Translating(self.conversion.translator(limits=limits, **self.reply_options))
        if self.is_replaceable:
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
        """Read a reply that is not streamed, and note its result in `record`.

        Return its error, the bytes for the client, and the response to store if one is to be.
        """
        if self.untouched and content.lstrip().startswith(b"{"):
            return self._tap_whole(content, limits, record)
        reply = self.conversion.response(content, limits=limits, **self.reply_options)
        record.result, record.reply_losses = reply.result, reply.losses
        return reply.error, reply.content, reply.body if self.stored else None

    def long_body(self, start: bytearray, limit: int) -> LongBody | None:
        """Return the relay for a whole reply that outgrew its buffer, or None if it cannot pass.

        Only an untouched JSON object can. Translating it or locking its ids needs all of it.
        """
        protocol = self.upstream.protocol
        can_pass = self.untouched and not self.must_lock and PROTOCOLS[protocol].ending
        return (
            LongBody(protocol, self.judge, limit)
            if can_pass and start[:1024].lstrip().startswith(b"{")
            else None
        )

    def judge(self, outline: bytes) -> Result:
        """Return the result of a whole reply, given only its outline."""
        return tap_whole(self.upstream.protocol, outline, None, **self._ending())

    def explain(self, failure: Rejection) -> Rejection:
        """Return the error that the client gets for an error status. A subclass may reword it."""
        return failure

    def _ending(self) -> EndingOptions:
        """Return the options that a decoder needs to tell a whole reply from a cut one."""
        return self.conversion._ending_options()

    def _tap_whole(
        self, content: bytes, limits: Limits | None, record: Record
    ) -> tuple[ErrorInfo | None, bytes, None]:
        """Pass a whole reply as it is, unless it hides its token limit or a cut call."""
        protocol, ending = self.upstream.protocol, self._ending()
        record.result = result = tap_whole(protocol, content, limits, **ending)
        dropped = result.dropped_calls
        for index in result.further_stops or ():
            dropped += result.choice(index).dropped_calls
        has_cut_call = dropped and any(_looks_runnable(call, protocol) for call in dropped)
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


def _looks_runnable(call: ToolCall, protocol: ProtocolName) -> bool:
    """Whether a client could take a dropped call for a whole one, as a whole reply has it."""
    # Messages writes a cut call's input as an object, be it an empty one.
    is_shown = not call.size or PROTOCOLS[protocol].encoder().format.runs_on_sight
    return hides_cut(call) or (call.reason == "cut" and is_shown)
