"""Requests that stand on an earlier response, in a protocol whose server may keep those.

    {"previous_response_id": "resp_dw3f9a1c07be_resp_123", ...}

An id that is tagged with its issuer leads back to that upstream. One that this side minted stands
for a conversation in the gateway's store, which keeps responses for upstreams that keep none.
Nothing here does I/O, so it sets `load`, and the driver's answer comes back through `take_history`.
"""

from collections.abc import Sequence
from functools import partial

from deltawire._base.enums import Json
from deltawire._base.errors import Unsupported
from deltawire._core import dumps, loads
from deltawire._engine.reuse.unparsed import UnparsedHistory
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.client_request import ClientRequest
from deltawire._exchange.ownership import OwnedIds, is_minted, mint_id, tag_id, untag_id
from deltawire._exchange.routing import Routing
from deltawire._exchange.steps import Load, Save
from deltawire._exchange.upstream import Upstream
from deltawire._exchange.value_limit import FREE_BYTES, check_restated, check_values
from deltawire._model.requests.plain_json import parse_body
from deltawire._model.requests.rules import Chaining

_NOT_STORED = "was not found: it has expired, or was not stored under this key"


class Continuation:
    """What one request takes from earlier responses, and how its own can be continued."""

    load: Load | None = None  # what the request needs from the store
    _referred: tuple[str, ...] = ()  # the ids of the items that it only names
    _stored: bytes | None = None  # the history, which is parsed along with the conversion
    _stored_items = b"[]"

    def __init__(self, routing: Routing, request: ClientRequest, chaining: Chaining) -> None:
        self._routing, self._request, self.chaining = routing, request, chaining
        if request.size > FREE_BYTES:
            check_restated(routing.max_body_values, request.body, chaining.items_field)
        self.ids = OwnedIds(request.owner, routing.is_shared, chaining, routing.has_keys)

    def follow(self, upstreams: list[Upstream]) -> list[Upstream]:
        """Return the upstreams that can continue the request, and set `load`.

        Raises `Rejection` if what it continues cannot be had.
        """
        previous = self._request.body.get(self.chaining.previous_field)
        if previous and isinstance(previous, str):
            upstreams = self._follow_previous(previous, upstreams)
        if self._routing.has_store and not all(map(self._keeps_responses, upstreams)):
            self._referred = self.chaining.referred_ids(self._request.body)
        if self._referred:
            self._request.unabridge()
            self.load = Load(self.load and self.load.response_id, self._referred)
        return upstreams

    def take_history(self, stored: bytes | None, items: bytes) -> None:
        """Take what the store holds for `load`: the history, and the items that it found."""
        if stored is None and self.load and self.load.response_id:
            raise self._no_previous(_NOT_STORED)
        self._stored, self._stored_items = stored, items
        self._request.size += len(stored or b"") + len(items)
        if self._request.size > (limit := self._routing.max_body_bytes):
            message = f"the request and its stored history are larger than {limit} bytes"
            raise rejection(413, "request_too_large", message)

    def read_history(self) -> None:
        """Parse what came from the store, and give it to the request."""
        request = self._request
        history = (self._stored or b"") + self._stored_items
        check_values(self._routing.max_body_values, request.content, history)
        if self._referred:
            request.add_fields(self.chaining.with_items(request.body, loads(self._stored_items)))
            request.content, self._stored_items = dumps(request.body), b""
        if self._stored is not None:
            request.history = loads(self._stored)

    def must_store(self, upstream: Upstream) -> bool:
        """Whether this side is to keep the response, in the upstream's place."""
        return (
            self._routing.has_store
            and not self._keeps_responses(upstream)
            and self.chaining.is_stored(self._request.body)
        )

    def name_reply(self, attempt: Attempt) -> None:
        """Decide the id by which the client will know the response."""
        options = attempt.reply_options
        if self._keeps_responses(attempt.upstream):
            options["response_id"] = partial(tag_id, attempt.upstream.issuer)
            attempt.ids = self.ids if self._routing.has_keys else None
        else:
            options["response_id"] = lambda upstream_id: mint_id()
            options["stored"] = attempt.stored

    def save(self, response: Json) -> Save:
        """Return the step that stores a response, and keeps the items it refers to as long."""
        item_ids = self._referred + self.chaining.output_ids(response)
        unparsed = self._request.unparsed_history()
        size = unparsed.unstored if unparsed else self._request.size
        return Save(response["id"], partial(self._transcript, unparsed, response), item_ids, size)

    def release(self) -> None:
        """Free the stored history, since no response will be saved on top of it."""
        self._stored = None

    def _transcript(
        self, unparsed: UnparsedHistory | None, response: Json
    ) -> Sequence[Json | UnparsedHistory]:
        """Return all the items that a request which continues this response stands on."""
        if unparsed:
            return self.chaining.transcript({self.chaining.items_field: [unparsed]}, (), response)
        request = self._request
        body = request.long.whole() if request.long else request.body or parse_body(request.content)
        history = request.history or loads(self._stored or b"[]")
        return self.chaining.transcript(body, history, response)

    def _keeps_responses(self, upstream: Upstream) -> bool:
        """Whether the client's ids can name what this upstream has stored."""
        return upstream.protocol == self._request.protocol and (
            upstream.profile.stored_responses or not upstream.has_profile
        )

    def _follow_previous(self, previous: str, upstreams: list[Upstream]) -> list[Upstream]:
        """Return only the issuer of the response that is continued, or else ask the store."""
        request = self._request
        request.unabridge()
        keeps_responses = any(map(self._keeps_responses, upstreams))
        if keeps_responses and not is_minted(previous):
            if not (unlocked := self.ids.unlock(previous)):
                raise self._no_previous("was not issued under this key")
            previous = unlocked
        issuer, upstream_id = untag_id(previous)
        request.onward = request.body | {self.chaining.previous_field: upstream_id}
        if issuer:
            if not (upstreams := [u for u in upstreams if u.issuer == issuer][:1]):
                raise self._no_previous(
                    "was issued by an upstream that this model's route does not have"
                )
        elif is_minted(previous) or not keeps_responses:
            if not self._routing.has_store:
                raise self._no_previous(
                    "cannot be used, since the upstream keeps no responses: "
                    "send the whole conversation as input, or start the gateway with --store"
                )
            if not is_minted(previous):
                raise self._no_previous(_NOT_STORED)
            self.load = Load(previous)
        return upstreams

    def _no_previous(self, why: str) -> Rejection:
        message = f"{self.chaining.previous_field} {why}"
        return rejection(400, "previous_response_not_found", message)


def unresolved_item(
    error: Unsupported, request: ClientRequest, has_store: bool
) -> Rejection | None:
    """Return the 400 for a reference to an item that no one has, if that is the error's cause."""
    chaining = request.rules.chaining
    if not (chaining and "state_handle" in error.codes and chaining.referred_ids(request.body)):
        return None
    remedy = "have the client send whole items, as it does with store: false"
    if has_store:
        message = f"an item that the request refers to {_NOT_STORED}. To go on, {remedy}"
    else:
        message = (
            f"the request refers to a stored item, and the {error.target} upstream keeps none: "
            f"start the gateway with --store, or {remedy}"
        )
    return rejection(400, "item_not_found", message)
