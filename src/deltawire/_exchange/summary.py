"""One record per stream that is safe to log: no prompt, output, argument or key."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from deltawire._core import Usage
from deltawire._model.diagnosis import request_id
from deltawire._model.enums import ProtocolName, State, StopReason
from deltawire._model.errors import ErrorKind
from deltawire._model.labels import OMITTED, as_id, as_model, as_term
from deltawire._model.losses import Loss
from deltawire._model.redaction import Secrets, bare_url
from deltawire._model.result import Result

LABELS = ("model", "response_id", "request_id", "error_type", "error_code")
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """How one stream went. Times are in seconds, and None means unknown."""

    protocol: ProtocolName | None
    endpoint: str | None
    model: str | None
    response_id: str | None
    request_id: str | None
    status: int | None
    state: State
    stop_reason: StopReason | None
    error_kind: ErrorKind | None
    error_type: str | None
    error_code: str | None
    usage: Usage
    tool_calls: int
    dropped_calls: int
    time_to_first_delta: float | None
    duration: float | None
    quirks: tuple[str, ...]
    unknown_events: tuple[str, ...]
    losses: tuple[Loss, ...] = ()  # of a translation; each has a path that is safe to log

    def as_dict(self) -> dict[str, Any]:
        """The fields as values that any JSON logger can write."""
        record = {field.name: getattr(self, field.name) for field in fields(self)}
        record["usage"] = {name: getattr(self.usage, name) for name in _COUNTS}
        record["losses"] = tuple({"path": loss.path, "code": loss.code} for loss in self.losses)
        return record

    def _without(self, secrets: Secrets, placeholders: bool = False) -> "Summary":
        """The upstream chose its labels, and may have quoted its key in them."""
        redact = partial(secrets.redact, placeholders=placeholders)
        labels: Any = {name: (text := getattr(self, name)) and redact(text) for name in LABELS}
        return replace(self, unknown_events=tuple(map(redact, self.unknown_events)), **labels)

    def attributes(self) -> dict[str, Any]:
        """The known fields under OpenTelemetry's names, ready for `span.set_attributes`."""
        url = urlsplit(self.endpoint or "")
        error_kind = self.error_kind and self.error_kind.value
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.stream": True,
            "gen_ai.response.id": self.response_id,
            "gen_ai.response.model": self.model,
            "gen_ai.response.finish_reasons": (self.stop_reason.value,) if self.stop_reason else (),
            "gen_ai.response.time_to_first_chunk": self.time_to_first_delta,
            "gen_ai.usage.input_tokens": self.usage.input_tokens,
            "gen_ai.usage.output_tokens": self.usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": self.usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": self.usage.cache_write_tokens,
            "gen_ai.usage.reasoning.output_tokens": self.usage.reasoning_tokens,
            "error.type": self.error_code or self.error_type or error_kind,
            "http.response.status_code": self.status,
            "server.address": url.hostname,
            "url.full": self.endpoint,
            "deltawire.protocol": self.protocol,
            "deltawire.state": self.state.value,
            "deltawire.request_id": self.request_id,
            "deltawire.error_kind": error_kind,
            "deltawire.tool_calls": self.tool_calls,
            "deltawire.dropped_calls": self.dropped_calls,
            "deltawire.quirks": self.quirks,
            "deltawire.unknown_events": self.unknown_events,
        }
        return {name: value for name, value in attributes.items() if value not in (None, ())}


def summarize(
    result: Result,
    *,
    endpoint: object = None,
    status: int | None = None,
    headers: Mapping[str, str] | None = None,
    time_to_first_delta: float | None = None,
    duration: float | None = None,
) -> Summary:
    """Summarize a result with what is known of its response. `endpoint` is any kind of URL."""
    error = result.error
    request = request_id({name.lower(): value for name, value in (headers or {}).items()})
    return Summary(
        protocol=result.protocol,
        endpoint=None if endpoint is None else bare_url(str(endpoint)),
        model=as_model(result.model),
        response_id=as_id(result.id),
        request_id=as_id(request or (error.request_id if error else None)),
        status=status or (error.status if error else None),
        state=result.state,
        stop_reason=result.stop_reason,
        error_kind=error.kind if error else None,
        error_type=as_term(error.type) if error else None,
        error_code=as_term(error.code) if error else None,
        usage=replace(result.usage, native=None),
        tool_calls=len(result.tool_calls),
        dropped_calls=len(result.dropped_calls),
        time_to_first_delta=time_to_first_delta,
        duration=duration,
        quirks=tuple(result.quirks),
        unknown_events=tuple(as_term(name) or OMITTED for name in result.unknown_events),
    )


def log_unknown_events(result: Result) -> None:
    """Name each event type that the stream's decoder did not know, at debug level."""
    if result.unknown_events:
        import logging

        logger = logging.getLogger("deltawire")
        for name in result.unknown_events:
            logger.debug("unknown event type in a %s stream: %s", result.protocol, as_term(name))
