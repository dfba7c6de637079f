"""What one upstream is sent of a client's request, and how its reply is to be read.

Where converting the request changes nothing, the client's own bytes are sent. Where nothing on this
side needs to change the reply either, the attempt is `untouched`.
"""

from collections.abc import Mapping
from functools import partial

from deltawire._base.enums import Json
from deltawire._base.errors import NOT_ALLOWABLE, ErrorKind, MalformedRequest, NotOwned, Unsupported
from deltawire._base.losses import Loss
from deltawire._core import as_object, dumps
from deltawire._engine.conversion import Conversion, convert_request, fit_request
from deltawire._engine.reuse.spliced import pieces_of
from deltawire._engine.search_offers import unproven_errand
from deltawire._engine.translator import ReadingOptions
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.client_request import ClientRequest
from deltawire._exchange.continuation import Continuation, unresolved_item
from deltawire._exchange.mends import Mends, mended
from deltawire._exchange.ownership import OwnedIds, mint_id
from deltawire._exchange.packing import MAX_KEPT_BYTES, PackedRequest, shed_definitions
from deltawire._exchange.record import UnsupportedInfo
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.trimming import SMALL_WINDOW, checked_size
from deltawire._exchange.upstream import HttpRequest, Upstream
from deltawire._model.requests.policy import quoted
from deltawire._model.requests.profile import Profile
from deltawire._protocols import PROTOCOLS

MAX_CAUSES_SHOWN = 8


def prepare_attempt(
    routing: Routing,
    route: Route,
    request: ClientRequest,
    continuation: Continuation | None,
    upstream: Upstream,
    features: Mapping[str, str],
    mends: Mends,
) -> Attempt:
    """Return the attempt at one of a route's upstreams, with these mends to its profile.

    `features` are the client's headers that go along. Raises `Rejection` if it cannot go there.
    """
    same = upstream.protocol == request.protocol
    if code := request.rules.resend_code(request.body):
        _require_history(code, request, upstream)
    may_be_trimmed = upstream.profile.trims_prompt and _may_overflow(request, upstream)
    if may_be_trimmed:
        request.ask_for_counts()
    # With a second upstream, the reply's state must be tagged with its issuer.
    untouched = same and len(route.upstreams) == 1 and not routing.filters
    errand = unproven_errand(request.body, request.protocol, upstream.protocol, upstream.profile)
    untouched &= not request.adds_counts
    untouched &= errand is None
    try:
        conversion = _convert(request, continuation, upstream, untouched, mends)
    except (Unsupported, NotOwned) as error:
        raise _unconvertible(error, request, routing.has_store) from None
    if features and conversion._profile.rejected_features:
        features = _without_rejected(features, conversion)
    is_stored = continuation.must_store(upstream) if continuation else False
    untouched = untouched and not (is_stored or conversion._needs_rewriting)
    posted = _http_request(request, upstream, conversion, features)
    shown = PackedRequest(request.body) if request.size > MAX_KEPT_BYTES else request.body
    attempt = Attempt(upstream, conversion, posted, {"request": shown}, untouched, is_stored)
    if may_be_trimmed:
        attempt.prompt = checked_size(conversion.body, upstream.protocol, upstream.window)
    if errand:
        attempt.reply_options["_search"] = errand
    _choose_reading(attempt, routing, request, continuation)
    return attempt


def release_attempt(attempt: Attempt, request: ClientRequest) -> bool:
    """Free what an attempt holds of a large request. Return whether the request was one."""
    if not isinstance(shown := attempt.reply_options.get("request"), PackedRequest):
        return False
    names = attempt.conversion._names
    repeated = names.repeated_tools
    shown.pack(_unneeded_fields(attempt, request), repeated and repeated.definitions)
    attempt.request = attempt.request._replace(body=None)
    shed_definitions(names)
    del attempt.conversion
    return True


def _unneeded_fields(attempt: Attempt, request: ClientRequest) -> tuple[str, ...]:
    """Return the request's fields that the rest of its reply does not read."""
    # Only a response that can be continued restates its request. A translation has written that
    # for its first event and keeps it, but within one protocol it is written when the stream ends.
    if (chaining := request.rules.chaining) and attempt.upstream.protocol == request.protocol:
        return (chaining.items_field,)
    return tuple(request.body) if attempt.untouched else request.endpoint.prompt_fields


def _may_overflow(request: ClientRequest, upstream: Upstream) -> bool:
    """Whether the request has more bytes than the upstream's window may have tokens."""
    return request.asks_for_reply and request.size > (upstream.window or SMALL_WINDOW)


def _require_history(code: str, request: ClientRequest, upstream: Upstream) -> None:
    """Ask for the whole conversation, by the client's code for that, if the upstream needs it.

    Even a profile that was only guessed counts here, since most servers would answer such a
    request without its history.
    """
    same = upstream.protocol == request.protocol
    if not (same and (request.direct or upstream.profile.stored_responses)):
        message = (
            "the upstream keeps no threads: send the whole conversation, "
            "or set stored_responses in its profile if it does"
        )
        raise rejection(400, code, message)


def _convert(
    request: ClientRequest,
    continuation: Continuation | None,
    upstream: Upstream,
    untouched: bool,
    mends: Mends,
) -> Conversion:
    """Convert the request, through its cache if it is a long one."""
    same = upstream.protocol == request.protocol
    profile = upstream.profile if upstream.has_profile or not same else None
    if mends:
        profile = mended(profile, mends)
    model, stream = request.beside_body(upstream)
    if request.long:
        convert = partial(_convert_body, request, continuation, upstream, profile, model, stream)
        setting = profile, model, stream, upstream.allow, upstream.issuer, request.origin
        conversion = request.long.convert(
            convert, upstream.protocol, (*setting, request.adds_counts)
        )
    else:
        conversion = _convert_body(
            request, continuation, upstream, profile, model, stream, request.onward
        )
    if not same or request.direct:
        return conversion
    # An upstream of the client's protocol takes some requests whose reply could not be used.
    is_rewritten = not untouched or conversion._is_gathered
    if obstacle := request.rules.relay_obstacle(conversion._outline, is_rewritten):
        if isinstance(obstacle, str):
            raise rejection(400, "unsupported", obstacle)
        if obstacle.code not in upstream.allow:
            raise Unsupported(upstream.protocol, [obstacle])
        conversion.losses.append(obstacle)
    return conversion


def _convert_body(
    request: ClientRequest,
    continuation: Continuation | None,
    upstream: Upstream,
    profile: Profile | None,
    model: str | None,
    stream: bool | None,
    body: Json,
) -> Conversion:
    """Convert a body. Whatever this reads that can vary must be in the cache's `setting`."""
    same = upstream.protocol == request.protocol
    if same and request.adds_counts:
        counts = request.endpoint.stream_counts().items()
        body = body | {name: as_object(body.get(name)) | added for name, added in counts}
    if same and request.direct:
        return fit_request(body, request.protocol, model, profile, upstream.allow, bool(stream))
    if same and continuation:
        body = continuation.chaining.unlock_request(body, continuation.ids)
    return convert_request(
        body,
        request.protocol,
        upstream.protocol,
        model=model,
        stream=stream,
        profile=profile,
        allow=upstream.allow,
        issuer=upstream.issuer,
        origin=request.origin,
        history=request.history,
    )


def _http_request(
    request: ClientRequest, upstream: Upstream, conversion: Conversion, features: Mapping[str, str]
) -> HttpRequest:
    """Return the HTTP request for a conversion, in the client's own bytes if it is the same."""
    unchanged = upstream.protocol == request.protocol and request.is_unchanged_by(conversion)
    own = request.content
    content = own if unchanged and own.startswith(b"{") else pieces_of(conversion)
    try:
        if conversion._is_gathered:
            # The upstream is asked for a stream, and its body is still read as one whole.
            posted = upstream.post(content, True, features, model=conversion.model)
            return posted._replace(stream=False)
        return upstream.post(content, conversion.stream, features, model=conversion.model)
    except MalformedRequest as error:
        # The model cannot stand in this upstream's URL, but a fallback may take it.
        raise rejection(400, "malformed_request", str(error)) from None


def _choose_reading(
    attempt: Attempt, routing: Routing, request: ClientRequest, continuation: Continuation | None
) -> None:
    """Set what the client is shown of the reply, in which form, and under which id."""
    if request.adds_counts:
        attempt.reply_options |= ReadingOptions(include_usage=False)
    if routing.filters:
        attempt.reply_options["filters"] = routing.filters
    is_gathered = attempt.untouched and attempt.conversion._is_gathered
    if is_gathered or not attempt.upstream.profile.think_tags:
        attempt.reply_options["think_tags"] = False
    if request.in_url:
        attempt.in_array = request.in_url.in_array
    if continuation:
        continuation.name_reply(attempt)
    elif routing.has_keys and (theirs := PROTOCOLS[attempt.upstream.protocol].requests().chaining):
        # With the upstream's bare id, another key could continue the response.
        ids = OwnedIds(request.owner, True, theirs)
        attempt.reply_options["response_id"] = lambda given: ids.lock(given or mint_id())


def _unconvertible(
    error: Unsupported | NotOwned, request: ClientRequest, has_store: bool
) -> Rejection:
    """Return the 400 for a request that conversion would not write."""
    if isinstance(error, NotOwned):
        return rejection(400, "item_not_found", str(error))
    return unresolved_item(error, request, has_store) or _unsupported(error)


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
