"""What became of one request, and the summary of that which is safe to log."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from deltawire._exchange.summary import LABELS, Summary, summarize
from deltawire._exchange.upstream import Upstream
from deltawire._model.enums import ProtocolName, State
from deltawire._model.errors import ErrorInfo
from deltawire._model.labels import OMITTED, as_path, quotes
from deltawire._model.losses import Loss
from deltawire._model.result import Result

MAX_PATHS_LOGGED = 5


@dataclass(slots=True)
class Record:
    """The exchange fills this in. The lists of what was tried span all attempts."""

    protocol: ProtocolName
    started: float
    status: int | None = None  # the client's; None until it has been sent a byte
    route: str | None = None
    upstream: Upstream | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    result: Result | None = None
    error: ErrorInfo | None = None
    first_delta: float | None = None
    request_losses: list[Loss] = field(default_factory=list)
    reply_losses: list[Loss] = field(default_factory=list)
    passed_over: list[dict[str, Any]] = field(default_factory=list)
    corrections: list[str] = field(default_factory=list)  # the causes that were corrected
    stored: bool | None = None
    # The request and its model, only to keep quotes of it out of the summary.
    request: bytes = field(default=b"", repr=False)
    model: str = ""
    hides_id: bool = False  # since the upstream's id would let another key continue the response

    @property
    def losses(self) -> list[Loss]:
        return self.request_losses + self.reply_losses

    def begin(self, upstream: Upstream, model: object, losses: list[Loss]) -> None:
        """Start on an attempt."""
        self.upstream, self.model, self.headers = upstream, str(model), {}
        self.result = self.error = self.first_delta = None
        self.request_losses, self.reply_losses = losses, []

    def pass_over(self, upstream: Upstream, error: ErrorInfo) -> None:
        entry = {"upstream": upstream.label, "status": error.status, "error_kind": error.kind.value}
        self.passed_over.append(entry)

    def as_summary(self, now: float) -> Summary:
        """How the request went. It holds no prompt, output or key."""
        result = self.result or Result(State.COMPLETED)
        if self.error:
            is_cut = result.state not in (State.COMPLETED, State.FAILED)
            state = State.DISCONNECTED if is_cut else State.FAILED
            result = replace(result, state=state, error=self.error, stop_reason=None)
        summary = summarize(
            result,
            endpoint=self.upstream and self.upstream.endpoint,
            status=self.status,
            headers=self.headers,
            time_to_first_delta=self.first_delta and round(self.first_delta - self.started, 4),
            duration=round(now - self.started, 4),
        )
        if self.error and self.upstream:
            summary = summary._without(self.upstream.secrets)
        changes: dict[str, Any] = {
            name: OMITTED
            for name in LABELS
            if (label := getattr(summary, name)) and quotes(label, self.request, self.model)
        }
        if self.hides_id:
            changes["response_id"] = None
        losses = tuple(
            Loss(as_path(loss.path, in_reply=index >= len(self.request_losses)), loss.code, "")
            for index, loss in enumerate(self.losses)
        )
        return replace(summary, losses=losses, **changes)

    def summary(self, now: float) -> dict[str, Any]:
        """The fields of the log line."""
        fields = {
            "client_protocol": self.protocol,
            "route": self.route,
            "upstream": self.upstream and self.upstream.label,
            **self.as_summary(now).as_dict(),
            "endpoint": None,
            "losses": self._loss_paths() or None,
            "passed_over": self.passed_over or None,
            "corrections": self.corrections or None,
            "stored": self.stored,
        }
        return {name: value for name, value in fields.items() if value is not None and value != ()}

    def _loss_paths(self) -> dict[str, list[str]]:
        by_code: dict[str, list[str]] = {}
        for index, loss in enumerate(self.losses):
            if len(paths := by_code.setdefault(loss.code, [])) < MAX_PATHS_LOGGED:
                paths.append(as_path(loss.path, in_reply=index >= len(self.request_losses)))
        return by_code
