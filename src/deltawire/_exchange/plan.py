"""Which upstreams a request may go to, and what each of them is sent.

The model's name picks a route, but a request is not always free to go to any of its upstreams. It
may bring back state that only one of them can read:

    {"previous_response_id": "resp_dw3f9a1c07be_resp_123", ...}
    {"type": "thinking", "signature": "deltawire.v1....", ...}

So `upstreams` narrows and orders the route by these rules, of which the first that applies decides:

- A handle, or state with no issuer's tag, cannot be moved. Only one upstream is tried.
- Tagged reasoning can be left out at a loss. Its issuer comes first, and the others follow.
- A request whose only tool is a web search goes first to the upstreams that are known to search.
- Otherwise the weights decide, or without them the route's own order.

An id that this side minted stands for a conversation in the gateway's store. A plan does no I/O, so
it sets `load`, and the driver's answer comes back through `take_history`.

`attempt` then converts the request for one upstream. Where that changes nothing, the client's own
bytes are sent.

Of a long request, the body here may be only an outline: it has every top-level field, but lacks
old entries that the client's cache knows. Whatever needs those asks `_long`, or calls `_unabridge`.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

from deltawire._base.enums import Json, ProtocolName
from deltawire._base.errors import NOT_ALLOWABLE, ErrorKind, MalformedRequest, NotOwned, Unsupported
from deltawire._base.losses import Loss
from deltawire._core import as_object, dumps, loads
from deltawire._engine.conversion import (
    Conversion,
    convert_request,
    fit_request,
    held_state,
    parse_body,
)
from deltawire._engine.reuse.request import LongRequest, SettledEntries
from deltawire._engine.search_offers import unproven_errand
from deltawire._engine.translator import ReadingOptions
from deltawire._exchange.answers import Rejection, is_safe_header, rejection
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.balance import by_weight, conversation_of
from deltawire._exchange.mends import Mends, mended
from deltawire._exchange.ownership import OwnedIds, is_minted, mint_id, tag_id, untag_id
from deltawire._exchange.packing import MAX_KEPT_BYTES, PackedRequest, shed_definitions
from deltawire._exchange.record import UnsupportedInfo
from deltawire._exchange.rejected import Traits
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.steps import Load, Save
from deltawire._exchange.trimming import SMALL_WINDOW, checked_size
from deltawire._exchange.upstream import HttpRequest, Upstream
from deltawire._exchange.value_limit import FREE_BYTES, check_restated, check_values
from deltawire._model.protocol import Ask
from deltawire._model.requests.policy import LossReport, quoted
from deltawire._model.requests.profile import Profile
from deltawire._model.requests.rules import Chaining
from deltawire._protocols import PROTOCOLS
from deltawire._servers.other_models import other_models

MAX_MODEL_LENGTH = 512
MAX_CAUSES_SHOWN = 8

_NOT_STORED = "was not found: it has expired, or was not stored under this key"


class Plan:
    """One request's way to its route's upstreams.

    Making one raises `Rejection` or `MalformedRequest` if the request can go nowhere. A `direct`
    request was written for its upstream, so its state and ids are left alone. `in_url` is given if
    the protocol has the model and the stream flag in its URL.
    """

    _asks_for_reply = True  # and not for a count of tokens or the like
    _adds_counts = False  # whether upstreams are asked for a usage that the client did not ask for

    def __init__(
        self,
        routing: Routing,
        protocol: ProtocolName,
        content: bytes,
        owner: str,
        direct: bool,
        in_url: Ask | None = None,
        long: LongRequest | None = None,
    ) -> None:
        self._routing, self._protocol, self._content = routing, protocol, content
        self._owner, self._direct = owner, direct
        self._rules, self._endpoint = PROTOCOLS[protocol].requests(), PROTOCOLS[protocol].endpoint
        self._in_url = in_url
        # `_onward` is the body with the ids by which the upstream knows things.
        self._body = self._onward = long.outline() if long else parse_body(content)
        self._long = long
        self._origin: str | None = None
        self._stored: bytes | None = None  # the history, which is parsed along with the conversion
        self._history: list[Json] | None = None
        self.size = len(content)
        self._ids: OwnedIds | None = None
        self.model = self._asked_model()
        self.route = self._find_route()
        self._upstreams = list(
            self.route.replying if self._asks_for_reply else self.route.upstreams
        )
        self.load: Load | None = None  # what the request needs from the store
        self._referred: tuple[str, ...] = ()  # the ids of the items that it only names
        self._stored_items = b"[]"
        if (chaining := self._rules.chaining) and not direct:
            if self.size > FREE_BYTES:
                check_restated(routing.max_body_values, self._body, chaining.items_field)
            self._ids = OwnedIds(owner, routing.is_shared, chaining, routing.has_keys)
            self._follow_previous(chaining.previous_field, self._ids)
            if routing.has_store and not all(map(self._keeps_responses, self._upstreams)):
                self._referred = chaining.referred_ids(self._body)
            if self._referred:
                self._unabridge()
                self.load = Load(self.load and self.load.response_id, self._referred)

    def named_models(self) -> list[str]:
        """Return the model that picks the route, and any other that the request would have run."""
        return [self.model or "", *other_models(self._body)]

    def require_counts(self) -> None:
        """See that the reply will state its tokens. Raises `Rejection` if it cannot."""
        if self._body.get(field := self._endpoint.resume_field):
            message = f"a key with a limit on tokens cannot use {field}, since they go uncounted"
            raise rejection(403, "background_not_allowed", message)
        self._ask_for_counts()

    def _ask_for_counts(self) -> None:
        is_streamed = self._endpoint.is_streamed(self._body, self._in_url or Ask())
        self._adds_counts = is_streamed and not self._rules.wants_usage(self._body)

    def take_history(self, stored: bytes | None, items: bytes) -> None:
        """Take what the store holds for `load`: the history, and the items that it found."""
        if stored is None and self.load and self.load.response_id:
            raise self._no_previous(_NOT_STORED)
        self._stored, self._stored_items = stored, items
        self.size += len(stored or b"") + len(items)
        if self.size > (limit := self._routing.max_body_bytes):
            message = f"the request and its stored history are larger than {limit} bytes"
            raise rejection(413, "request_too_large", message)

    def upstreams(self) -> list[Upstream]:
        """Return the upstreams that may be tried, in order."""
        if self.load:
            history = (self._stored or b"") + self._stored_items
            check_values(self._routing.max_body_values, self._content, history)
        if self._referred:
            resolved = self._chaining.with_items(self._body, loads(self._stored_items))
            self._body, self._onward = self._body | resolved, self._onward | resolved
            self._content, self._stored_items = dumps(self._body), b""
        upstreams, body = self._upstreams, self._body
        if self._stored is not None:
            self._history = loads(self._stored)
        if len(upstreams) == 1:
            return upstreams
        if self._history is not None:
            body = self._chaining.with_history(body, self._history, LossReport())
        held = self._long.held_state() if self._long else held_state(body, self._protocol)
        if held.untagged or held.handle:
            # No other upstream can stand in for its issuer, which must be one of this protocol.
            upstreams.sort(
                key=lambda u: (u.issuer not in held.handle_issuers, u.issuer not in held.issuers)
            )
            return [self._first_of_protocol()]
        if self.route.is_weighted:
            upstreams[:] = by_weight(upstreams, self._recognizable(body), self._protocol)
        # Reasoning text that lost its tag is taken for that of the conversation's first choice.
        self._origin = self._first_of_protocol().issuer
        if self._rules.search and self._rules.search.is_alone(body):
            upstreams.sort(key=lambda u: (True, None, False).index(u.profile.web_search))
        upstreams.sort(key=lambda u: u.issuer not in held.issuers)
        return upstreams

    @cached_property
    def conversation(self) -> bytes:
        """The digest by which failures are told to be those of one conversation."""
        return conversation_of(self._recognizable(self._body), self._protocol)

    @property
    def owner(self) -> str:
        """What stands for the client's key."""
        return self._owner

    @property
    def protocol(self) -> ProtocolName:
        """The client's protocol."""
        return self._protocol

    def traits(self) -> Traits:
        """Return what decides which lessons hold for this request."""
        return Traits(self._body, self._rules, self._long)

    def features(self, upstream: Upstream, client_headers: Mapping[str, str]) -> dict[str, str]:
        """Return the client's headers that go along to an upstream."""
        if upstream.protocol != self._protocol:
            return {}
        return {
            name: value
            for name in self._endpoint.feature_headers
            if (value := client_headers.get(name)) and is_safe_header(f"{name}:{value}")
        }

    def attempt(
        self, upstream: Upstream, features: Mapping[str, str], mends: Mends = ()
    ) -> Attempt:
        """Convert the request for one upstream, with these mends to its profile."""
        same = upstream.protocol == self._protocol
        self._require_history(upstream, same)
        may_be_trimmed = upstream.profile.trims_prompt and self._may_overflow(upstream)
        if may_be_trimmed:
            self._ask_for_counts()
        # With a second upstream, the reply's state must be tagged with its issuer.
        untouched = same and len(self.route.upstreams) == 1 and not self._routing.filters
        errand = unproven_errand(self._body, self._protocol, upstream.protocol, upstream.profile)
        untouched &= not self._adds_counts
        untouched &= errand is None
        try:
            conversion = self._convert(upstream, same, untouched, mends)
        except Unsupported as error:
            raise self._unresolved(error) or _unsupported(error) from None
        except NotOwned as error:
            raise rejection(400, "item_not_found", str(error)) from None
        if features and conversion._profile.rejected_features:
            features = _without_rejected(features, conversion)
        is_stored = self._must_store(upstream)
        untouched &= not (is_stored | conversion._needs_rewriting)
        request = self._request(upstream, conversion, features)
        shown = PackedRequest(self._body) if self.size > MAX_KEPT_BYTES else self._body
        attempt = Attempt(upstream, conversion, request, {"request": shown}, untouched, is_stored)
        if may_be_trimmed:
            attempt.prompt = checked_size(conversion.body, upstream.protocol, upstream.window)
        if errand:
            attempt.reply_options["_search"] = errand
        self._choose_reading(attempt)
        self._name_reply(attempt)
        return attempt

    def save(self, response: Json) -> Save:
        """Return the step that stores a response, and keeps the items it refers to as long."""
        item_ids = self._referred + self._chaining.output_ids(response)
        return Save(response["id"], partial(self._transcript, response), item_ids)

    def _transcript(self, response: Json) -> Sequence[Json | SettledEntries]:
        """Return all the items that a request which continues this response stands on."""
        if self._long and (abridged := self._long.with_pieces()):
            return self._chaining.transcript(abridged, (), response)
        body = self._body or parse_body(self._content)
        history = self._history or loads(self._stored or b"[]")
        return self._chaining.transcript(body, history, response)

    def release(self, attempt: Attempt) -> None:
        """Free a large request, now that no other attempt can follow. A store needs its bytes."""
        if isinstance(shown := attempt.reply_options.get("request"), PackedRequest):
            unneeded = self._endpoint.prompt_fields
            # Only a response that can be continued restates its settings in the events we add.
            shown.pack(list(shown) if attempt.untouched and not self._rules.chaining else unneeded)
            attempt.request = attempt.request._replace(content=None)
            shed_definitions(attempt.conversion._names)
            del attempt.conversion
            if self.route.has_choice:
                _ = self.conversation  # A failure in mid-stream will ask for it.
            self._body, self._onward, self._history = {}, {}, None
            if self._long:
                self._long.release()
            if not attempt.stored:
                self._content, self._stored, self._long = b"", None, None

    def _may_overflow(self, upstream: Upstream) -> bool:
        """Whether the request has more bytes than the upstream's window may have tokens."""
        return self._asks_for_reply and self.size > (upstream.window or SMALL_WINDOW)

    def _unabridge(self) -> None:
        """Parse the whole request and do without the cache, since the body is to be edited."""
        if self._long:
            self._body = self._onward = self._long.whole()
            self._long = None

    def _recognizable(self, body: Json) -> Json:
        """Return the body with all that its conversation is known by."""
        return self._long.recognizable() if self._long else body

    def _is_unchanged(self, conversion: Conversion) -> bool:
        return self._long.is_unchanged(conversion) if self._long else conversion.body == self._body

    @property
    def _chaining(self) -> Chaining:
        assert self._rules.chaining is not None
        return self._rules.chaining

    def _request(
        self, upstream: Upstream, conversion: Conversion, features: Mapping[str, str]
    ) -> HttpRequest:
        """Return the HTTP request for a conversion, in the client's own bytes if it is the same."""
        unchanged = upstream.protocol == self._protocol and self._is_unchanged(conversion)
        content = (
            self._content if unchanged and self._content.startswith(b"{") else conversion.content
        )
        try:
            if conversion._is_gathered:
                # The upstream is asked for a stream, and its body is still read as one whole.
                request = upstream.post(content, True, features, model=conversion.model)
                return request._replace(stream=False)
            return upstream.post(content, conversion.stream, features, model=conversion.model)
        except MalformedRequest as error:
            # The model cannot stand in this upstream's URL, but a fallback may take it.
            raise rejection(400, "malformed_request", str(error)) from None

    def _convert(self, upstream: Upstream, same: bool, untouched: bool, mends: Mends) -> Conversion:
        profile = upstream.profile if upstream.has_profile or not same else None
        if mends:
            profile = mended(profile, mends)
        model, stream = self._beside_body(upstream)
        if self._long:
            convert = partial(self._converted, upstream, profile, model, stream)
            setting = profile, model, stream, upstream.allow, upstream.issuer, self._origin
            conversion = self._long.convert(
                convert, upstream.protocol, (*setting, self._adds_counts)
            )
        else:
            conversion = self._converted(upstream, profile, model, stream, self._onward)
        if same and self._direct:
            return conversion
        # An upstream of the client's protocol takes some requests whose reply could not be used.
        is_rewritten = not untouched or conversion._is_gathered
        if same and (obstacle := self._rules.relay_obstacle(conversion._outline, is_rewritten)):
            if isinstance(obstacle, str):
                raise rejection(400, "unsupported", obstacle)
            if obstacle.code not in upstream.allow:
                raise Unsupported(upstream.protocol, [obstacle])
            conversion.losses.append(obstacle)
        return conversion

    def _converted(
        self,
        upstream: Upstream,
        profile: Profile | None,
        model: str | None,
        stream: bool | None,
        body: Json,
    ) -> Conversion:
        """Convert a body. Whatever this reads that can vary must be in the cache's `setting`."""
        same = upstream.protocol == self._protocol
        if same and self._adds_counts:
            counts = self._endpoint.stream_counts().items()
            body = body | {name: as_object(body.get(name)) | added for name, added in counts}
        if same and self._direct:
            return fit_request(body, self._protocol, model, profile, upstream.allow, bool(stream))
        return convert_request(
            self._chaining.unlock_request(body, self._ids) if same and self._ids else body,
            self._protocol,
            upstream.protocol,
            model=model,
            stream=stream,
            profile=profile,
            allow=upstream.allow,
            issuer=upstream.issuer,
            origin=self._origin,
            history=self._history,
        )

    def _beside_body(self, upstream: Upstream) -> tuple[str | None, bool | None]:
        """Return the model and the stream flag for a conversion. None leaves one to the body."""
        if self._in_url is None:
            return upstream.model, None
        return upstream.model or self.model, self._in_url.stream

    def _choose_reading(self, attempt: Attempt) -> None:
        """Set the options that say what the client is shown of the reply."""
        if self._adds_counts:
            attempt.reply_options |= ReadingOptions(include_usage=False)
        if self._routing.filters:
            attempt.reply_options["filters"] = self._routing.filters
        is_gathered = attempt.untouched and attempt.conversion._is_gathered
        if is_gathered or not attempt.upstream.profile.think_tags:
            attempt.reply_options["think_tags"] = False

    def _name_reply(self, attempt: Attempt) -> None:
        """Decide the id by which the client will know the response."""
        options, routing = attempt.reply_options, self._routing
        if self._ids and self._keeps_responses(attempt.upstream):
            options["response_id"] = partial(tag_id, attempt.upstream.issuer)
            attempt.ids = self._ids if routing.has_keys else None
        elif self._ids:
            options["response_id"] = lambda upstream_id: mint_id()
            options["stored"] = attempt.stored
        elif routing.has_keys and (
            theirs := PROTOCOLS[attempt.upstream.protocol].requests().chaining
        ):
            ids = OwnedIds(self._owner, True, theirs)
            options["response_id"] = lambda upstream_id: ids.lock(upstream_id or mint_id())

    def _keeps_responses(self, upstream: Upstream) -> bool:
        """Whether the client's ids can name what this upstream has stored."""
        return upstream.protocol == self._protocol and (
            upstream.profile.stored_responses or not upstream.has_profile
        )

    def _must_store(self, upstream: Upstream) -> bool:
        """Whether this side is to keep the response, in the upstream's place."""
        return (
            self._ids is not None
            and self._routing.has_store
            and not self._keeps_responses(upstream)
            and self._chaining.is_stored(self._body)
        )

    def _require_history(self, upstream: Upstream, same: bool) -> None:
        """Ask for the whole conversation, if the client can be asked and the upstream needs it.

        Even a profile that was only guessed counts here, since most servers would answer such a
        request without its history.
        """
        code = self._rules.resend_code(self._body)
        if code and not (same and (self._direct or upstream.profile.stored_responses)):
            message = (
                "the upstream keeps no threads: send the whole conversation, "
                "or set stored_responses in its profile if it does"
            )
            raise rejection(400, code, message)

    def _asked_model(self) -> str | None:
        """Return the model that the client names, in its URL or its body."""
        model = self._in_url.model if self._in_url else self._body.get(self._endpoint.model_field)
        if model is None or (isinstance(model, str) and len(model) <= MAX_MODEL_LENGTH):
            return model
        raise LossReport().malformed("model", f"at most {MAX_MODEL_LENGTH} characters", model)

    def _find_route(self) -> Route:
        model = self.model or ""
        if route := self._routing.route_for(model):
            return route
        raise rejection(404, "model_not_found", f"the gateway has no route for {quoted(model)}")

    def _first_of_protocol(self) -> Upstream:
        """Return the first upstream of the client's protocol, or else the very first."""
        return next(
            (u for u in self._upstreams if u.protocol == self._protocol), self._upstreams[0]
        )

    def _follow_previous(self, field: str, ids: OwnedIds) -> None:
        """Pin the request to the issuer of the response that it continues, or ask the store."""
        previous = self._body.get(field)
        if not (previous and isinstance(previous, str)):
            return
        self._unabridge()
        keeps_responses = any(map(self._keeps_responses, self._upstreams))
        if keeps_responses and not is_minted(previous) and not (previous := ids.unlock(previous)):
            raise self._no_previous("was not issued under this key")
        issuer, upstream_id = untag_id(previous)
        self._onward = self._body | {field: upstream_id}
        if issuer:
            self._upstreams = [u for u in self._upstreams if u.issuer == issuer][:1]
            if not self._upstreams:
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

    def _unresolved(self, error: Unsupported) -> Rejection | None:
        """Return the 400 for a reference to an item that no one has, if that is the cause."""
        chaining = self._rules.chaining
        if not (chaining and "state_handle" in error.codes and chaining.referred_ids(self._body)):
            return None
        remedy = "have the client send whole items, as it does with store: false"
        if self._routing.has_store:
            message = f"an item that the request refers to {_NOT_STORED}. To go on, {remedy}"
        else:
            message = (
                f"the request refers to a stored item, and the {error.target} upstream keeps none: "
                f"start the gateway with --store, or {remedy}"
            )
        return rejection(400, "item_not_found", message)

    def _no_previous(self, why: str) -> Rejection:
        return rejection(
            400, "previous_response_not_found", f"{self._chaining.previous_field} {why}"
        )


def _without_rejected(features: Mapping[str, str], conversion: Conversion) -> dict[str, str]:
    """Return the client's headers without the values that the profile rejects, and report those."""
    rejected, kept = conversion._profile.rejected_features, {}
    for name, listed in features.items():
        values = [value.strip() for value in listed.split(",")]
        details = [f"the server rejects {quoted(value)}" for value in values if value in rejected]
        losses = [Loss(f"header {name}", "hint_dropped", detail) for detail in details]
        conversion.losses = conversion.losses + losses
        if rest := ",".join(value for value in values if value not in rejected):
            kept[name] = rest
    return kept


def _unsupported(error: Unsupported) -> Rejection:
    """Return the 400 for a conversion that would change the meaning, with how to allow it."""
    causes = "; ".join(map(str, error.causes[:MAX_CAUSES_SHOWN]))
    if (more := len(error.causes) - MAX_CAUSES_SHOWN) > 0:
        causes += f"; and {more} more"
    advice = (
        f"{error.if_allowed}. "
        f"To send it anyway, start the gateway with --allow {','.join(error.codes)}, "
        f"or give its route or Upstream allow = {dumps(error.codes).decode()}"
    )
    message = f"the request cannot go to a {error.target} upstream as it is: {causes}. "
    message += advice if error.allowable else NOT_ALLOWABLE
    kind = ErrorKind.INVALID_REQUEST
    return Rejection(
        UnsupportedInfo(kind, message, status=400, code="unsupported", codes=error.codes)
    )
