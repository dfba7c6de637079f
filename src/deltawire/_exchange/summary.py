"""One record per stream that is safe to log: no prompt, output, argument or key.

A summary answers two questions, and the answers can differ. Its own fields say what the client got,
after any filter and translation. Its `attempts` say what each upstream did, and so what is billed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from deltawire._base.enums import ProtocolName, State, StopReason
from deltawire._base.errors import ErrorInfo, ErrorKind, misused
from deltawire._base.losses import Loss
from deltawire._base.redaction import Secrets, bare_url
from deltawire._core import Usage
from deltawire._exchange.safe_logging import OMITTED, as_id, as_model, as_path, as_term
from deltawire._model.result import Result, Shown
from deltawire._protocols import PROTOCOLS
from deltawire._servers.errors import request_id

if TYPE_CHECKING:
    from deltawire._engine.translator import Reply, Translator

LABELS = ("model", "response_id", "request_id", "error_type", "error_code")
_UNKNOWN: dict[str, Any] = {"quirks": (), "unknown_events": ()}
_UNKNOWN |= dict.fromkeys(("error_kind", "error_type", "error_code"))
_RARE_COUNTS = ("cache_write_5m_tokens", "cache_write_1h_tokens", "web_searches")
_COPIED = ("protocol", "status", "error_kind", *LABELS)  # from a summary's fields to an attempt's


@dataclass(frozen=True, slots=True, kw_only=True)
class AttemptSummary:
    """One try at one upstream: how the upstream's own reply went, and what it cost.

    `upstream` is its name, or else its host and port. `model` is the one that it named, or else the
    one that it was asked for. `status` and `state` are the upstream's, and the error says why the
    attempt did not serve the client. `correction` is the cause for which its request had been
    changed after a rejection. `usage` has only the counts that had arrived when the attempt ended.
    """

    upstream: str | None
    protocol: ProtocolName | None
    model: str | None
    response_id: str | None
    request_id: str | None
    status: int | None
    state: State
    error_kind: ErrorKind | None
    error_type: str | None
    error_code: str | None
    correction: str | None
    usage: Usage

    def as_dict(self) -> dict[str, Any]:
        """The fields as values that any JSON logger can write."""
        record = {field.name: getattr(self, field.name) for field in fields(self)}
        record["usage"] = counts(self.usage)
        return record


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """How one stream went for its client. Times are in seconds, and None means unknown.

    `usage` is the sum over `attempts`, which has every try at an upstream, in order.
    """

    protocol: ProtocolName | None  # the protocol of the upstream's reply
    endpoint: str | None  # the URL, without its query and credentials
    model: str | None  # the model that the reply names
    response_id: str | None  # the upstream's id for the response
    request_id: str | None  # the upstream's id for the request
    status: int | None  # the HTTP status
    state: State  # whether the reply completed, failed or was disconnected
    stop_reason: StopReason | None  # why a completed reply stopped
    error_kind: ErrorKind | None  # the class of the error, which is the same in any protocol
    error_type: str | None  # the upstream's own type for the error
    error_code: str | None  # the error's code, from the upstream or from deltawire
    usage: Usage  # the token counts
    tool_calls: int  # how many calls completed
    dropped_calls: int  # how many calls were cut or invalid
    time_to_first_delta: float | None  # the seconds from the start to the first output
    duration: float | None  # the seconds from the start to the end
    quirks: tuple[str, ...]  # the ways in which the server bent its protocol
    unknown_events: tuple[str, ...]  # the types of the events that were not known
    losses: tuple[Loss, ...] = ()  # of a translation; each has a path that is safe to log
    attempts: tuple[AttemptSummary, ...] = field(default=(), repr=False)

    def as_dict(self) -> dict[str, Any]:
        """The fields as values that any JSON logger can write."""
        record = {field.name: getattr(self, field.name) for field in fields(self)}
        record["usage"] = counts(self.usage)
        record["losses"] = tuple({"path": loss.path, "code": loss.code} for loss in self.losses)
        record["attempts"] = tuple(attempt.as_dict() for attempt in self.attempts)
        return record

    def _without(self, secrets: Secrets, placeholders: bool = False) -> "Summary":
        def masked(record: Any, *names: str) -> Any:
            known = {name: getattr(record, name) for name in names}
            return replace(record, **without_secrets(known, secrets, placeholders))

        attempts = tuple(masked(attempt, *LABELS) for attempt in self.attempts)
        summary: Summary = masked(self, *LABELS, "unknown_events")
        return replace(summary, attempts=attempts)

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
    result: "Result | Translator | Reply",
    *,
    endpoint: object = None,
    status: int | None = None,
    headers: Mapping[str, str] | None = None,
    time_to_first_delta: float | None = None,
    duration: float | None = None,
) -> Summary:
    """Summarize a result with what is known of its response. `endpoint` is any kind of URL.

    The result of a translation is summarized as its client got it. For the losses as well, pass the
    `Translator` or the `Reply` itself.
    """
    losses: Sequence[Loss] = ()
    if not isinstance(result, Result):
        result, losses = _translated(result)
    lowered = {name.lower(): value for name, value in (headers or {}).items()}
    error = result._shown and result._shown.error
    known = known_fields(with_error(result, error), status, lowered)
    url = None if endpoint is None else bare_url(str(endpoint))
    attempt = as_attempt(known, result, _host_and_port(url) if url else None)
    return as_summary(
        known,
        (attempt,),
        endpoint=url,
        time_to_first_delta=time_to_first_delta,
        duration=duration,
        losses=safe_losses(losses, in_reply=True),
    )


def _translated(translation: object) -> tuple[Result, list[Loss]]:
    """Return the result and the losses of a `Translator` or a `Reply`."""
    from deltawire._engine.translator import Reply, Translator  # which a wrapper does without

    if not isinstance(translation, Translator | Reply):
        raise misused("result", "the Result of a stream", translation)
    return translation.result, translation.losses


def _host_and_port(url: str) -> str | None:
    """Return the label that an upstream without a name would have at this URL."""
    try:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None
    return f"{parts.hostname}:{port}" if parts.hostname else None


def with_error(result: Result, error: ErrorInfo | None) -> Result:
    """Return the upstream's result, marked with any failure that the client got instead."""
    if not error:
        return result
    is_cut = result.state not in (State.COMPLETED, State.FAILED)
    state = State.DISCONNECTED if is_cut else State.FAILED
    return replace(result, state=state, error=error, stop_reason=None)


def safe_losses(losses: Sequence[Loss], in_reply: bool) -> tuple[Loss, ...]:
    """Return the losses without their details, and with paths that are safe to log."""
    return tuple([Loss(as_path(loss.path, in_reply), loss.code) for loss in losses])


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
    if result._shown:
        known |= _as_shown(result, result._shown)
    if result.quirks:
        known["quirks"] = tuple(result.quirks)
    if result.unknown_events:
        known["unknown_events"] = tuple(as_term(name) or OMITTED for name in result.unknown_events)
    return known


def _as_shown(result: Result, shown: Shown) -> dict[str, Any]:
    """Return the fields in which a translation's client got something other than the result."""
    choice = result.choice(shown.choice)
    whole, dropped = len(choice.tool_calls), len(choice.dropped_calls)
    return {
        "stop_reason": None if result.error else shown.stop_reason,
        "tool_calls": whole if shown.has_calls else 0,
        "dropped_calls": dropped if shown.has_calls else dropped + whole,
    }


def as_attempt(
    known: dict[str, Any],
    result: Result | None,
    upstream: str | None,
    correction: str | None = None,
) -> AttemptSummary:
    """Return an attempt's summary, from `known_fields` and the upstream's own result, if any."""
    is_whole = result is not None and result.state is State.COMPLETED
    return AttemptSummary(
        **{name: known.get(name) for name in _COPIED},
        upstream=upstream,
        state=State.COMPLETED if is_whole else known["state"],
        correction=correction,
        usage=replace(total_usage(result), native=None) if result else Usage(),
    )


def as_summary(
    known: dict[str, Any], attempts: tuple[AttemptSummary, ...], **others: Any
) -> Summary:
    """Return a `Summary` of `known_fields`, the attempts and the other fields."""
    return Summary(**_UNKNOWN | known | others, attempts=attempts, usage=billed(attempts))


def billed(attempts: Sequence[AttemptSummary]) -> Usage:
    """Return the sum of the attempts' usages."""
    return sum([attempt.usage for attempt in attempts], Usage())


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
    """Return the counts of a usage, by name. Those that few replies have are left out if None."""
    named = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
    }
    if usage.web_searches or usage.cache_write_5m_tokens or usage.cache_write_1h_tokens:
        named |= {name: n for name in _RARE_COUNTS if (n := getattr(usage, name)) is not None}
    return named


def log_unknown_events(result: Result) -> None:
    """Name each event type that the stream's decoder did not know, at debug level."""
    if result.unknown_events:
        import logging

        logger = logging.getLogger("deltawire")
        for name in result.unknown_events:
            logger.debug("unknown event type in a %s stream: %s", result.protocol, as_term(name))
