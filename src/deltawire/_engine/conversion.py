"""From one protocol's request body to another's, and the way back for the reply.

Between two protocols, the source's reader makes a neutral `Request` of the body, and the target's
writer writes that out. Within one protocol the body is only copied, since the neutral form would
lose every field that it does not know. On both ways, state that the target's issuer can read is
taken out of its envelopes, and the body is then fitted to the server's profile.

Each stage notes what it drops, moves or supplies in one `LossReport`. Only at the end is that held
against `allow` and `strict`, so that an `Unsupported` error names all the causes at once.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from deltawire._base.enums import Json, ProtocolName
from deltawire._base.errors import misused
from deltawire._base.losses import Loss, LossCode
from deltawire._base.reprs import short_repr
from deltawire._core import as_object, dumps, loads
from deltawire._engine.decoder import EndingOptions
from deltawire._engine.search_offers import carried_search, write_search
from deltawire._engine.translator import (
    Reply,
    ResponseOptions,
    Translator,
    TranslatorOptions,
    translate_response,
)
from deltawire._model.protocol import Ask, WireProtocol
from deltawire._model.replies.context import ReplyOptions
from deltawire._model.requests.fitter import excuse_searches, rules_for
from deltawire._model.requests.names import Calls, Names
from deltawire._model.requests.neutral import Call, Request
from deltawire._model.requests.plain_json import as_plain, parse_surveyed, report_rounding, too_deep
from deltawire._model.requests.policy import LossReport, check_codes
from deltawire._model.requests.profile import Profile, ProfileLike, resolve_profile
from deltawire._model.requests.reader import RequestReader
from deltawire._model.requests.settling import MIN_ENTRIES, in_history_order
from deltawire._model.requests.state import HeldState, Recipient, StateFilter
from deltawire._model.requests.writer import RequestWriter
from deltawire._model.search import WebSearch
from deltawire._protocols import PROTOCOLS

if TYPE_CHECKING:
    from deltawire._http.cache import ConversionCache

_DEFAULT_PROFILE = Profile()
_NO_ASK = Ask()


@short_repr()
@dataclass(slots=True)
class Conversion:
    """A body for the upstream, what it lost, and the means to translate the reply.

    `body` shares unchanged parts, such as schemas, with the client's request.
    """

    body: Json = field(repr=False)
    losses: list[Loss]
    source: ProtocolName
    target: ProtocolName
    issuer: str
    _client_body: Json = field(repr=False)
    _names: Names = field(repr=False)
    _profile: Profile = field(default=_DEFAULT_PROFILE, repr=False)
    _in_url: Ask = field(default=_NO_ASK, repr=False)  # for a side whose body does not say it
    _search: WebSearch | None = field(default=None, repr=False)  # if one was carried

    @property
    def content(self) -> bytes:
        """`body` as the bytes to send. Other JSON writers round a long decimal."""
        try:
            return dumps(self.body)
        except RecursionError:
            raise too_deep() from None

    @property
    def _outline(self) -> Json:
        """`body` for reading its top-level fields. A cache may leave old entries out of this."""
        return self.body

    @property
    def stream(self) -> bool:
        """Whether the client asked for a stream."""
        return PROTOCOLS[self.source].endpoint.is_streamed(self._client_body, self._in_url)

    @property
    def _is_gathered(self) -> bool:
        """Whether the upstream is asked for a stream although the client wants a whole reply."""
        return self._profile.stream_only and not self.stream

    @property
    def model(self) -> str | None:
        """The model that the upstream is to be asked for, if any is named."""
        return PROTOCOLS[self.target].endpoint.model_of(self._outline, self._in_url)

    @property
    def path(self) -> str:
        """Where to post the body: the path under the root of the upstream's API, with any query."""
        ask = Ask(self.model, self.stream or self._is_gathered)
        path, query = PROTOCOLS[self.target].endpoint.locate(ask)
        return f"{path}?{query}" if query else path

    @property
    def client_ids(self) -> Mapping[str, str]:
        """The client's id for each call in the history that goes upstream under another."""
        return self._names.client_ids

    @property
    def renames_calls(self) -> bool:
        """Whether the reply's calls need translating, even within one protocol."""
        return bool(self._names.tools) and self._names.changes_calls()

    @property
    def _needs_rewriting(self) -> bool:
        """Whether the upstream's own reply would not do for a client of the same protocol."""
        if self._profile.states_limit:
            return self.renames_calls
        # A client that did not ask for the counts may fail on the frame that brings them.
        wants_usage = PROTOCOLS[self.target].requests().wants_usage
        return self.renames_calls or wants_usage(self._outline) != wants_usage(self._client_body)

    def calls(self) -> Calls:
        """A fresh map from one reply's call ids and tool names to the client's."""
        return Calls(self._names)

    def translator(self, **options: Unpack[TranslatorOptions]) -> Translator:
        """A translator for the streamed reply. `options` override its defaults."""
        wants_usage = PROTOCOLS[self.source].requests().wants_usage(self._client_body)
        options = {"include_usage": wants_usage, **options}
        return Translator(self.target, self.source, **self._reply_options(options))

    def response(self, body: bytes | Json, **options: Unpack[ResponseOptions]) -> Reply:
        """Translate a reply that came whole, or with `status=` an HTTP error."""
        if "request" not in options and self._names.repeated_tools:
            options["request"] = self._with_own_tools()
        return translate_response(body, self.target, self.source, **self._reply_options(options))

    def _with_own_tools(self) -> Json:
        """The client's body, with a copy of a cache's tools if an editable reply restates them."""
        rules, body = PROTOCOLS[self.source].requests(), self._client_body
        name = rules.turns.TOOLS_FIELD
        return body | {name: loads(dumps(body[name]))} if name in rules.echoed_prompt else body

    def _ending_options(self) -> EndingOptions:
        """What the decoder of the reply must know. The limit is 0 if the upstream is sent none."""
        limit = PROTOCOLS[self.target].decoder.output_limit(self._outline)
        options: EndingOptions = {"output_limit": limit or 0}
        # Each keyword is matched by name in several calls, so the defaults are left unsaid.
        if not self._profile.states_stop_reason:
            options["states_stop_reason"] = False
        if self._profile.failure_signs:
            options["failure_signs"] = self._profile.failure_signs
        return options

    def _reply_options(self, given: ReplyOptions) -> Json:
        options = {
            "issuer": self.issuer,
            "calls": self.calls(),
            "model": self.model,
            "request": self._client_body,
            **self._ending_options(),
            **given,
        }
        return {"_search": self._search, **options} if self._search else options


def convert_request(
    body: Json | bytes | str,
    source: ProtocolName | None,
    target: ProtocolName,
    *,
    model: str | None = None,
    stream: bool | None = None,
    profile: ProfileLike | None = None,
    allow: Iterable[LossCode] = (),
    strict: bool = False,
    issuer: str | None = None,
    origin: str | None = None,
    history: Sequence[Json] | None = None,
    cache: "ConversionCache | None" = None,
) -> Conversion:
    """Convert a client's request in the protocol `source` for an upstream that speaks `target`.

    Raises `MalformedRequest` for a bad body, and `Unsupported` for a change of meaning (with
    `strict`, for any loss) whose code is not in `allow`. `issuer` names the upstream, and `origin`
    the one that issued the request's handles and untagged state, if that is another. `history`
    holds the Responses items that the request's state handles stand for. With None for `source`,
    the body tells it. The body and the history may hold the SDKs' own objects.

    `model` replaces the client's. If `source` has the model and the stream flag in its URL, the
    body says neither, and `model` and `stream` must.

    With a `cache`, what a body in bytes shares with an earlier request is not converted again.

    `profile` says how the upstream differs from its protocol's own API, as a name, a dict or a
    `Profile`. `issuer` defaults to the target's name. A dict that you pass is never changed.

    Even within one protocol, what no server takes back is left out: reasoning whose state a filter
    dropped, and the blocks of a Messages turn that are incomplete or that a `fallback` block
    voided.
    """
    recipient = _recipient(target, issuer)
    fitted, allowed = _profile(profile, target), check_codes(allow)
    recipient.owns_untagged = origin in (None, recipient.issuer)
    if cache is not None:
        options: Json = {"model": model, "stream": stream, "profile": fitted, "allow": allowed}
        options |= {"strict": strict, "issuer": issuer, "origin": origin, "history": history}
        return _convert_cached(cache, body, source, target, options, profile)
    given, report = body, LossReport()
    client_body, has_floats = _read(given)
    body, source = client_body, source or detect_protocol(client_body)
    spoken = PROTOCOLS[source]
    rules, ask = spoken.requests(), _ask(client_body, spoken, model, stream)
    if history is not None:
        history = as_plain(history)[0]
        if rules.chaining is None:
            raise ValueError(f"history stands in for state handles, which {source} lacks")
        body = rules.chaining.with_history(client_body, history or (), report)
    search = None
    if source == target:
        state_filter = StateFilter(recipient, report, fitted.reasoning_replay is not False)
        written = rules.filter_state(body, state_filter)
        report.left_out = state_filter.left_out
        names = _fit(written, None, target, fitted, report, ask.stream) or Names()
        names.upstream_ids = state_filter.call_ids
    else:
        report.cache_fields = PROTOCOLS[target].requests().writer.carried_breakpoints(fitted)
        reader = rules.reader(report)
        request = reader.read(body)
        if spoken.endpoint.ask_in_url:
            request.stream = ask.stream
        # A writer may choose its forms by the upstream's model.
        request.model = ask.model
        if report.losses:  # A reader reports each hosted tool as one.
            search = _settle_hosted_tools(body, reader, target, fitted)
        written, names = _write(request, recipient, fitted, report, search)
        has_floats = has_floats and any(map(_has_parsed_arguments, request.items))
    if has_floats and isinstance(given, bytes | str):
        report.spliced = report.left_out = None  # These paths are the given body's own.
        report_rounding(given, report)
    if model is not None:
        written |= PROTOCOLS[target].endpoint.model_in_body(model)
    losses = _in_order(report.settle(target, allowed, strict), client_body, source)
    return Conversion(
        written, losses, source, target, recipient.issuer, client_body, names, fitted, ask, search
    )


def write_request(
    request: Request,
    target: ProtocolName,
    *,
    profile: ProfileLike | None = None,
    allow: Iterable[LossCode] = (),
    strict: bool = False,
    issuer: str | None = None,
) -> Conversion:
    """Write a neutral request in the protocol `target`, under the policy of `convert_request`."""
    if not isinstance(request, Request):
        raise misused("request", "a Request (convert_request takes a body)", request)
    recipient, report = _recipient(target, issuer), LossReport()
    fitted = _profile(profile, target)
    body, names = _write(request, recipient, fitted, report)
    losses = report.settle(target, check_codes(allow), strict)
    ask = Ask(request.model, request.stream)
    return Conversion(body, losses, target, target, recipient.issuer, body, names, fitted, ask)


def fit_request(
    body: Json,
    protocol: ProtocolName,
    model: str | None,
    profile: ProfileLike | None,
    allow: Iterable[LossCode],
    stream: bool = False,
) -> Conversion:
    """Apply a profile to a request that its caller wrote for this very upstream, state and all.

    `stream` counts only in a protocol whose body cannot say it.
    """
    report = LossReport()
    written = PROTOCOLS[protocol].requests().replayable(body, report)
    written = written | PROTOCOLS[protocol].endpoint.model_in_body(model)
    fitted = _profile(profile, protocol)
    ask = Ask(model, stream)
    is_streamed = PROTOCOLS[protocol].endpoint.is_streamed(body, ask)
    names = _fit(written, None, protocol, fitted, report, is_streamed)
    if names and names.changes_calls():
        report.note("tools", "constraint", "the server's calls would come under other names")
    losses = _in_order(report.settle(protocol, check_codes(allow), False), body, protocol)
    return Conversion(written, losses, protocol, protocol, protocol, body, Names(), fitted, ask)


def unconverted(body: Json, protocol: ProtocolName, ask: Ask) -> Conversion:
    """Return the conversion of a request that goes upstream just as its client wrote it."""
    named = body | PROTOCOLS[protocol].endpoint.model_in_body(ask.model)
    return Conversion(named, [], protocol, protocol, protocol, body, Names(), _DEFAULT_PROFILE, ask)


def held_state(body: Json | bytes | str, protocol: ProtocolName) -> HeldState:
    """Learn, without converting it, which upstreams a request's state belongs to."""
    state_filter = StateFilter(_recipient(protocol, None), LossReport())
    PROTOCOLS[protocol].requests().filter_state(_read(body)[0], state_filter)
    return state_filter.held


def detect_protocol(body: Json) -> ProtocolName:
    """Return the protocol of a request that came with no URL to say it."""
    return next(p.name for p in reversed(PROTOCOLS.values()) if p.is_request(body))


def _ask(body: Json, source: WireProtocol, model: str | None, stream: bool | None) -> Ask:
    """Return the model and the stream flag for the upstream, from the body and the arguments."""
    endpoint, name = source.endpoint, source.name
    if stream is not None and not endpoint.ask_in_url:
        raise ValueError(f"stream stands in for a URL's flag, and {name} has that in the body")
    model = endpoint.model_of(body, _NO_ASK) if model is None else model
    return Ask(model, bool(stream) or endpoint.is_streamed(body, _NO_ASK))


def _convert_cached(
    cache: "ConversionCache",
    body: Json | bytes | str,
    source: ProtocolName | None,
    target: ProtocolName,
    options: Json,
    given_profile: ProfileLike | None,
) -> Conversion:
    """Return what `convert_request` makes with these options, from the cache if it can serve."""
    if not hasattr(cache, "_convert"):
        raise misused("cache", "a ConversionCache", cache)

    def convert(given: Any) -> Conversion:
        return convert_request(given, source, target, **options)

    if source is None or options["history"] is not None or not isinstance(body, bytes):
        return convert(body)
    # A profile shares its lists with the table that it was made of, which may have been edited.
    is_table = given_profile is not None and isinstance(given_profile, Mapping)
    setting = options, repr(given_profile) if is_table else None
    reused = cache._convert(body, source, target, lambda own: convert(_Surveyed(own)), setting)
    return reused or convert(body)


class _Surveyed(NamedTuple):
    """A body that a cache has parsed, and in which it has found no excess depth or rounding."""

    body: Json


def _read(given: object) -> tuple[Json, bool]:
    """Return a caller's body as plain JSON, and whether a float in it may have been rounded."""
    return (given.body, False) if type(given) is _Surveyed else as_plain(*parse_surveyed(given))


def _in_order(losses: list[Loss], body: Json, source: ProtocolName) -> list[Loss]:
    """Return the losses of a long history entry by entry, and any others as they were met."""
    if len(losses) > 1 and (settling := PROTOCOLS[source].requests().settling):
        entries = body.get(settling.history_field)
        if isinstance(entries, list) and len(entries) >= MIN_ENTRIES:
            return in_history_order(losses, settling.history_field)
    return losses


def _recipient(protocol: ProtocolName, issuer: str | None) -> Recipient:
    return Recipient(protocol, issuer or protocol, PROTOCOLS[protocol].requests().is_state)


def _profile(profile: ProfileLike | None, protocol: ProtocolName) -> Profile:
    if type(profile) is Profile:
        return profile.for_protocol(protocol)
    return _DEFAULT_PROFILE if profile is None else resolve_profile(profile, protocol)


def _settle_hosted_tools(
    body: Json, reader: RequestReader, target: ProtocolName, profile: Profile
) -> WebSearch | None:
    """Decide which lost tools need an `allow`, and return the web search if it is carried."""
    search, report = carried_search(body, reader, target, profile), reader.report
    report.indispensable = reader.indispensable_tools()
    excuse_searches(report, profile)
    return search


def _write(
    request: Request,
    recipient: Recipient,
    profile: Profile,
    report: LossReport,
    search: WebSearch | None = None,
) -> tuple[Json, Names]:
    writer = PROTOCOLS[recipient.protocol].requests().writer(request, recipient, profile, report)
    writer.gets_search = search is not None
    body = writer.write()
    if search:
        write_search(search, body, recipient.protocol, report)
    _fit(body, writer, recipient.protocol, profile, report, request.stream)
    return body, writer.names


def _fit(
    body: Json,
    writer: RequestWriter | None,
    target: ProtocolName,
    profile: Profile,
    report: LossReport,
    is_streamed: bool,
) -> Names | None:
    """Apply the profile to a body. Returns the names of its tools, if a rule has chosen them."""
    if profile is _DEFAULT_PROFILE:
        return None
    if profile.stream_only and not is_streamed:
        body |= PROTOCOLS[target].endpoint.stream_in_body()
        report.mend(("stream",), "default_added", "the whole reply is gathered from a stream")
    if is_streamed and not profile.states_limit:
        _ask_for_counts(body, target, report)
    rules = PROTOCOLS[target].requests()
    if not (functions := rules_for(profile, rules.places, writer)):
        return None
    draft = rules.places(body, rules.reader, writer or rules.writer, profile, report)
    for apply in functions:
        apply(draft)
    return draft.names


def _ask_for_counts(body: Json, target: ProtocolName, report: LossReport) -> None:
    """Have a stream under a token limit count its output, since nothing else will show a cut."""
    protocol = PROTOCOLS[target]
    if protocol.requests().wants_usage(body) or not protocol.decoder.output_limit(body):
        return
    for name, options in protocol.endpoint.stream_counts().items():
        body[name] = as_object(body.get(name)) | options
        report.mend((name,), "default_added", "only the count shows that the limit was met")


def _has_parsed_arguments(item: object) -> bool:
    return type(item) is Call and isinstance(item.arguments, dict)
