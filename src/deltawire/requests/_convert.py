"""From one protocol's request body to another's, and the way back for the reply."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from deltawire._json import loads
from deltawire._losses import Loss
from deltawire._translator import Reply, Translator, translate_response
from deltawire._vocabulary import check_protocol
from deltawire.requests._depth import check_depth
from deltawire.requests._errors import MalformedRequest
from deltawire.requests._hosted import indispensable_tools
from deltawire.requests._model import Json, Request
from deltawire.requests._names import Calls, Names
from deltawire.requests._numbers import calls_may_hold_float, report_rounding
from deltawire.requests._policy import Report, check_codes
from deltawire.requests._profile import Profile
from deltawire.requests._state import HeldState, Recipient, Sieve

if TYPE_CHECKING:
    from deltawire.requests._writing import Writer

_DEFAULT_PROFILE = Profile()
# Settings whose loss changes what the model is asked or may do, each with its code.
_BINDING = {
    "items": "constraint",
    "tools": "constraint",
    "tool_choice": "constraint",
    "parallel_calls": "constraint",
    "max_tokens": "constraint",
    "moderation": "constraint",
    "output": "schema_not_enforced",
    "stop": "stop_sequences",
    "handle": "state_handle",
    "choices": "multiple_choices",
}


@dataclass(slots=True)
class Conversion:
    """A body for the upstream, what it lost, and the means to translate the reply.

    `body` shares unchanged parts, such as schemas, with the client's request.
    """

    body: Json = field(repr=False)
    losses: list[Loss]
    source: str
    target: str
    issuer: str
    _client_body: Json = field(repr=False)
    _names: Names = field(repr=False)

    @property
    def stream(self) -> bool:
        """Whether the client asked for a stream."""
        return self._client_body.get("stream") is True

    @property
    def client_ids(self) -> Mapping[str, str]:
        """The client's id for each call in the history that goes upstream under another."""
        return self._names.client_ids

    def calls(self) -> Calls:
        """A fresh map from one reply's call ids and tool names to the client's."""
        return Calls(self._names)

    def translator(self, **options: Any) -> Translator:
        """A translator for the streamed reply. `options` override its defaults."""
        return Translator(self.target, self.source, **self._reply_options() | options)

    def response(self, body: bytes | Json, **options: Any) -> Reply:
        """Translate a reply that came whole, or with `status=` an HTTP error."""
        return translate_response(body, self.target, self.source, **self._reply_options() | options)

    def _reply_options(self) -> Json:
        stream_options = self._client_body.get("stream_options")
        asked = isinstance(stream_options, dict) and bool(stream_options.get("include_usage"))
        model = self.body.get("model")
        return {
            "issuer": self.issuer,
            "calls": self.calls(),
            "model": model if isinstance(model, str) else None,
            "include_usage": asked or self.source != "chat",
            "request": self._client_body,
        }


def convert_request(
    body: Json | bytes | str,
    source: str,
    target: str,
    *,
    model: str | None = None,
    profile: Profile | Mapping[str, Any] | None = None,
    allow: Iterable[str] = (),
    strict: bool = False,
    issuer: str | None = None,
    origin: str | None = None,
    history: Sequence[Json] | None = None,
) -> Conversion:
    """Convert a client's request in the protocol `source` for an upstream that speaks `target`.

    Raises `MalformedRequest` for a bad body, and `Unsupported` for a change of meaning (with
    `strict`, for any loss) whose code is not in `allow`. `issuer` names the upstream, and `origin`
    the one that issued the request's handles and untagged state, if that is another. `history`
    holds the Responses items that the request's state handles stand for.
    """
    recipient = _recipient(target, issuer)
    state = _module(check_protocol(source), "state")
    profile, allowed, report = _profile(profile), check_codes(allow), Report()
    recipient.owns_untagged = origin in (None, recipient.issuer)
    given = body
    body = client_body = parse_body(given)
    check_depth(body)
    if history is not None:
        if source != "responses":
            raise ValueError("history stands in for state handles, which only responses has")
        body = state.with_history(body, history, report)
    if source == target:
        sieve = Sieve(recipient, report, profile.reasoning_replay is not False)
        written, names = state.sift(body, sieve), Names(upstream_ids=sieve.call_ids)
        _check_fields(written, None, target, profile, report)
    else:
        request = _module(source, "reader").RequestReader(report).read(body)
        report.indispensable = indispensable_tools(request, report)
        written, names = _write(request, recipient, profile, report)
    if isinstance(given, bytes | str) and (source == target or calls_may_hold_float(request)):
        report.spliced = None  # These paths are those of the body as it was given.
        report_rounding(given, report)
    if model is not None:
        written["model"] = model
    losses = report.settle(target, allowed, strict)
    return Conversion(written, losses, source, target, recipient.issuer, client_body, names)


def write_request(
    request: Request,
    target: str,
    *,
    profile: Profile | Mapping[str, Any] | None = None,
    allow: Iterable[str] = (),
    strict: bool = False,
    issuer: str | None = None,
) -> Conversion:
    """Write a neutral request in the protocol `target`, under the policy of `convert_request`."""
    recipient, report = _recipient(target, issuer), Report()
    body, names = _write(request, recipient, _profile(profile), report)
    losses = report.settle(target, check_codes(allow), strict)
    return Conversion(body, losses, target, target, recipient.issuer, body, names)


def held_state(body: Json | bytes | str, protocol: str) -> HeldState:
    """Learn, without converting it, which upstreams a request's state belongs to."""
    sieve = Sieve(_recipient(protocol, None), Report())
    _module(protocol, "state").sift(parse_body(body), sieve)
    return sieve.held


@cache
def _module(protocol: str, job: str) -> Any:
    return import_module(f"deltawire.protocols.{protocol}.request_{job}")


def _recipient(protocol: str, issuer: str | None) -> Recipient:
    is_state = _module(check_protocol(protocol), "state").is_state
    return Recipient(protocol, issuer or protocol, is_state)


def _profile(profile: Profile | Mapping[str, Any] | None) -> Profile:
    if profile is None:
        return _DEFAULT_PROFILE
    return profile if isinstance(profile, Profile) else Profile.from_dict(profile)


def parse_body(body: object) -> Json:
    if isinstance(body, bytes | str):
        try:
            body = loads(body.removeprefix(BOM_UTF8) if isinstance(body, bytes) else body)
        except ValueError as error:
            raise MalformedRequest("$", "JSON", f"an error ({error})") from None
    if not isinstance(body, dict):
        raise Report().malformed((), "an object", body)
    return body


def _write(
    request: Request, recipient: Recipient, profile: Profile, report: Report
) -> tuple[Json, Names]:
    writer: Writer = _module(recipient.protocol, "writer").RequestWriter(
        request, recipient, profile, report
    )
    body = writer.write()
    _check_fields(body, request, recipient.protocol, profile, report)
    return body, writer.names


def _check_fields(
    body: Json, request: Request | None, target: str, profile: Profile, report: Report
) -> None:
    """Account for the fields that this server ignores, and remove those that it rejects."""
    for name in (*profile.ignored_fields, *profile.rejected_fields):
        outer, _, inner = name.partition(".")
        value = body.get(outer)
        if inner:
            value = value.get(inner) if isinstance(value, dict) else None
        if value is None:
            continue
        rejected = name in profile.rejected_fields
        setting = _module(target, "writer").RequestWriter.settings.get(name, name)
        # Losing these values changes nothing, since they are what servers do anyway.
        idle = value in ("auto", {"type": "auto"}, {"type": "text"}) or (
            value == 1 and setting in ("parallel_calls", "choices")
        )
        report.note(
            request.path_of(setting) if request else tuple(name.split(".")),
            "hint_dropped" if idle else _BINDING.get(setting, "hint_dropped"),
            f"the server {'rejects' if rejected else 'ignores'} {name}",
        )
        if rejected and inner and len(body[outer]) > 1:
            body[outer] = {key: kept for key, kept in body[outer].items() if key != inner}
        elif rejected:
            del body[outer]
