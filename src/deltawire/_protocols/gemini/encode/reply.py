"""The JSON of a Gemini reply: the pieces that chunks share, the whole response, and errors.

Gemini's own signatures go back on the parts that bore them. Another protocol's state has no such
part, and Gemini CLI keeps only the signature of a turn's first call. So all of it goes there, or
in a turn without calls on a last empty text:

    {"functionCall": {"id": "c1", "name": "f", "args": {}}, "thoughtSignature": "ZGVsdGF3aXJl..."}

The encoder uses the same functions, so that a stream adds up to the whole response.
"""

from collections.abc import Iterable
from math import ceil

from deltawire._base.enums import Json, PartKind, StopReason
from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._core import Part, StreamStarted, ToolCall, Usage, as_count, as_object, unlisted
from deltawire._model.envelopes import DROPPED
from deltawire._model.replies.client_forms import (
    WRAPPED_FIELD,
    ClientCall,
    UpstreamCall,
    carry,
    exact_arguments,
    names_upstream,
    restore_call,
    tag,
    unsigned_tag,
    without_namespace,
)
from deltawire._model.replies.context import (
    FieldLossFinder,
    ReplyContext,
    ReplyFormat,
    Stops,
    http_status,
)
from deltawire._model.replies.decoder import WHOLE_STOPS
from deltawire._model.replies.visibility import Ending
from deltawire._model.result import ReasoningGaps, Result
from deltawire._model.wrapped_envelopes import wrap
from deltawire._protocols.common.stops import judge
from deltawire._protocols.gemini.decode.decoder import SOURCE_FIELDS
from deltawire._protocols.gemini.signatures import (
    PLACEHOLDER,
    SIGNATURE,
    is_state,
    signature_in,
    with_texts_signed,
)
from deltawire._protocols.gemini.spelling import field, objects, unstated

_FINISH_REASONS = {StopReason.LENGTH: "MAX_TOKENS", StopReason.CONTENT_FILTER: "SAFETY"}
# Looking a member up on its enum costs as much as a call.
_REASONING, _NATIVE, _REFUSAL = PartKind.REASONING, PartKind.NATIVE, PartKind.REFUSAL


def client_call(context: ReplyContext, upstream: UpstreamCall) -> ClientCall:
    """A call as a Gemini client is to see it, which is never free-form and has no namespace."""
    return without_namespace(context, upstream.index, restore_call(context, upstream, False))


def labels(context: ReplyContext, upstream: StreamStarted | Result) -> Json:
    """The fields that name the reply and its model, in a response and in every chunk."""
    model = upstream.model or context.model or ""
    return {"modelVersion": model, "responseId": context.reply_id(upstream.id, "")}


def candidate(index: object, parts: list[Json], **fields: object) -> Json:
    """An entry of `candidates`. The SDK's chats forget a turn in which one has no parts."""
    content = {"role": "model", "parts": parts or [{"text": ""}]}
    return {"content": content, **fields, "index": index}


def is_about_sources(native: object) -> bool:
    """Whether a native part is a field of its candidate, and no entry of `parts`."""
    return not as_object(native).keys().isdisjoint(SOURCE_FIELDS)


def native_part(context: ReplyContext, native: object) -> Json:
    """A native part as the client gets it. Its signature is sealed for a named upstream."""
    part = as_object(native)
    envelope = part.get(SIGNATURE) and tag(context, {SIGNATURE: part[SIGNATURE]})
    return part | {SIGNATURE: wrap([envelope])} if envelope else part


def logprobs_result(entries: list[object]) -> Json:
    """The `logprobsResult` of several chunks as one."""
    joined: Json = {}
    for entry in entries:
        for name, value in as_object(entry).items():
            earlier = joined.get(name)
            can_add = type(earlier) is type(value) and isinstance(value, list | float)
            joined[name] = earlier + value if can_add else value
    return joined


class Closing:
    """What waits for the end of one candidate: its calls, and the state that goes on them."""

    __slots__ = ("_call_signatures", "_calls", "_context", "_envelopes", "_gaps", "_has_refused")

    def __init__(self, context: ReplyContext) -> None:
        self._context = context
        self._calls: list[Json] = []
        self._envelopes: list[str] = []  # of another protocol's state
        self._call_signatures: dict[str, str] = {}  # by the client's id of the call
        self._has_refused = False
        self._gaps: ReasoningGaps | None = None

    def gap_before(self, index: int) -> str:
        """Note that a thought's text begins, and return what keeps it apart from the one before.

        Clients join thoughts as they come. Gemini's own are written for that, and may be signed.
        """
        if self._context.is_native:
            return ""
        self._gaps = self._gaps or ReasoningGaps()
        return self._gaps.begin(index)

    def add_call(self, call: ToolCall, shown: ClientCall) -> Json:
        """Take a call that stands, and return its part. `finish` gives that its signature."""
        arguments = {WRAPPED_FIELD: call.arguments} if call.free_form else exact_arguments(call)
        self._calls.append(
            {"functionCall": {"id": shown.id, "name": shown.name, "args": arguments}}
        )
        if call.opaque:
            self._take_state(call, shown.id)
        return self._calls[-1]

    def add_reasoning(self, part: Part) -> Json | None:
        """Take a reasoning part's state. Return the part that bears it, if it is Gemini's own."""
        if self._gaps:
            self._gaps.end(part)
        if part.opaque is not None:
            return self._take_state(part, None)
        is_foreign_text = part.size and not self._context.is_native
        if is_foreign_text and (mark := unsigned_tag(self._context, part.raw_kind)):
            self._envelopes.append(mark)
        return None

    def note_refusal(self, index: int) -> None:
        self._has_refused = True
        self._context.lose(index, "refusal_as_text", "it is shown as text, and ends as SAFETY")

    def finish(self) -> list[Json]:
        """Sign the calls, and return the part that must bear the state if there is no call."""
        context, calls = self._context, self._calls
        for part in calls:
            if signature := self._call_signatures.pop(part["functionCall"]["id"], None):
                part[SIGNATURE] = signature
        if self._call_signatures:
            context.lose("parts", "opaque_state", "its call is not in this reply")
        can_bear = bool(calls) and SIGNATURE not in calls[0]
        if self._envelopes and not can_bear:
            return [{"text": "", SIGNATURE: wrap(self._envelopes)}]
        if self._envelopes:
            calls[0][SIGNATURE] = wrap(self._envelopes)
        elif can_bear and names_upstream(context) and not context.is_native:
            # The next request may go to a Gemini upstream, which rejects an unsigned call.
            calls[0][SIGNATURE] = PLACEHOLDER
        return []

    def reason(self, index: int, stop: StopReason, raw: str | None) -> str:
        """A candidate's `finishReason`. Gemini's own passes if it too says that it is not whole."""
        if self._has_refused and stop is StopReason.STOP:
            if index == 0:
                self._context.stop_for_refusal()
            return "SAFETY"
        if stop in WHOLE_STOPS:
            return "STOP"
        if self._context.is_native and raw and judge(raw).damage:
            if raw[0].isupper():
                return raw
            self._context.lose("stop_reason", "stop_reason", "it is not one of the protocol's")
        return _FINISH_REASONS[stop]

    def _take_state(self, part: Part, call_id: str | None) -> Json | None:
        context = self._context
        carried = carry(context, part, call_id)
        if isinstance(carried, dict):
            state, signature = carried, signature_in(carried) or ""
        elif not carried or (context.is_native and carried == DROPPED):
            return None  # Gemini takes back a thought that has lost its signature.
        elif context.is_native:
            state, signature = {"call_id": call_id} if call_id else part.opaque, wrap([carried])
        else:
            self._envelopes.append(carried)
            return None
        if "call_id" in state:
            self._call_signatures[state["call_id"]] = signature
            return None
        return state | {SIGNATURE: signature}


def usage_object(context: ReplyContext, usage: Usage) -> Json | None:
    """The `usageMetadata`, or None without counts. Gemini counts thoughts beside the answer."""
    if context.is_native and usage.native:
        return usage.native
    if usage.input_tokens is None and usage.output_tokens is None:
        return None
    if usage.cache_write_tokens:
        context.lose("usage.cache_write_tokens", "usage_detail", "gemini has no such field")
    prompt, output = context.required_counts(usage)
    thoughts = min(usage.reasoning_tokens or 0, output)
    counts = {"promptTokenCount": prompt, "candidatesTokenCount": output - thoughts}
    if usage.reasoning_tokens is not None:
        counts["thoughtsTokenCount"] = thoughts
    if usage.cache_read_tokens is not None:
        counts["cachedContentTokenCount"] = usage.cache_read_tokens
    return counts | {"totalTokenCount": prompt + output}


def last_chunk(
    context: ReplyContext, candidates: list[Json], usage: Usage, native: Json | None
) -> Json:
    """The ending of a reply, with the upstream's own fields if that speaks Gemini too."""
    body: Json = {"candidates": candidates}
    if counts := usage_object(context, usage):
        body["usageMetadata"] = counts
    if not (context.is_native and native):
        return body
    holders = {f"candidates[{entry['index']}]": entry for entry in candidates}
    for path, value in native.items():
        holder, _, name = path.partition(".")
        if holder in holders:
            holders[holder].setdefault(name, value)
        elif not holder.startswith("candidates["):
            body.setdefault(path, value)
    is_empty = candidates[0]["content"]["parts"] == [{"text": ""}]
    if is_empty and field(native, "promptFeedback", "blockReason"):
        del body["candidates"]  # That is how clients know a blocked prompt.
    return body


def raw_stop(ending: Ending, index: int) -> str | None:
    """The upstream's own word for how a choice ended."""
    further = ending.further_stops or {}
    return further[index][1] if index in further else ending.raw_stop_reason


def response_body(
    context: ReplyContext, result: Result, parts: Iterable[Part], stops: Stops
) -> Json:
    """The JSON of a whole response, from the parts and stops that the client is shown."""
    by_choice: dict[int, list[Part]] = {index: [] for index in stops}
    keeps_choices = _takes_choices(context.request)
    for part in parts:
        by_choice.setdefault(part.choice if keeps_choices else 0, []).append(part)
    candidates = []
    for index in sorted(by_choice):
        closing = Closing(context)
        written, fields = _whole_content(context, by_choice[index], closing)
        stop = stops.get(index, StopReason.STOP)
        fields["finishReason"] = closing.reason(index, stop, raw_stop(result, index))
        candidates.append(candidate(index, [*written, *closing.finish()], **fields))
    return last_chunk(context, candidates, result.usage, result.native) | labels(context, result)


def _whole_content(
    context: ReplyContext, parts: list[Part], closing: Closing
) -> tuple[list[Json], Json]:
    """The `parts` of one candidate, and its other fields."""
    written: list[Json] = []
    fields: Json = {}
    for part in parts:
        if isinstance(part, ToolCall):
            written.append(closing.add_call(part, client_call(context, part)))
        elif part.kind is _REASONING:
            written += _reasoning_parts(part, closing)
        elif part.kind is _NATIVE and is_about_sources(part.native):
            _add_sources(context, part, fields)
        elif part.kind is _NATIVE:
            written.append(native_part(context, part.native))
        elif part.size:
            if part.kind is _REFUSAL:
                closing.note_refusal(part.index)
            written.append({"text": part.text})
    if context.is_native and (logprobs := [entry for part in parts for entry in part.logprobs]):
        fields["logprobsResult"] = logprobs_result(logprobs)
    return with_texts_signed(written), fields


def _reasoning_parts(part: Part, closing: Closing) -> list[Json]:
    """The thought of a reasoning part, and the part that bears its signature if that is another."""
    text = closing.gap_before(part.index) + part.text if part.size else ""
    signed = closing.add_reasoning(part)
    thoughts = [{"text": text, "thought": True}] if text else []
    if signed and thoughts and signed.get("thought"):
        return [signed | thoughts[0]]
    return [*thoughts, signed] if signed else thoughts


def _add_sources(context: ReplyContext, part: Part, fields: Json) -> None:
    """Put a part that tells of sources on its candidate, which has room for one of each kind."""
    for name, value in part.native.items():
        if joined := _lists_joined(fields.get(name), value):
            value = joined
        elif fields.get(name, value) != value:
            context.lose(part.index, "conflicting_field", "it replaced an earlier one of its kind")
        fields[name] = value


def _lists_joined(earlier: object, later: object) -> Json | None:
    """Two chunks' lists of sources as one, since a chunk has only those of its own text."""
    first, second = as_object(earlier), as_object(later)
    if not (first and all(type(value) is list for value in (*first.values(), *second.values()))):
        return None
    joined = first.copy()
    for name, entries in second.items():
        before = first.get(name, [])
        joined[name] = before + unstated(before, entries)
    return joined


# google.rpc.Code, by the HTTP status that each maps to.
_STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED",
    501: "UNIMPLEMENTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
    529: "UNAVAILABLE",
}
# The protocol has no code for an overflow, and its clients look for these words.
_OVERFLOW = "exceeds the maximum number of tokens allowed"
_DETAIL_TYPE = "type.googleapis.com/google.rpc."


def error_body(error: ErrorInfo) -> Json:
    """An error as Google's body. `error` must be its first key, or google-genai does not raise."""
    status, message = http_status(error), error.message
    if error.kind is ErrorKind.CONTEXT_OVERFLOW and _OVERFLOW not in message:
        message = f"The input token count {_OVERFLOW}: {message}"
    name = _STATUS_NAMES.get(status, "INVALID_ARGUMENT" if status < 500 else "INTERNAL")
    if error.kind is ErrorKind.RATE_LIMIT:
        name = _STATUS_NAMES[429]
    details: list[Json] = []
    if error.code and not error.code.isdigit():
        details.append({"@type": f"{_DETAIL_TYPE}ErrorInfo", "reason": error.code})
    if error.retry_after is not None:
        delay = f"{ceil(error.retry_after)}s"
        details.append({"@type": f"{_DETAIL_TYPE}RetryInfo", "retryDelay": delay})
    fields = {"code": status, "message": message, "status": name}
    return {"error": fields | {"details": details} if details else fields}


def _takes_choices(request: Json | None) -> bool:
    """Whether the client asked for several candidates. With no request, it is assumed to."""
    return (
        request is None or (as_count(field(request, "generationConfig", "candidateCount")) or 1) > 1
    )


def _wants_json(request: Json) -> bool:
    return bool(field(request, "generationConfig", "responseMimeType") == "application/json")


# The counts that the neutral usage holds or adds up, and the labels of who served the request.
USAGE_FIELDS = frozenset(
    f"{name}TokenCount"
    for name in ("prompt", "toolUsePrompt", "candidates", "thoughts", "cachedContent", "total")
) | {"trafficType", "serviceTier"}
_TEXT_MODALITY = ("TEXT", 1)


def _unshown_usage(usage: Usage) -> list[str]:
    """The paths of the counts that only Gemini can show. A count of text alone adds nothing."""
    native = usage.native or {}
    return [
        f"usage.{name[:64]}"
        for name in unlisted(native, USAGE_FIELDS)
        if native[name] and not (name.endswith("TokensDetails") and _is_all_text(native[name]))
    ]


def _is_all_text(details: object) -> bool:
    entries = objects(details)
    return bool(entries) and all(
        len(entry) <= 2 and entry.get("modality") in _TEXT_MODALITY for entry in entries
    )


FORMAT = ReplyFormat(
    "gemini",
    response_body,
    error_body,
    is_state,
    FieldLossFinder(unshown_usage=_unshown_usage),
    failure_frame=None,
    takes_choices=_takes_choices,
    wants_json=_wants_json,
    runs_on_sight=True,
)
