"""What became of one request, and the summary of that which is safe to log.

The exchange writes to a `Record` as it goes, and the record holds anything: the request, the
result, the upstream's headers. Only `summary`, `as_summary` and `attempts` may reach a log.

They show five labels that the upstream chose: the model, two ids, and an error's type and code. A
server can put the prompt or its key in any of them, so each must pass three checks. It has the form
of such a label (`safe_logging.py`), the upstream's secrets are masked if the request failed, and
none of its telling words occurs in the request. A large request is freed early, so the labels that
have come by then are checked at that point and remembered as `cleared`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from deltawire._base.enums import ProtocolName, State
from deltawire._base.errors import ErrorInfo
from deltawire._base.losses import Loss
from deltawire._base.redaction import bare_url
from deltawire._core import Usage
from deltawire._exchange.safe_logging import (
    MAX_LABEL_LENGTH,
    OMITTED,
    as_id,
    as_model,
    as_path,
    as_term,
    quotes,
)
from deltawire._exchange.summary import (
    LABELS,
    AttemptSummary,
    Summary,
    as_attempt,
    as_summary,
    billed,
    counts,
    known_fields,
    safe_losses,
    total_usage,
    with_error,
    without_secrets,
)
from deltawire._exchange.upstream import Upstream
from deltawire._model.result import Result
from deltawire._servers.errors import request_id

MAX_PATHS_LOGGED = 5
MAX_OWN_MODELS = 256  # for each upstream
_NO_USAGE = Usage()


@dataclass(slots=True)
class UnsupportedInfo(ErrorInfo):
    """The error for a request that would change its meaning, with the loss codes at fault."""

    codes: Sequence[str] = ()


@dataclass(slots=True)
class Record:
    """One request's facts. `failed_attempts`, `passed_over` and `corrections` span all attempts."""

    protocol: ProtocolName
    started: float
    status: int | None = None  # the client's; None until it has been sent a byte
    client: str | None = None  # the name of the client's key
    route: str | None = None
    upstream: Upstream | None = None
    upstream_status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    result: Result | None = None
    error: ErrorInfo | None = None
    first_delta: float | None = None
    request_losses: list[Loss] = field(default_factory=list)
    reply_losses: list[Loss] = field(default_factory=list)
    failed_attempts: tuple[AttemptSummary, ...] = ()  # those of which the client saw nothing
    failed_sizes: tuple[int | None, ...] = ()  # the `output_size` of each of those
    is_trying: bool = False  # whether there is a latest attempt that is not among those
    correction: str | None = None  # the cause for which that attempt's request was changed
    passed_over: list[dict[str, Any]] = field(default_factory=list)
    fallbacks: int = 0  # how many of `passed_over` were followed by another attempt
    corrections: list[str] = field(default_factory=list)  # the causes that were corrected
    resent: int = 0  # how often a kept connection was found closed, and a new one was used
    stored: bool | None = None
    # The request and its model, only to keep quotes of it out of the summary.
    request: bytes | None = field(default=b"", repr=False)
    cleared: tuple[str | None, ...] = ()  # labels that were checked before the request was freed
    is_summarized: bool = True  # If not, no label is worth a search of the request.
    model: str | None = None
    capture: Callable[[dict[str, Any]], None] | None = None  # saves a failure, given its log line
    hides_id: bool = False  # since the upstream's id would let another key continue the response

    @property
    def losses(self) -> list[Loss]:
        return self.request_losses + self.reply_losses

    @property
    def output_size(self) -> int | None:
        """How many bytes the latest attempt's output has, or None if none has begun."""
        parts = self.result.parts if self.result else ()
        return sum(part.size for part in parts) if parts else None

    @property
    def has_client_left(self) -> bool:
        """Whether the error is only that the client hung up."""
        error = self.error
        return error is not None and error.code == "client_left" and error.native is None

    def begin(self, upstream: Upstream, model: str | None, losses: list[Loss]) -> None:
        """Start on an attempt, and forget the outcome of the one before."""
        self.upstream, self.model, self.headers = upstream, model, {}
        self.result = self.error = self.first_delta = self.upstream_status = None
        self.request_losses, self.reply_losses = losses, []
        self.fallbacks, self.is_trying = len(self.passed_over), True

    def fail_attempt(self, error: ErrorInfo) -> None:
        """Keep the summary of an attempt that has failed. Only the first call does anything."""
        if self.is_trying:
            self.failed_attempts += (self._attempt(error, self._known(error)),)
            self.failed_sizes += (self.output_size,)
            self.is_trying, self.correction = False, None

    def correct(self, cause: str) -> None:
        """Note that the next attempt's request has been changed for this cause."""
        self.corrections.append(cause)
        self.correction = cause

    def attempts(self) -> tuple[AttemptSummary, ...]:
        """Return the summary of every attempt so far, in order."""
        return self._attempts(self._known(self.error))

    def pass_over(self, upstream: Upstream, error: ErrorInfo) -> None:
        """Note why an upstream did not serve. Its labels are checked as the last one's are."""
        headers = self.headers if upstream is self.upstream else {}
        labels = {
            "error_type": as_term(error.type),
            "error_code": as_term(error.code),
            "request_id": as_id(request_id(headers) or error.request_id),
        }
        labels = self._without_quotes(without_secrets(labels, upstream.secrets))
        entry: dict[str, Any] = {"upstream": upstream.label, "status": error.status}
        entry["error_kind"] = error.kind.value
        entry |= {name: label for name, label in labels.items() if label}
        if error.native is None and error.code:
            entry["error_code"] = error.code  # It is this side's own, and so quotes nothing.
        if isinstance(error, UnsupportedInfo):
            entry["refused"] = error.codes
        self.passed_over.append(entry)

    def forget_request(self, so_far: Result) -> None:
        """Free the request, after checking the labels that have come so far against it.

        A later label can no longer be checked, so it is omitted if it could be a quote.
        """
        if self.is_summarized:
            known = self._without_quotes(known_fields(so_far, self.status, self.headers))
            self.cleared = tuple(map(known.get, LABELS))
        self.request = None

    def as_summary(self, now: float) -> Summary:
        """Return how the request went, as a `Summary`. It holds no prompt, output or key."""
        losses = safe_losses(self.request_losses, False) + safe_losses(self.reply_losses, True)
        endpoint = self.upstream and bare_url(self.upstream.endpoint)
        known = self._known(self.error)
        return as_summary(
            known,
            self._attempts(known),
            endpoint=endpoint,
            time_to_first_delta=self.first_delta and self._since_start(self.first_delta),
            duration=self._since_start(now),
            losses=losses,
        )

    def summary(self, now: float, opening: Mapping[str, Any] = {}) -> dict[str, Any]:
        """Return the fields of the gateway's log line, beginning with those of `opening`.

        They are a `Summary`'s, with the client, the route and whatever else was tried. A lone
        attempt is not listed, since the line itself describes it.
        """
        fields = {**opening}
        if self.client is not None:
            fields["client"] = self.client
        fields["client_protocol"] = self.protocol
        if self.route is not None:
            fields["route"] = self.route
        if self.upstream:
            fields["upstream"] = self.upstream.label
        for name, value in self._known(self.error).items():
            if value is not None:
                fields[name] = value
        if self.first_delta is not None:
            fields["time_to_first_delta"] = self.first_delta and self._since_start(self.first_delta)
        usage = total_usage(self.result) if self.result else _NO_USAGE
        fields |= {"duration": self._since_start(now), "usage": counts(usage)}
        self._add_detours(fields)
        return fields

    def _add_detours(self, fields: dict[str, Any]) -> None:
        """Add to a log line what only some requests have."""
        if self.request_losses or self.reply_losses:
            fields["losses"] = self._loss_paths()
        if type(self.error) is UnsupportedInfo:
            fields["refused"] = self.error.codes
        if self.failed_attempts:
            fields |= self._all_attempts()
        if self.passed_over:
            fields["passed_over"] = self.passed_over
        if self.corrections:
            fields["corrections"] = self.corrections
        if self.resent:
            fields["resent"] = self.resent
        if self.stored is not None:
            fields["stored"] = self.stored

    def _all_attempts(self) -> dict[str, Any]:
        """Return what a log line says of a request in which an attempt has failed."""
        attempts = self.attempts()
        fields: dict[str, Any] = {"usage": counts(billed(attempts))}
        if len(attempts) > 1:
            fields["attempts"] = [
                {name: value for name, value in attempt.as_dict().items() if value is not None}
                for attempt in attempts
            ]
        return fields

    def _attempts(self, known: dict[str, Any]) -> tuple[AttemptSummary, ...]:
        latest = (self._attempt(self.error, known),) if self.is_trying else ()
        return self.failed_attempts + latest

    def _attempt(self, error: ErrorInfo | None, known: dict[str, Any]) -> AttemptSummary:
        """Return the summary of the latest attempt, which has ended with this error or none."""
        upstream = self.upstream
        assert upstream is not None
        known = known | {"protocol": upstream.protocol, "status": self.upstream_status}
        if not (self.result and self.result.model) and (asked := as_model(self.model)):
            known.update(model=upstream.secrets.redact(asked))
        if error and error.native is None and error.code:
            known["error_code"] = error.code  # It is this side's own, and so quotes nothing.
        return as_attempt(known, self.result, upstream.label, self.correction)

    def _known(self, error: ErrorInfo | None) -> dict[str, Any]:
        """Return the fields that all forms of summary share, with each label checked."""
        result = self.result or Result(State.COMPLETED)
        if error:
            result = with_error(result, error)
        known = known_fields(result, self.status, self.headers)
        if error and self.upstream:
            known = without_secrets(known, self.upstream.secrets)
        if self.hides_id:
            known["response_id"] = None
        return self._without_quotes(known)

    def _since_start(self, moment: float) -> float:
        # `round` with a number of digits goes through a decimal string.
        return round((moment - self.started) * 10_000) / 10_000

    def _without_quotes(self, known: dict[str, Any]) -> dict[str, Any]:
        """Replace each label in `known` that quotes the request, and return `known`."""
        for name in LABELS:
            if (
                (label := known.get(name))
                and label not in self.cleared
                and (self._model_quotes(label) if name == "model" else self._quotes(label))
            ):
                known[name] = OMITTED
        return known

    def _quotes(self, label: str) -> bool:
        return quotes(label, self.request, self.model or "")

    def _model_quotes(self, label: str) -> bool:
        """Return whether the name that the upstream gave its model may be a quote.

        One that it has given in reply to a request without those words is its own, which spares
        each later request a search.
        """
        own = self.upstream.own_models if self.upstream else set()
        if (self.model, label) in own:
            return False
        if self._quotes(label):
            return True
        if self.request and len(own) < MAX_OWN_MODELS and len(self.model or "") <= MAX_LABEL_LENGTH:
            own.add((self.model, label))
        return False

    def _loss_paths(self) -> dict[str, list[str]]:
        """Return the first few paths for each loss code, in a form that is safe to log."""
        by_code: dict[str, list[str]] = {}
        for losses, in_reply in ((self.request_losses, False), (self.reply_losses, True)):
            for loss in losses:
                if len(paths := by_code.setdefault(loss.code, [])) < MAX_PATHS_LOGGED:
                    paths.append(as_path(loss.path, in_reply))
        return by_code
