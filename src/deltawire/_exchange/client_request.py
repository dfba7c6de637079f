"""A client's request as this side holds it, from its parsing until it is freed.

Of a long request, `body` may be only an outline: it has every top-level field, but lacks old
entries that the client's cache knows. Whatever needs those asks `long`, or calls `unabridge`.
"""

from deltawire._base.enums import Json, ProtocolName
from deltawire._engine.conversion import Conversion
from deltawire._engine.reuse.request import LongRequest
from deltawire._engine.reuse.unparsed import UnparsedHistory
from deltawire._exchange.upstream import Upstream
from deltawire._model.protocol import Ask
from deltawire._model.requests.plain_json import parse_body
from deltawire._model.requests.policy import LossReport
from deltawire._protocols import PROTOCOLS

MAX_MODEL_LENGTH = 512


class ClientRequest:
    """A request's bytes and body, with what is known beside them.

    Making one raises `MalformedRequest` if it cannot be read. `owner` stands for the client's key.
    A `direct` request was written for its upstream, so its state and ids are left alone. `in_url`
    is given if the protocol has the model and the stream flag in its URL.
    """

    asks_for_reply = True  # and not for a count of tokens or the like
    adds_counts = False  # whether upstreams are asked for a usage that the client did not ask for
    may_pass_as_written = True  # whether its own bytes may go upstream, if nothing changes
    origin: str | None = None  # the issuer of any reasoning text that has lost its tag
    history: list[Json] | None = None  # the stored conversation that it continues
    _unparsed: UnparsedHistory | None = None  # what is left of it once it has been released

    def __init__(
        self,
        protocol: ProtocolName,
        content: bytes,
        owner: str,
        direct: bool,
        in_url: Ask | None = None,
        long: LongRequest | None = None,
    ) -> None:
        self.protocol, self.content, self.owner = protocol, content, owner
        self.direct, self.in_url, self.long = direct, in_url, long
        self.rules, self.endpoint = PROTOCOLS[protocol].requests(), PROTOCOLS[protocol].endpoint
        # `onward` is the body with the ids by which the upstream knows things.
        self.body = self.onward = long.outline() if long else parse_body(content)
        self.size = len(content)  # with any stored history, once that has come
        model = in_url.model if in_url else self.body.get(self.endpoint.model_field)
        if not (model is None or (isinstance(model, str) and len(model) <= MAX_MODEL_LENGTH)):
            raise LossReport().malformed("model", f"at most {MAX_MODEL_LENGTH} characters", model)
        self.model: str | None = model

    def ask_for_counts(self) -> None:
        """Have each upstream state its usage, even if the client did not ask for that."""
        is_streamed = self.endpoint.is_streamed(self.body, self.in_url or Ask())
        self.adds_counts = is_streamed and not self.rules.wants_usage(self.body)

    def add_fields(self, fields: Json) -> None:
        """Set top-level fields, both as the client wrote them and as the upstream gets them."""
        self.body, self.onward = self.body | fields, self.onward | fields

    def unabridge(self) -> None:
        """Parse the whole request and do without the cache, since the body is to be edited."""
        if self.long:
            self.body = self.onward = self.long.whole()
            self.long = None

    def recognizable(self, body: Json) -> Json:
        """Return the body with all that its conversation is known by."""
        return self.long.recognizable() if self.long else body

    def is_unchanged_by(self, conversion: Conversion) -> bool:
        """Whether a conversion's body is the client's own, so that its bytes can be sent."""
        if not self.may_pass_as_written:
            return False
        return self.long.is_unchanged(conversion) if self.long else conversion.body == self.body

    def beside_body(self, upstream: Upstream) -> tuple[str | None, bool | None]:
        """Return the model and the stream flag for a conversion. None leaves one to the body."""
        if self.in_url is None:
            return upstream.model, None
        return upstream.model or self.model, self.in_url.stream

    def unparsed_history(self) -> UnparsedHistory | None:
        """Return the history as a store can take it, or None if that has to be parsed."""
        return self._unparsed or (self.long.unparsed() if self.long else None)

    def release(self, is_to_be_stored: bool) -> None:
        """Free what was parsed, and the bytes too but for those that a store will need."""
        self._unparsed = self.unparsed_history() if is_to_be_stored else None
        self.body, self.onward, self.history, self.long = {}, {}, None, None
        if self._unparsed or not is_to_be_stored:
            self.content = b""
