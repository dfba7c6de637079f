"""What a reply's writer knows of the client and the upstream, and what it could not carry."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypedDict

from deltawire._core import Part, ToolCall, ToolCallStarted, Usage, dumps
from deltawire._errors import ErrorInfo, ErrorKind
from deltawire._losses import Loss
from deltawire._opaque import is_sealed, seal, unseal
from deltawire._vocabulary import PartKind, StopReason
from deltawire.protocols._reader import WHOLE_STOPS, Json

# The one field of a function that stands in for a free-form tool.
WRAPPED_FIELD = "input"

UpstreamCall = ToolCall | ToolCallStarted


class CallNames(Protocol):
    """Undoes what converting the request did to ids and tool names."""

    def client_id(self, upstream_id: str, /) -> str: ...

    def client_tool(self, upstream_name: str, /) -> tuple[str, str | None, bool]: ...

    def client_item(self, upstream_name: str, /) -> str | None: ...


class ReplyOptions(TypedDict, total=False):
    issuer: str | None
    calls: CallNames | None
    model: str | None
    include_usage: bool
    request: Json | None
    response_id: Callable[[str | None], str] | None


class ClientCall(NamedTuple):
    """A call as the client is to see it."""

    id: str
    name: str
    namespace: str | None
    free_form: bool
    item: str | None = None  # the type of its item, if the client knows it as no function


class Untranslatable(Exception):
    """The reply cannot be shown honestly, so the client gets this failure instead."""

    def __init__(self, code: str, message: str) -> None:
        self.error = ErrorInfo(ErrorKind.SERVER, message, retryable=True, code=code)


class Audience:
    __slots__ = (
        "calls",
        "choices_with_calls",
        "choices_with_drops",
        "include_usage",
        "is_native",
        "issuer",
        "losses",
        "model",
        "request",
        "response_id",
        "source",
        "target",
    )

    def __init__(
        self,
        source: str | None,
        target: str,
        *,
        issuer: str | None = None,
        calls: CallNames | None = None,
        model: str | None = None,
        include_usage: bool = True,
        request: Json | None = None,
        response_id: Callable[[str | None], str] | None = None,
    ) -> None:
        if request is not None and not isinstance(request, dict):
            raise TypeError(f"request must be a dict, not {type(request).__name__}")
        if response_id is not None and not callable(response_id):
            raise TypeError("response_id must be a function of the upstream's id")
        self.target = target
        self.set_source(source)
        self.issuer = issuer
        self.calls = calls
        self.model = model
        self.include_usage = include_usage
        self.request = request
        self.response_id = response_id
        self.losses: dict[tuple[str, str], Loss] = {}
        self.choices_with_calls: set[int] = set()
        self.choices_with_drops: set[int] = set()

    def set_source(self, source: str | None) -> None:
        self.source = source
        self.is_native = source == self.target  # the source's native data suits the client

    def lose(self, where: int | str, code: str, detail: str) -> None:
        path = f"parts[{where}]" if isinstance(where, int) else where
        if (path, code) not in self.losses:
            self.losses[path, code] = Loss(path, code, detail)

    def lose_part(self, index: int, kind: PartKind, raw_kind: str | None) -> None:
        if kind is PartKind.AUDIO:
            self.lose(index, "audio", f"{self.target} cannot show audio or its transcript")
        else:
            self.lose(index, "native_part", f"{self.target} cannot show {str(raw_kind)[:64]!r}")

    def lose_choice(self, choice: int) -> None:
        self.lose(f"choices[{choice}]", "further_choice", f"{self.target} has only one choice")

    def lose_citations(self, index: int) -> None:
        self.lose(index, "citations", f"{self.source} citations have no {self.target} form")

    def lose_logprobs(self, index: int) -> None:
        self.lose(index, "logprobs", f"{self.source} logprobs have no {self.target} form")

    def lose_event(self, name: str) -> None:
        # The bound keeps a stream of ever new event types from growing the report without end.
        name = name[:64] if len(self.losses) < 256 else "..."
        self.lose(f"events[{name!r}]", "native_event", "the event has no known form")

    def required_counts(self, usage: Usage) -> tuple[int, int]:
        """The input and output counts, for a place where the protocol cannot leave them out."""
        if usage.input_tokens is None or usage.output_tokens is None:
            self.lose("usage", "usage_unknown", "a count that never came is shown as 0")
        return usage.input_tokens or 0, usage.output_tokens or 0

    def lose_call(self, call: ToolCall) -> None:
        self.choices_with_drops.add(call.choice)
        self.lose(call.index, "dropped_call", f"the call did not complete: {call.reason}")

    def lose_cut_part(self, part: Part) -> None:
        self.lose(part.index, "dropped_call", f"the {str(part.raw_kind)[:64]!r} did not complete")

    def check_extras(self, part: Part) -> None:
        """Report what the client misses of a part that it is otherwise shown."""
        native = part.native
        if not native or not isinstance(native, dict):
            return
        if isinstance(part, ToolCall) and (
            "function" in native or (not self.is_native and native.get("extra_content"))
        ):
            self.lose(part.index, "native_field", "the call has fields that cannot be shown")
        if not self.is_native:
            if native.get("phase"):
                self.lose(part.index, "phase", f"{self.target} has no message phase")
            caller = native.get("caller")
            if isinstance(caller, dict) and caller.get("type") != "direct":
                self.lose(part.index, "caller", "the call was made by the provider's own code")

    def tag(self, state: Json) -> str | None:
        """Seal state of the client's own protocol, if its issuer is one upstream among several."""
        if self.is_native and self.issuer is not None and self.issuer != self.target:
            return seal(self.issuer, self.target, state)
        return None

    def reply_id(self, upstream_id: str | None, prefix: str) -> str:
        if self.response_id is not None:
            return self.response_id(upstream_id)
        return upstream_id or prefix + os.urandom(12).hex()

    def client_call(self, upstream: UpstreamCall, shows_free_form: bool) -> ClientCall:
        """Restore a call's id and name. Call this once for each call."""
        call_id, name, namespace = upstream.id, upstream.name, upstream.namespace
        free_form, item = upstream.free_form, None
        if self.calls is not None:
            call_id, item = self.calls.client_id(call_id), self.calls.client_item(name)
            name, restored_namespace, was_wrapped = self.calls.client_tool(name)
            namespace = restored_namespace or namespace
            if was_wrapped:
                free_form = shows_free_form = True
        if free_form and not shows_free_form:
            free_form = False
            self.lose(upstream.index, "freeform_wrapped", f"its text is in {WRAPPED_FIELD!r}")
        return ClientCall(call_id, name, namespace, free_form, item)

    def unwrap(self, call: ToolCall) -> str:
        """The text of a free-form call that the upstream knew as a function."""
        text = call.arguments.get(WRAPPED_FIELD)
        if not isinstance(text, str):
            message = f"a free-form tool was called without the string {WRAPPED_FIELD!r}"
            raise Untranslatable("broken_tool_call", message)
        if len(call.arguments) > 1:
            self.lose(call.index, "extra_arguments", "a free-form tool takes only its text")
        return text

    def carry(self, part: Part, call_id: str | None = None) -> Json | str | None:
        """A part's opaque state: as native JSON if the client may hold that, or else sealed."""
        state: Json | None = part.opaque
        if state is None:
            return None
        if call_id is not None:
            state = {"call_id": call_id, "fields": state}
        source = self.source or self.target
        if self.is_native and self.issuer in (None, source):
            return state
        # State that comes back to its own protocol leaves its envelope, unless it must return to
        # a named upstream by the way that it came.
        if self.issuer is None and (inner := _envelope_in(state)):
            envelope = unseal(inner)
            if envelope and envelope.issuer == envelope.protocol == self.target:
                return envelope.state
        return seal(self.issuer or source, source, state)

    def stop(self, reason: StopReason | None, raw: str | None, choice: int = 0) -> StopReason:
        """How a completed stream ends for the client. Nothing unfinished ends as a normal stop."""
        if reason is None or reason in WHOLE_STOPS:
            if choice in self.choices_with_drops:
                message = "the upstream sent a tool call that is cut or invalid"
                raise Untranslatable("broken_tool_call", message)
            return StopReason.TOOL_CALLS if choice in self.choices_with_calls else StopReason.STOP
        if reason in (StopReason.LENGTH, StopReason.CONTENT_FILTER):
            return reason
        if not (self.is_native and self.target != "chat"):
            code = "pause_turn" if reason is StopReason.PAUSE else "stop_reason"
            self.lose("stop_reason", code, f"{str(raw)[:64]!r} is shown as a token limit")
        return StopReason.LENGTH


def _envelope_in(state: Any) -> str | None:
    if isinstance(state, str):
        return state if is_sealed(state) else None
    children = state.values() if isinstance(state, dict) else state if type(state) is list else ()
    return next(filter(None, map(_envelope_in, children)), None)


def arguments_text(audience: Audience, call: ToolCall, shown: ClientCall) -> str:
    """A completed call's arguments, in the form that the client's tool takes."""
    if shown.free_form == call.free_form:
        return call.raw_arguments
    if shown.free_form:
        return audience.unwrap(call)
    return dumps({WRAPPED_FIELD: call.arguments}).decode()


def without_namespace(audience: Audience, index: int, call: ClientCall) -> ClientCall:
    if call.namespace:
        audience.lose(index, "namespace", f"a {audience.target} call has no namespace")
    return call
