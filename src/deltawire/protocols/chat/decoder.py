"""Chat Completions chunks, as OpenAI and its many imitators write them."""

from collections.abc import Iterator
from functools import cache

from deltawire._core import Assembler, ShapeRule
from deltawire._vocabulary import StopReason
from deltawire.protocols._reader import WHOLE_STOPS, Json, Reader, as_object, is_error
from deltawire.protocols.chat.choice import CHOICE_EXTRAS, EXTRAS, Choice, Paths

STOP_REASONS = {
    **dict.fromkeys(
        ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "completed"),
        StopReason.STOP,
    ),
    **dict.fromkeys(
        ("tool_calls", "tool_call", "function_call", "tool_use"), StopReason.TOOL_CALLS
    ),
    **dict.fromkeys(
        ("length", "max_tokens", "max_output_tokens", "model_length", "token_limit"),
        StopReason.LENGTH,
    ),
    **dict.fromkeys(
        ("content_filter", "safety", "sensitive", "recitation", "refusal"),
        StopReason.CONTENT_FILTER,
    ),
    "pause_turn": StopReason.PAUSE,
}
_FAILURES = frozenset({"error", "abort", "network_error", "insufficient_system_resource"})

# Padding and per-chunk bookkeeping: it differs in every frame and says nothing about the reply.
_NOISE = ("id", "created", "created_at", "obfuscation", "p", "sla_metrics", "nonce")
_CHOICE_NOISE = ("text", "message", "token_ids")
_CHUNK_FIELDS = frozenset({*_NOISE, *EXTRAS, "object", "model", "choices", "usage", "error"})
_CHOICE_FIELDS = frozenset({*_CHOICE_NOISE, "index", "delta", "finish_reason", "logprobs"})


@cache
def _rule(paths: Paths) -> ShapeRule:
    return ShapeRule(
        [("choices", 0, "delta", *path) for path in paths],
        [
            *[(name,) for name in _NOISE],
            *[("choices", 0, name) for name in _CHOICE_NOISE],
            ("choices", 0, "delta", "token_id"),
        ],
        ("usage",),
    )


class ChatReader(Reader):
    __slots__ = ("choices",)

    protocol = "chat"

    def __init__(self, stream: Assembler) -> None:
        self.stream = stream
        self.choices: dict[int, Choice] = {}

    @staticmethod
    def is_response(document: Json) -> bool:
        return "choices" in document

    @staticmethod
    def notable_fields(native: Json, in_own_protocol: bool) -> Iterator[str]:
        for name, value in native.items():
            if name in EXTRAS:
                yield from (f"{name}.{field}" for field in value)
            elif name not in ("service_tier", "system_fingerprint") and not in_own_protocol:
                yield name

    def read(self, payload: Json, event: str) -> ShapeRule | None:
        stream = self.stream
        entries = payload.get("choices")
        if usage := payload.get("usage"):
            self.read_captured(usage)
        if not entries:
            self._read_without_choices(payload, event)
            return None
        if not stream.started:
            stream.start(payload.get("id"), payload.get("model"), payload.get("created"))
        failed = event == "error" or ("error" in payload and payload["error"])
        self._keep_chunk_fields(payload)
        paths = None
        for entry in entries:
            index = entry.get("index") or 0
            choice = self.choices.get(index) or self._add_choice(index)
            if (delta := entry.get("delta")) is not None:
                paths = choice.read_delta(delta)
            else:
                self._read_without_delta(choice, entry)
            if logprobs := entry.get("logprobs"):
                paths = None if choice.read_logprobs(logprobs) else paths
            if not _CHOICE_FIELDS.issuperset(entry):
                paths = paths if self._keep_choice_fields(entry) else None
                failed = failed or entry.get("error")
            if reason := entry.get("finish_reason"):
                if delta is not None and paths is None and (message := entry.get("message")):
                    choice.read_message(message)
                self._finish(choice, reason)
                failed = failed or reason.lower() in _FAILURES
                paths = None
        if failed:
            self._fail(payload)
            return None
        return _rule(paths) if paths and len(entries) == 1 else None

    def read_response(self, response: Json) -> None:
        if not response.get("choices"):
            return self.fail(response) if is_error(response) else self.refuse_document(response)
        self.read(response, "")
        if self.stream.ending is None and response.get("object") != "chat.completion.chunk":
            self._complete()

    def read_captured(self, usage: Json) -> None:
        if not isinstance(usage, dict):
            return
        prompt = as_object(usage.get("prompt_tokens_details"))
        cached = prompt.get("cached_tokens")
        if cached is None:
            cached = usage.get("prompt_cache_hit_tokens", usage.get("cached_tokens"))
        reasoning = as_object(usage.get("completion_tokens_details")).get("reasoning_tokens")
        self.stream.count(
            usage.get("prompt_tokens"),
            usage.get("completion_tokens"),
            cached,
            prompt.get("cache_write_tokens"),
            usage.get("reasoning_tokens") if reasoning is None else reasoning,
            usage,
        )

    def read_done(self) -> None:
        if not self.choices and (unknown := self.stream.unknown_events):
            raise ValueError(f"no Chat chunk came, only events such as {unknown[0]}")
        self._complete()

    def read_end(self) -> None:
        if self.choices and all(choice.finished for choice in self.choices.values()):
            self.stream.quirk("done_missing")
            self._complete()

    def _add_choice(self, index: int) -> Choice:
        if type(index) is not int or not 0 <= index < 1 << 31:
            raise TypeError("a choice's index must be a small integer")
        self.stream.reserve(4096)
        choice = self.choices[index] = Choice(self.stream, index)
        return choice

    def _read_without_choices(self, payload: Json, event: str) -> None:
        if is_error(payload, event):
            self.fail(payload)
        elif "choices" in payload or ("type" not in payload and "id" in payload):
            if payload.get("id") and not self.stream.started:
                self.stream.start(payload["id"], payload.get("model"), payload.get("created"))
            self._keep_chunk_fields(payload)
        elif "usage" not in payload or "type" in payload:
            self.read_foreign(payload.get("type") or event, payload, event)

    def _read_without_delta(self, choice: Choice, entry: Json) -> None:
        if message := entry.get("message"):
            choice.read_message(message)
        elif text := entry.get("text"):
            choice.read_delta({"content": text})

    def _keep_chunk_fields(self, payload: Json) -> None:
        self.stream.keep_fields(payload, _CHUNK_FIELDS, self.stream.native)
        if "x_groq" in payload and (usage := as_object(payload["x_groq"]).get("usage")):
            self.read_captured(payload.get("usage") or usage)

    def _keep_choice_fields(self, entry: Json) -> bool:
        """False means that the entry did more than restate what is known."""
        self.stream.keep_fields(
            entry, _CHOICE_FIELDS, self.stream.native.setdefault(CHOICE_EXTRAS, {})
        )
        if usage := entry.get("usage"):
            self.stream.quirk("usage_inside_choice")
            self.read_captured(usage)
        return not usage

    def _finish(self, choice: Choice, reason: str) -> None:
        # A later "stop" must not hide that a limit was hit.
        if choice.stop in WHOLE_STOPS:
            choice.stop = STOP_REASONS.get(reason.lower(), StopReason.OTHER)
            choice.raw_stop = reason
        choice.finished = True
        self.stream.forget_shapes()

    def _fail(self, payload: Json) -> None:
        entries = payload["choices"]
        entry = next((entry for entry in entries if entry.get("error")), entries[-1])
        reason = entry.get("finish_reason")
        if payload.get("error"):
            self.fail({key: value for key, value in payload.items() if key != "choices"})
        else:
            cause = {"message": f"the finish reason is {reason}", "code": reason}
            self.fail({"error": entry.get("error") or cause})

    def _complete(self) -> None:
        stops = {index: choice.settle() for index, choice in self.choices.items()}
        stop, raw_stop = stops.pop(0, (StopReason.STOP, None))
        if raw_stop is None:
            self.stream.quirk("finish_reason_missing")
        self.stream.complete(stop, raw_stop, stops or None)
