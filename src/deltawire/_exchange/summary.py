"""One record per stream that is safe to log: no prompt, output, argument or key."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from deltawire._base.enums import ProtocolName, State, StopReason
from deltawire._base.errors import ErrorKind, misused
from deltawire._base.losses import Loss
from deltawire._base.redaction import Secrets, bare_url
from deltawire._core import Usage
from deltawire._exchange.safe_logging import OMITTED, as_id, as_model, as_term
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS
from deltawire._servers.errors import request_id

LABELS = ("model", "response_id", "request_id", "error_type", "error_code")
_UNKNOWN: dict[str, Any] = {"quirks": (), "unknown_events": ()}
_UNKNOWN |= dict.fromkeys(("error_kind", "error_type", "error_code"))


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
        record["usage"] = counts(self.usage)
        record["losses"] = tuple({"path": loss.path, "code": loss.code} for loss in self.losses)
        return record

    def _without(self, secrets: Secrets, placeholders: bool = False) -> "Summary":
        known = {name: getattr(self, name) for name in (*LABELS, "unknown_events")}
        return replace(self, **without_secrets(known, secrets, placeholders))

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
    if not isinstance(result, Result):
        raise misused("result", "the Result of a stream", result)
    lowered = {name.lower(): value for name, value in (headers or {}).items()}
    return as_summary(
        known_fields(result, status, lowered),
        endpoint=None if endpoint is None else bare_url(str(endpoint)),
        usage=total_usage(result),
        time_to_first_delta=time_to_first_delta,
        duration=duration,
    )


def total_usage(result: Result) -> Usage:
    """All the tokens that a reply cost: its answer's, and those of work such as a compaction."""
    if result.protocol is None:
        return result.usage
    return PROTOCOLS[result.protocol].decoder.total_usage(result.usage)


def known_fields(result: Result, status: int | None, headers: Mapping[str, str]) -> dict[str, Any]:
    """Return the fields of a summary that a result and its response's head can fill.

    They are a dict, since the gateway's log line needs no `Summary` to be built.
    """
    error = result.error
    known: dict[str, Any] = {
        "protocol": result.protocol,
        "model": as_model(result.model),
        "response_id": as_id(result.id),
        "request_id": as_id(request_id(headers) or (error.request_id if error else None)),
        "status": status or (error.status if error else None),
        "state": result.state,
        "stop_reason": result.stop_reason,
        "tool_calls": len(result.tool_calls),
        "dropped_calls": len(result.dropped_calls),
    }
    if error:
        known["error_kind"] = error.kind
        known["error_type"], known["error_code"] = as_term(error.type), as_term(error.code)
    if result.quirks:
        known["quirks"] = tuple(result.quirks)
    if result.unknown_events:
        known["unknown_events"] = tuple(as_term(name) or OMITTED for name in result.unknown_events)
    return known


def as_summary(known: dict[str, Any], usage: Usage, **others: Any) -> Summary:
    """Return a `Summary` of `known_fields` and the others. The usage loses its native fields."""
    return Summary(**_UNKNOWN | known | others, usage=replace(usage, native=None))


def without_secrets(
    known: dict[str, Any], secrets: Secrets, placeholders: bool = False
) -> dict[str, Any]:
    """Return the fields with secrets masked in each label that the upstream chose."""
    redact = partial(secrets.redact, placeholders=placeholders)
    labels: dict[str, Any] = {name: redact(known[name]) for name in LABELS if known.get(name)}
    if events := known.get("unknown_events"):
        labels["unknown_events"] = tuple(map(redact, events))
    return known | labels


def counts(usage: Usage) -> dict[str, int | None]:
    """Return the token counts of a usage, by name."""
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
    }


def log_unknown_events(result: Result) -> None:
    """Name each event type that the stream's decoder did not know, at debug level."""
    if result.unknown_events:
        import logging

        logger = logging.getLogger("deltawire")
        for name in result.unknown_events:
            logger.debug("unknown event type in a %s stream: %s", result.protocol, as_term(name))
