"""The first request, which names a wrong address, key, model or protocol before any check runs."""

import re

from deltawire._base.enums import State
from deltawire._base.errors import EndpointError, ErrorKind
from deltawire._engine.decoder import Decoder
from deltawire.probe._findings import Concluded
from deltawire.probe._session import MIN_TOKENS, Session
from deltawire.probe._wire import RoundTrip
from deltawire.requests import Message, Request

MAX_LISTED_MODELS = 8

_BAD_KEY = (
    r"api[ _-]?key (is )?(not valid|invalid|missing)|(invalid|incorrect|missing) api[ _-]?key"
)
_BAD_MODEL = (
    r"(unknown|invalid|no such|not a valid|unsupported) model|model_not_found|deploymentnotfound"
    r"|model\b.{0,200}(not found|not exist|not loaded)"
)


def make_contact(session: Session) -> None:
    """Send a first request, and raise `EndpointError` for a fault that no check could get past."""
    target = session.target
    try:
        turn = session.ask(Request(items=[Message("user", "Say OK.")], max_tokens=MIN_TOKENS))
    except Concluded as stop:
        message = f"cannot probe {target.endpoint}: {stop.finding.evidence}"
        raise EndpointError("unreachable", message) from None
    if turn.status is None:
        raise EndpointError("unreachable", f"cannot reach {target.endpoint}: {turn.broke}")
    if turn.result.state is not State.COMPLETED and (fault := _diagnose(session, turn)):
        problem, advice = fault
        said = f"{target.endpoint} answered {session.describe_error(turn)}"
        raise EndpointError(problem, f"{advice} ({said})")


def _diagnose(session: Session, turn: RoundTrip) -> tuple[str, str] | None:
    """Return the problem and the advice for a failed first request, or None to let checks run."""
    target, error, status = session.target, turn.result.error, turn.status or 0
    assert error is not None
    words = f"{error.code} {error.message}".lower()
    if error.kind is ErrorKind.AUTH or re.search(_BAD_KEY, words):
        has_key = target.api_key or target.key_hook or target.headers_env
        return "key", "wrong API key" if has_key else "an API key is needed, and none is set"
    if 300 <= status < 400:
        location = target.quote(turn.headers.get("location", "").partition("?")[0])
        return "path", f"wrong base URL: it redirects to {location}, and the key is not sent on"
    if re.search(_BAD_MODEL, words) or (status == 404 and re.search(r"\bmodel\b", words)):
        return "model", _wrong_model(session, _models(session))
    if status in (404, 405, 501):
        return "path", _wrong_path(session)
    if error.kind in (ErrorKind.RATE_LIMIT, ErrorKind.OVERLOADED) or status in (502, 504):
        return "unavailable", "the endpoint is rate-limited, out of credit or down"
    return _diagnose_success(turn) if status < 300 else None


def _diagnose_success(turn: RoundTrip) -> tuple[str, str] | None:
    """The problem and advice for a 2xx reply that is a web page, or is in another protocol."""
    if turn.raw.lstrip()[:1] == b"<" and "html" in turn.headers.get("content-type", ""):
        return "path", "wrong base path: this is a web page, not an API"
    detector = Decoder()
    detector.feed(turn.raw)
    detector.close()
    if detector.result.state is State.COMPLETED:
        return "protocol", f"wrong protocol: the reply is in {detector.result.protocol}"
    return None


def _wrong_path(session: Session) -> str:
    """The advice for a missing path. A server that lists models there lacks only this protocol."""
    if not _models(session):
        return "wrong base path: most end in /v1"
    protocol = session.target.protocol
    return f"wrong base path or protocol: it lists models, but has no {protocol} route"


def _wrong_model(session: Session, models: list[str]) -> str:
    """Return the advice for a wrong model, with the first few that the server lists."""
    listed = ", ".join(map(session.quote, models[:MAX_LISTED_MODELS]))
    more = " and more" if len(models) > MAX_LISTED_MODELS else ""
    offer = f": the server lists {listed}{more}" if models else ""
    return f"wrong model {session.target.model!r}{offer}"


def _models(session: Session) -> list[str]:
    """Return the names of the models that the server lists, which may be none."""
    listing = session.wire.post(None, min(session.seconds_left(), 5), "models")
    return session.target.upstream.read_models(listing.raw) or []
