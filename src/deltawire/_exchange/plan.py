"""Which upstreams a request may go to, and in which order.

The model's name picks a route, but a request is not always free to go to any of its upstreams. It
may bring back state that only one of them can read:

    {"previous_response_id": "resp_dw3f9a1c07be_resp_123", ...}
    {"type": "thinking", "signature": "deltawire.v1....", ...}

So `upstreams` narrows and orders the route by these rules, of which the first that applies decides:

- A handle, or state with no issuer's tag, cannot be moved. Only one upstream is tried.
- Tagged reasoning can be left out at a loss. Its issuer comes first, and the others follow.
- A request whose only tool is a web search goes first to the upstreams that are known to search.
- Otherwise the weights decide, or without them the route's own order.

`continuation.py` follows the ids of earlier responses, and `preparing.py` writes each attempt.
"""

from collections.abc import Mapping
from functools import cached_property

from deltawire._engine.conversion import held_state
from deltawire._exchange.answers import is_safe_header, rejection
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.balance import by_weight, conversation_of
from deltawire._exchange.client_request import ClientRequest
from deltawire._exchange.continuation import Continuation
from deltawire._exchange.mends import Mends
from deltawire._exchange.preparing import prepare_attempt, release_attempt
from deltawire._exchange.rejected import Traits
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.upstream import Upstream
from deltawire._model.requests.policy import LossReport, quoted
from deltawire._servers.other_models import other_models


class Plan:
    """One request's way to its route's upstreams.

    Making one raises `Rejection` if the request can go nowhere.
    """

    continuation: Continuation | None = None  # if the client's protocol can continue a response

    def __init__(self, routing: Routing, request: ClientRequest) -> None:
        self._routing, self.request = routing, request
        self.route = route = self._find_route()
        self._upstreams = list(route.replying if request.asks_for_reply else route.upstreams)
        if (chaining := request.rules.chaining) and not request.direct:
            self.continuation = Continuation(routing, request, chaining)
            self._upstreams = self._follow(self.continuation)

    def named_models(self) -> list[str]:
        """Return the model that picks the route, and any other that the request would have run."""
        return [self.request.model or "", *other_models(self.request.body)]

    def require_counts(self) -> None:
        """See that the reply will state its tokens. Raises `Rejection` if it cannot."""
        if self.request.body.get(field := self.request.endpoint.resume_field):
            message = f"a key with a limit on tokens cannot use {field}, since they go uncounted"
            raise rejection(403, "background_not_allowed", message)
        self.request.ask_for_counts()

    def upstreams(self) -> list[Upstream]:
        """Return the upstreams that may be tried, in order."""
        request, continuation, upstreams = self.request, self.continuation, self._upstreams
        if continuation and continuation.load:
            continuation.read_history()
        if len(upstreams) == 1:
            return upstreams
        body, search = request.body, request.rules.search
        if continuation and request.history is not None:
            body = continuation.chaining.with_history(body, request.history, LossReport())
        held = request.long.held_state() if request.long else held_state(body, request.protocol)
        if held.untagged or held.handle:
            # No other upstream can stand in for its issuer, which must be one of this protocol.
            upstreams.sort(
                key=lambda u: (u.issuer not in held.handle_issuers, u.issuer not in held.issuers)
            )
            return [self._first_of_protocol()]
        if self.route.is_weighted:
            upstreams[:] = by_weight(upstreams, request.recognizable(body), request.protocol)
        # Reasoning text that lost its tag is taken for that of the conversation's first choice.
        request.origin = self._first_of_protocol().issuer
        if search and search.is_alone(body):
            upstreams.sort(key=lambda u: (True, None, False).index(u.profile.web_search))
        upstreams.sort(key=lambda u: u.issuer not in held.issuers)
        return upstreams

    @cached_property
    def conversation(self) -> bytes:
        """The digest by which failures are told to be those of one conversation."""
        request = self.request
        return conversation_of(request.recognizable(request.body), request.protocol)

    def traits(self) -> Traits:
        """Return what decides which lessons hold for this request."""
        return Traits(self.request.body, self.request.rules, self.request.long)

    def features(self, upstream: Upstream, client_headers: Mapping[str, str]) -> dict[str, str]:
        """Return the client's headers that go along to an upstream."""
        if upstream.protocol != self.request.protocol:
            return {}
        return {
            name: value
            for name in self.request.endpoint.feature_headers
            if (value := client_headers.get(name)) and is_safe_header(f"{name}:{value}")
        }

    def attempt(
        self, upstream: Upstream, features: Mapping[str, str], mends: Mends = ()
    ) -> Attempt:
        """Return the attempt at one upstream, with these mends to its profile."""
        return prepare_attempt(
            self._routing, self.route, self.request, self.continuation, upstream, features, mends
        )

    def release(self, attempt: Attempt) -> None:
        """Free a large request, now that no other attempt can follow. A store needs its bytes."""
        if release_attempt(attempt, self.request):
            if self.route.has_choice:
                _ = self.conversation  # A failure in mid-stream will ask for it.
            self.request.release(attempt.stored)
            if self.continuation and not attempt.stored:
                self.continuation.release()

    def _find_route(self) -> Route:
        model = self.request.model or ""
        if route := self._routing.route_for(model):
            return route
        raise rejection(404, "model_not_found", f"the gateway has no route for {quoted(model)}")

    def _follow(self, continuation: Continuation) -> list[Upstream]:
        """Return the upstreams that can continue what the request stands on."""
        return continuation.follow(self._upstreams)

    def _first_of_protocol(self) -> Upstream:
        """Return the first upstream of the client's protocol, or else the very first."""
        protocol = self.request.protocol
        return next((u for u in self._upstreams if u.protocol == protocol), self._upstreams[0])
