"""What became of one request, and the summary of that which is safe to log.

The exchange writes to a `Record` as it goes, and the record holds anything: the request, the
result, the upstream's headers. Only `summary` and `as_summary` may reach a log.

They show five labels that the upstream chose: the model, two ids, and an error's type and code. A
server can put the prompt or its key in any of them, so each must pass three checks. It has the form
of such a label (`safe_logging.py`), the upstream's secrets are masked if the request failed, and
none of its telling words occurs in the request. A large request is freed early, so the labels that
have come by then are checked at that point and remembered as `cleared`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from deltawire._base.enums import ProtocolName, State
from deltawire._base.errors import ErrorInfo
from deltawire._base.losses import Loss
from deltawire._base.redaction import bare_url
from deltawire._exchange.safe_logging import OMITTED, as_id, as_path, as_term, quotes
from deltawire._exchange.summary import (
    LABELS,
    Summary,
    as_summary,
    counts,
    known_fields,
    total_usage,
    without_secrets,
)
from deltawire._exchange.upstream import Upstream
from deltawire._model.result import Result
from deltawire._servers.errors import request_id

MAX_PATHS_LOGGED = 5


@dataclass(slots=True)
class UnsupportedInfo(ErrorInfo):
    """The error for a request that would change its meaning, with the loss codes at fault."""

    codes: Sequence[str] = ()


@dataclass(slots=True)
class Record:
    """One request's facts. `passed_over` and `corrections` span all of its attempts."""

    protocol: ProtocolName
    started: float
    status: int | None = None  # the client's; None until it has been sent a byte
    client: str | None = None  # the name of the client's key
    route: str | None = None
    upstream: Upstream | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    result: Result | None = None
    error: ErrorInfo | None = None
    first_delta: float | None = None
    request_losses: list[Loss] = field(default_factory=list)
    reply_losses: list[Loss] = field(default_factory=list)
    passed_over: list[dict[str, Any]] = field(default_factory=list)
    fallbacks: int = 0  # how many of `passed_over` were followed by another attempt
    corrections: list[str] = field(default_factory=list)  # the causes that were corrected
    resent: int = 0  # how often a kept connection was found closed, and a new one was used
    stored: bool | None = None
    # The request and its model, only to keep quotes of it out of the summary.
    request: bytes | None = field(default=b"", repr=False)
    cleared: tuple[str | None, ...] = ()  # labels that were checked before the request was freed
    is_summarized: bool = True  # If not, no label is worth a search of the request.
    model: str = ""
    capture: Callable[[dict[str, Any]], None] | None = None  # saves a failure, given its log line
    hides_id: bool = False  # since the upstream's id would let another key continue the response

    @property
    def losses(self) -> list[Loss]:
        return self.request_losses + self.reply_losses

    @property
    def has_client_left(self) -> bool:
        """Whether the error is only that the client hung up."""
        error = self.error
        return error is not None and error.code == "client_left" and error.native is None

    def begin(self, upstream: Upstream, model: object, losses: list[Loss]) -> None:
        """Start on an attempt, and forget the outcome of the one before."""
        self.upstream, self.model, self.headers = upstream, str(model), {}
        self.result = self.error = self.first_delta = None
        self.request_losses, self.reply_losses = losses, []
        self.fallbacks = len(self.passed_over)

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
        result, first_reply_loss = self._outcome(), len(self.request_losses)
        losses = tuple(
            Loss(as_path(loss.path, in_reply=index >= first_reply_loss), loss.code)
            for index, loss in enumerate(self.losses)
        )
        endpoint = self.upstream and bare_url(self.upstream.endpoint)
        return as_summary(
            self._known(result, now), total_usage(result), endpoint=endpoint, losses=losses
        )

    def summary(self, now: float, opening: Mapping[str, Any] = {}) -> dict[str, Any]:
        """Return the fields of the gateway's log line, beginning with those of `opening`.

        They are a `Summary`'s, with the client, the route and whatever else was tried.
        """
        result = self._outcome()
        fields = {
            **opening,
            "client": self.client,
            "client_protocol": self.protocol,
            "route": self.route,
            "upstream": self.upstream and self.upstream.label,
            **self._known(result, now),
            "usage": counts(total_usage(result)),
        }
        for name in [name for name, value in fields.items() if value is None]:
            del fields[name]
        if self.request_losses or self.reply_losses:
            fields["losses"] = self._loss_paths()
        if type(self.error) is UnsupportedInfo:
            fields["refused"] = self.error.codes
        if self.passed_over:
            fields["passed_over"] = self.passed_over
        if self.corrections:
            fields["corrections"] = self.corrections
        if self.resent:
            fields["resent"] = self.resent
        if self.stored is not None:
            fields["stored"] = self.stored
        return fields

    def _outcome(self) -> Result:
        """Return the upstream's result, marked with any failure that the client got instead."""
        result = self.result or Result(State.COMPLETED)
        if not self.error:
            return result
        is_cut = result.state not in (State.COMPLETED, State.FAILED)
        state = State.DISCONNECTED if is_cut else State.FAILED
        return replace(result, state=state, error=self.error, stop_reason=None)

    def _known(self, result: Result, now: float) -> dict[str, Any]:
        """Return the fields that both forms of summary share, with each label checked."""
        known = known_fields(result, self.status, self.headers)
        if self.error and self.upstream:
            known = without_secrets(known, self.upstream.secrets)
        if self.hides_id:
            known["response_id"] = None
        known["time_to_first_delta"] = self.first_delta and self._since_start(self.first_delta)
        known["duration"] = self._since_start(now)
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
                and quotes(label, self.request, self.model)
            ):
                known[name] = OMITTED
        return known

    def _loss_paths(self) -> dict[str, list[str]]:
        """Return the first few paths for each loss code, in a form that is safe to log."""
        by_code: dict[str, list[str]] = {}
        for losses, in_reply in ((self.request_losses, False), (self.reply_losses, True)):
            for loss in losses:
                if len(paths := by_code.setdefault(loss.code, [])) < MAX_PATHS_LOGGED:
                    paths.append(as_path(loss.path, in_reply))
        return by_code
