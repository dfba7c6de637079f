"""The one log record of a request. It holds no prompt, output or key."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Any

from deltawire._errors import ErrorInfo
from deltawire._json import dumps
from deltawire._losses import Loss
from deltawire._result import Result
from deltawire._vocabulary import State
from deltawire.gateway._client import Client, Headers
from deltawire.gateway._config import Upstream
from deltawire.live._labels import OMITTED, as_term, quotes
from deltawire.live.summary import summarize
from deltawire.requests import Conversion

MAX_PATHS_LOGGED = 5

_STEP = re.compile(r"""\[(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\d+)\]|\.?[^.\[]+|.+""", re.DOTALL)
_PLAIN_STEP = re.compile(r"\$|\[\d+\]|\.?[A-Za-z_]\w{0,31}", re.ASCII)

logger = logging.getLogger("deltawire.gateway")


def loss_header(losses: list[Loss]) -> Headers:
    """Codes with their counts. Paths hold the client's text and have no bound, so they stay out."""
    if not losses:
        return ()
    counts = Counter([loss.code for loss in losses])
    value = ", ".join([f"{code}={count}" for code, count in counts.items()])
    return ((b"x-deltawire-losses", value.encode()),)


def _plain_path(path: str, in_reply: bool) -> str:
    """A field's name is a peer's text, so only one that looks like a protocol's is kept."""

    def shown(step: re.Match[str]) -> str:
        is_foreign = in_reply and step[0][0] not in "$[" and as_term(step[0]) == OMITTED
        return step[0] if _PLAIN_STEP.fullmatch(step[0]) and not is_foreign else "[?]"

    return _STEP.sub(shown, path)


@dataclass(slots=True)
class Record:
    started: float = field(default_factory=monotonic)
    route: str | None = None
    upstream: Upstream | None = None
    headers: Mapping[str, str] | None = None
    result: Result | None = None
    error: ErrorInfo | None = None
    first_delta: float | None = None
    losses: list[Loss] = field(default_factory=list)
    passed_over: list[dict[str, Any]] = field(default_factory=list)
    stored: bool | None = None
    request: bytes = field(default=b"", repr=False)  # only to keep quotes of it out
    conversion: Conversion | None = None
    hides_id: bool = False  # since the upstream's id would let another key continue the response

    def begin(self, upstream: Upstream, conversion: Conversion) -> None:
        self.upstream, self.conversion = upstream, conversion
        self.headers = self.result = self.error = self.first_delta = None
        self.losses = list(conversion.losses)

    def pass_over(self, upstream: Upstream, error: ErrorInfo) -> None:
        entry = {"upstream": upstream.label, "status": error.status, "error_kind": error.kind.value}
        self.passed_over.append(entry)

    def log(self, client: Client) -> None:
        level = logging.WARNING if self.error or self.stored is False else logging.INFO
        if logger.isEnabledFor(level):
            summary = self._summary(client)
            logger.log(level, "%s", dumps(summary).decode(), extra={"summary": summary})

    def _summary(self, client: Client) -> dict[str, Any]:
        result = self.result or Result(State.COMPLETED)
        if self.error:
            is_cut = result.state not in (State.COMPLETED, State.FAILED)
            state = State.DISCONNECTED if is_cut else State.FAILED
            result = replace(result, state=state, error=self.error, stop_reason=None)
        summary = summarize(
            result,
            status=client.status,
            headers=self.headers,
            time_to_first_delta=self.first_delta and round(self.first_delta - self.started, 4),
            duration=round(monotonic() - self.started, 4),
        )
        losses: dict[str, list[str]] = {}
        in_request = len(self.conversion.losses) if self.conversion else 0
        for index, loss in enumerate(self.losses):
            if len(paths := losses.setdefault(loss.code, [])) < MAX_PATHS_LOGGED:
                paths.append(_plain_path(loss.path, in_reply=index >= in_request))
        fields = {
            "client_protocol": client.protocol,
            "route": self.route,
            "upstream": self.upstream and self.upstream.label,
            **summary.as_dict(),
            "losses": losses or None,
            "passed_over": self.passed_over or None,
            "stored": self.stored,
        }
        if self.hides_id:
            fields["response_id"] = None
        asked = str(self.conversion.body.get("model")) if self.conversion else ""
        for name in ("model", "response_id", "request_id", "error_type", "error_code"):
            if isinstance(label := fields[name], str) and quotes(label, self.request, asked):
                fields[name] = OMITTED
        if self.error and self.upstream:
            # The upstream chose its error's labels, and may have quoted its key in them.
            redact = self.upstream.secrets.redact
            fields |= {name: redact(text) for name, text in fields.items() if type(text) is str}
        return {name: value for name, value in fields.items() if value is not None and value != ()}
