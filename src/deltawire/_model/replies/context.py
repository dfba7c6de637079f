"""What the writer of one reply knows: both protocols, the caller's options and the losses.

A reply is written either as a stream, by an `Encoder`, or as one JSON body, and the two must agree.
So both work from the same three things:

- A `ReplyFormat` is all that shared code asks about the client's protocol.
- A `FieldLossFinder` knows the native data of the upstream's protocol. The decoder keeps every
  field that has no neutral form, such as llama.cpp's `"timings": {...}`, and the finder says which
  of those the client misses.
- A `ReplyContext` belongs to one reply. It holds the options, and gathers the losses.

Throughout, `is_native` means that the upstream and the client speak the same protocol, so that the
upstream's native data can be passed on.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Protocol, TypedDict

from deltawire._base.enums import Json, ProtocolName, StopReason
from deltawire._base.errors import ErrorInfo, ErrorKind, unknown_option
from deltawire._base.losses import Loss, LossCode, ReplyLosses, shared_loss
from deltawire._core import Part, Usage, unlisted
from deltawire._model.protocol import PROTOCOLS
from deltawire._model.result import Result, Shown

EMPTY: tuple[object, ...] = (None, "", [], {})
# From this index on, parts were added on this side, and are already in the client's own form.
FIRST_ADDED_PART = 1 << 30


@dataclass(frozen=True, slots=True, eq=False)
class FieldLossFinder:
    """Names the fields of a protocol's native data that a client is not shown."""

    # The fields that are bookkeeping, or that the neutral form has taken over.
    of_response: frozenset[str] = frozenset()
    of_part: frozenset[str] = frozenset()
    # Keys of `result.native` under which the decoder gathers fields that no protocol can show.
    groups: tuple[str, ...] = ()
    # The fields whose loss has a code of its own, in place of `native_field`.
    codes: Mapping[str, LossCode] = field(default_factory=dict)
    # From a part's native data and `is_native` to the names of lost fields that `of_part` misses.
    nested: Callable[[Json, bool], list[str]] = lambda native, is_native: []
    # From a usage to the paths of the counts that only its own protocol can show.
    unshown_usage: Callable[[Usage], list[str]] = lambda usage: []
    # Whether a text is the model's remark on its way to the answer.
    is_commentary: Callable[[object], bool] = lambda native: False

    def in_response(self, native: Json, is_native: bool) -> list[str]:
        """The names of a response's fields that the client misses.

        A client of the same protocol misses only those in `groups`.
        """
        names = []
        for name in unlisted(native, self.of_response):
            value = native[name]
            if name in self.groups and isinstance(value, dict):
                names += [f"{name}.{member}" for member in value]
            elif not (is_native or _says_nothing(value)):
                names.append(name)
        return names

    def in_part(self, native: Json, is_native: bool) -> list[str]:
        """The names of the fields of a part's block or item that the client misses."""
        names = self.nested(native, is_native)
        return names if is_native else names + unlisted(native, self.of_part)


def _says_nothing(value: object) -> bool:
    """Whether a field is empty, or only counts things that did not happen."""
    if isinstance(value, dict):
        return all(map(_says_nothing, filter(None, value.values())))
    return value in EMPTY


# How each choice ends for the client.
Stops = dict[int, StopReason]


class CallNames(Protocol):
    """Undoes what converting the request did to ids and tool names."""

    def client_id(self, upstream_id: str, /) -> str: ...

    def client_tool(self, upstream_name: str, /) -> tuple[str, str | None, bool]: ...

    def client_item(self, upstream_name: str, /) -> str | None: ...


class ReplyOptions(TypedDict, total=False):
    """The options of every translator, encoder and writer of whole responses."""

    issuer: str | None
    calls: CallNames | None
    model: str | None
    include_usage: bool
    request: Json | None
    response_id: Callable[[str | None], str] | None
    stored: bool | None


@dataclass(frozen=True, slots=True, eq=False)
class ReplyFormat:
    """All that the shared code asks about the client's protocol. Each `reply` module has one."""

    name: ProtocolName
    response_body: Callable[["ReplyContext", Result, Iterable[Part], Stops], Json]
    error_body: Callable[[ErrorInfo], Json]
    # Whether some JSON is opaque state that the protocol's writer can send as it is.
    is_state: Callable[[Json], bool]
    native: FieldLossFinder = FieldLossFinder()
    # How a frame begins if the protocol's clients take it for a failure without our help.
    # None means that they take no frame for one, so an upstream's own is never passed on.
    failure_frame: bytes | None = b"event: error"
    # What stands before an event's number, in a protocol that numbers them.
    sequence_key: bytes | None = None
    # Given the client's request: whether it takes several answers, and whether it wants JSON.
    takes_choices: Callable[[Json | None], bool] = lambda request: False
    wants_json: Callable[[Json], bool] = lambda request: False
    # Whether the client would run a native part, as it does a call.
    is_native_call: Callable[[object], bool] = lambda native: False
    # Whether a stop reason that has no neutral form passes within the protocol.
    keeps_raw_stop: bool = True
    # Whether clients run a call as soon as they see it, so that none may pass before it is proven.
    runs_on_sight: bool = False

    def __reduce__(self) -> tuple[Callable[[str], "ReplyFormat"], tuple[str]]:
        # A `Reply` holds its format, whose functions cannot be pickled.
        return _format_of, (self.name,)


def _format_of(protocol: str) -> ReplyFormat:
    return PROTOCOLS[protocol].encoder().format


_STATUSES = {
    ErrorKind.RATE_LIMIT: 429,
    ErrorKind.OVERLOADED: 503,
    ErrorKind.CONTEXT_OVERFLOW: 400,
    ErrorKind.AUTH: 401,
    ErrorKind.NOT_FOUND: 404,
    ErrorKind.INVALID_REQUEST: 400,
    ErrorKind.SERVER: 502,
}


def http_status(error: ErrorInfo) -> int:
    """The HTTP status with which a client is told of an error."""
    status = error.status if error.status and 400 <= error.status < 600 else _STATUSES[error.kind]
    if status >= 500 and error.kind in (ErrorKind.CONTEXT_OVERFLOW, ErrorKind.INVALID_REQUEST):
        status = 400  # agents read a 500 as a reason to send the same request again
    return status


class Untranslatable(Exception):
    """The reply cannot be shown honestly, so the client gets this failure instead."""

    def __init__(self, code: str, message: str) -> None:
        self.error = ErrorInfo(ErrorKind.SERVER, message, retryable=True, code=code)


class ReplyContext(ReplyLosses):
    """One reply's settings, and the record of what its client was not shown."""

    __slots__ = (
        "calls",
        "format",
        "include_usage",
        "is_native",
        "issuer",
        "model",
        "request",
        "response_id",
        "searches",
        "shown",
        "shown_fields",
        "source",
        "stored",
        "target",
    )

    def __init__(
        self,
        source: str | None,
        format: ReplyFormat,
        issuer: str | None = None,
        calls: CallNames | None = None,
        model: str | None = None,
        include_usage: bool = True,
        request: Json | None = None,
        response_id: Callable[[str | None], str] | None = None,
        stored: bool | None = None,
        **unknown: object,
    ) -> None:
        if unknown:
            raise unknown_option(unknown, [*ReplyOptions.__annotations__, "filters", "limits"])
        if request is not None and not isinstance(request, dict):
            raise TypeError(f"request must be a dict, not {type(request).__name__}")
        if response_id is not None and not callable(response_id):
            raise TypeError("response_id must be a function of the upstream's id")
        self.format = format
        self.target = format.name
        self.source = source
        self.is_native = source == self.target  # the source's native data suits the client
        self.issuer = issuer
        self.calls = calls
        self.model = model
        self.include_usage = include_usage
        self.request = request
        self.response_id = response_id
        self.stored = stored  # whether the caller keeps the reply, if it says
        self.searches: int | None = None  # how many ran, if a web search is being translated
        self.losses = {}  # as the base class would set it, without the cost of a call
        self.shown: Shown | None = None  # the client's ending, if it is not the upstream's
        self.shown_fields: tuple[str, ...] = ()  # native fields that a writer found a form for

    def set_source(self, source: str | None) -> None:
        """Note the upstream's protocol, once it has been detected."""
        self.source = source
        self.is_native = source == self.target

    @property
    def shows_citations(self) -> bool:
        """Whether the annotations that reach the writer are in the client's form."""
        return self.is_native or self.searches is not None

    def source_fields(self) -> FieldLossFinder:
        """The finder of lost fields for the upstream's protocol."""
        return _native_fields(self.source or self.target)

    def reply_id(self, upstream_id: str | None, prefix: str) -> str:
        """The id that the client sees: the caller's choice, the upstream's, or a new one."""
        if self.response_id is not None:
            return self.response_id(upstream_id)
        return upstream_id or prefix + os.urandom(12).hex()

    def stop_for_refusal(self) -> None:
        """Note that the client is shown a refusal as a content filter's stop, its only form."""
        self.shown = Shown(None, StopReason.CONTENT_FILTER, 0, False)

    def lose_form(self, index: int, code: LossCode) -> None:
        """Report data of a part that the client's protocol has no form for."""
        self.lose(index, code, f"{self.target} has no form for this {self.source} data")

    def lose_event(self, name: str) -> None:
        """Report an event of an unknown type, which the client is not sent."""
        # The bound keeps a stream of ever new event types from growing the report without end.
        name = name[:64] if len(self.losses) < 256 else "..."
        self.lose(f"events[{name!r}]", "native_event", "the event has no known form")

    def required_counts(self, usage: Usage) -> tuple[int, int]:
        """The input and output counts, for a place where the protocol cannot leave them out."""
        input_tokens, output_tokens = usage.input_tokens, usage.output_tokens
        if input_tokens is None or output_tokens is None:
            self.lose("usage", "usage_unknown", "a count that never came is shown as 0")
        return input_tokens or 0, output_tokens or 0

    def all_losses(self, decoded: Iterable[Loss], native: Json | None, usage: Usage) -> list[Loss]:
        """Every loss of the reply: those reported here, the decoder's, and unshown fields.

        The response's own fields and counts are searched only now, since most callers never ask.
        """
        losses = [*self.losses.values(), *decoded]
        fields, detail = self.source_fields(), f"{self.target} has no such field"
        if native:
            for name in fields.in_response(native, self.is_native):
                if name not in self.shown_fields:
                    losses.append(
                        shared_loss(name[:64], fields.codes.get(name, "native_field"), detail)
                    )
        if not self.is_native:
            for path in fields.unshown_usage(usage):
                losses.append(shared_loss(path, "usage_detail", detail))
        return losses


@cache
def _native_fields(protocol: str) -> FieldLossFinder:
    return _format_of(protocol).native
