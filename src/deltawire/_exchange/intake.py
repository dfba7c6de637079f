"""From a client's bytes to the plan for its request.

A driver moves slow work off its event loop, and so asks for the `backlog` before each step. The
client's cache is therefore opened as soon as a long request has come, since what it knows need not
be converted.
"""

from typing import TYPE_CHECKING

from deltawire._base.enums import ProtocolName
from deltawire._engine.reuse.request import MIN_REQUEST_BYTES, LongRequest
from deltawire._exchange.client_request import ClientRequest
from deltawire._exchange.plan import Plan
from deltawire._exchange.record import Record
from deltawire._exchange.routing import Routing
from deltawire._exchange.uploads import Upload
from deltawire._exchange.value_limit import check_values
from deltawire._model.protocol import Ask

if TYPE_CHECKING:
    from deltawire._exchange.operations import AskedOperation


class Intake(Upload):
    """An upload that becomes a `Plan`. In its methods, `party` says whose cache to use."""

    target: "AskedOperation | None" = None  # what is asked for, if not a reply
    _long: LongRequest | None = None  # a long request that has yet to be planned

    @property
    def backlog(self) -> int:
        """How many bytes are to be converted for the next attempt."""
        # What a cache knows may turn out not to hold, so it is trusted only so far.
        return max(self.size - self._long.spared, self.size // 16) if self._long else self.size

    def recall(self, routing: Routing, protocol: ProtocolName, party: str) -> None:
        """Look up a whole body in the cache, if it is long and needs no unpacking."""
        if self.size >= MIN_REQUEST_BYTES and (content := self.if_plain()):
            self._long = self._opened(content, routing, protocol, party)

    def plan(
        self,
        routing: Routing,
        record: Record,
        owner: str,
        party: str,
        direct: bool,
        in_url: Ask | None,
    ) -> Plan:
        """Read the body and return its plan. Raises `Rejection` or `MalformedRequest`."""
        record.request = content = self.take()
        check_values(routing.max_body_values, content)
        if self.target:
            return self.target.plan(routing, content, owner)
        long, self._long = self._long, None
        if long is None and len(content) >= MIN_REQUEST_BYTES:
            long = self._opened(content, routing, record.protocol, party)
        return Plan(routing, ClientRequest(record.protocol, content, owner, direct, in_url, long))

    def _opened(
        self, content: bytes, routing: Routing, protocol: ProtocolName, party: str
    ) -> LongRequest | None:
        """Return a long request for a reply, with what the party's cache knows of it."""
        cache = None if self.target else routing.cache
        return cache._open(content, protocol, party) if cache else None
