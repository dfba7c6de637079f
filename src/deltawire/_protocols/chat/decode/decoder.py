"""Chat Completions chunks, as OpenAI and its many imitators write them.

    data: {"id": "c", "choices": [{"index": 0, "delta": {"content": "Hi"}}]}
    data: {"id": "c", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    data: {"id": "c", "choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}
    data: [DONE]

This file reads what belongs to a whole chunk: the response's id, the usage, errors and the ending.
Each entry of `choices` goes to its `Choice`, whose `Reading` gives the chunk's shape rule.

A finish reason is what shows that a reply is whole. `[DONE]` does not, since a server that gives up
may still write it, and some servers never do. So the stream completes at `[DONE]`, or at a clean
end of the input, if every choice has a reason. `_is_whole_without_stop` has the exceptions.
"""

from typing import Any, ClassVar

from deltawire._base.enums import Json, StopReason
from deltawire._base.errors import MalformedReply, wrong_type
from deltawire._core import (
    Assembler,
    Part,
    ShapeRule,
    Synonyms,
    as_count,
    covers,
    has_any,
    list_of,
    report_conflict,
    stated,
)
from deltawire._model.replies.decoder import LIMIT_UNSTATED, ProtocolDecoder, as_object
from deltawire._protocols.chat.decode.choice import (
    STOP_FIELDS,
    Choice,
    Finish,
    is_bare_text,
)
from deltawire._protocols.chat.decode.readings import (
    IDLE,
    UNREPEATABLE,
    Reading,
    shape_rule,
    varied,
)
from deltawire._protocols.chat.decode.values import CHOICE_EXTRAS, EXTRAS, objects
from deltawire._protocols.common.bookkeeping import (
    CHAT_CHOICE,
    CHAT_CHUNK,
    CHAT_SERVING,
    omits_reasoning,
)
from deltawire._protocols.common.stops import (
    OLLAMA_SIGNS,
    Stop,
    at_limit,
    failure_of,
    hidden_failure,
    report_unstated,
    unproven_ending,
)
from deltawire._servers.errors import envelope_error, is_error

_CHUNK_FIELDS = frozenset({*CHAT_CHUNK, *EXTRAS, "object", "model", "choices", "usage", "error"})
_PLAIN_CHOICE = frozenset({*CHAT_CHOICE, "index", "delta", "finish_reason", "logprobs"})
_BESIDE_DELTA = frozenset({"text", "message"})
_CHOICE_FIELDS = _PLAIN_CHOICE | _BESIDE_DELTA
_NO_STOP = (StopReason.STOP, None)


class ChatDecoder(ProtocolDecoder):
    """Reads chunks and whole responses, and hands each entry of `choices` to its `Choice`."""

    __slots__ = (
        "choices",
        "counted_at",
        "error",
        "native",
        "stray_text",
        "think_tags",
        "total",
    )

    protocol = "chat"
    rounded: ClassVar[Json] = {"choices": {"logprobs": True}}
    limit_fields = ("max_completion_tokens", "max_tokens")

    def __init__(self, stream: Assembler, think_tags: bool = True) -> None:
        self.stream = stream
        self.native = stream.native  # a slot is quicker to read than the assembler's attribute
        self.think_tags = think_tags
        self.choices: dict[int, Choice] = {}
        self.total: int | None = None
        self.stray_text = b""  # lines that are no part of any event
        self.error: Any = None  # what a choice of the current frame says went wrong
        # For a reply with no finish reason: the stream's progress before its latest usage.
        self.counted_at = -1
        self.foreign_error = None

    @staticmethod
    def is_response(document: Json) -> bool:
        return "choices" in document

    def amended(self, payload: Json) -> Json:
        choices = [*map(as_object, list_of(payload.get("choices")))]
        cut = [self._amended_finish(c) if c.get("finish_reason") else c for c in choices]
        return payload if cut == choices else payload | {"choices": cut}

    def _amended_finish(self, entry: Json) -> Json:
        """A choice's last entry, changed to state a hidden limit and to mark the cut calls."""
        if LIMIT_UNSTATED in self.stream.quirks:
            entry = entry | {"finish_reason": "length"}
        index = entry.get("index") or 0
        choice = self.choices.get(index) if type(index) is int else None
        if choice is None or choice.content.calls is None:
            return entry
        delta = as_object(entry.get("delta"))
        sent = objects("tool_calls", delta.get("tool_calls") or [])
        marked = choice.content.calls.with_cut_marks(sent)
        return entry if marked == sent else entry | {"delta": delta | {"tool_calls": marked}}

    def read(self, payload: Json, event: str) -> ShapeRule | None:
        stream, native = self.stream, self.native
        entries = payload.get("choices")
        repeatable = "x_groq" not in payload or not self._read_groq(payload["x_groq"])
        if usage := payload.get("usage"):
            self.counted_at = stream.progress
            self.read_captured(usage)
        if not entries:
            self._read_without_choices(payload, event)
            return None
        if not stream.started:
            stream.start(payload.get("id"), payload.get("model"), payload.get("created"))
        if replaced := stream.keep_fields(payload, _CHUNK_FIELDS, native):
            self._report_replaced(replaced)
        if type(entries) is not list:
            raise wrong_type("choices", entries)
        for entry in entries:
            reading = self._read_choice(entry)
        # Any stop field of the chunk has just been kept in `native`, which is quicker to search.
        if has_any(native, STOP_FIELDS) and self._read_stops(payload):
            repeatable = False
        if self.error or event == "error" or payload.get("error"):
            self._fail(payload)
        elif repeatable and len(entries) == 1:
            return shape_rule(reading)
        return None

    def read_response(self, response: Json) -> None:
        if not response.get("choices"):
            return self.fail(response) if is_error(response) else self.fail_document(response)
        self.read(response, "")
        if self.stream.ending is None and response.get("object") != "chat.completion.chunk":
            self.counted_at = self.stream.progress  # a whole body's usage counts all of it
            is_ollama = response.get("system_fingerprint") == "fp_ollama"
            self._complete(OLLAMA_SIGNS if is_ollama else ())

    def read_captured(self, usage: Any) -> None:
        if type(usage) is dict:
            self.total = read_usage(self.stream, usage, self.total)
        else:
            self.stream.lose("usage", "usage_detail", "it is not an object")

    def read_attached(self, part: Part, logprobs: Any) -> None:
        if logprobs:
            self.choices[part.choice].content.read_logprobs(logprobs)

    def read_restated(self, part: Part, message: Any, text: str) -> None:
        if message:
            self.choices[part.choice].read_message(message, {"content": text})

    def read_fields(self, lines: bytes) -> None:
        self.stray_text = lines[:1024]
        super().read_fields(lines)

    def read_done(self) -> None:
        if not self.choices and (unknown := self.stream.unknown_events):
            problem = f"no Chat chunk came, only events such as {unknown[0]}"
            raise MalformedReply(problem + self.stream.suspicion)
        if self.stray_text and not self._has_stops():
            # A proxy that loses its upstream may write its error as a bare line, and then [DONE].
            self.fail({"error": {"message": self.stray_text.decode(errors="replace").strip()}})
        else:
            self._complete()

    def read_end(self) -> None:
        if self.choices and all(c.finish_state is Finish.FINISHED for c in self.choices.values()):
            self.stream.quirk("done_missing")
            self._complete()
        elif error := self.foreign_error or envelope_error(self.native):
            self.fail({"error": error})
        else:
            self.read_cut()

    def read_cut(self) -> None:
        """Append the text that each choice holds back, since the stream will not complete."""
        for choice in self.choices.values():
            choice.content.release()

    def fail(self, body: Any) -> None:
        self.read_cut()
        super().fail(body)

    def _read_choice(self, entry: Any) -> Reading:
        if type(entry) is not dict:
            raise wrong_type("choice", entry)
        index = entry.get("index") or 0
        if type(index) is not int:
            raise wrong_type("choice index", index)
        choice = self.choices.get(index) or self._add_choice(index)
        delta = entry.get("delta")
        reading = IDLE if delta is None else choice.read_delta(delta)
        rest = stated(entry, _PLAIN_CHOICE)
        if rest and has_any(rest, _BESIDE_DELTA):
            reading = self._read_beside_delta(choice, entry, reading)
        if (logprobs := entry.get("logprobs")) and choice.content.read_logprobs(logprobs):
            reading = reading.with_attached("logprobs")
        if reason := entry.get("finish_reason"):
            choice.finish(reason)
            reading = UNREPEATABLE
        if rest and self._read_choice_fields(choice, entry, rest):
            reading = UNREPEATABLE
        if choice.failure:
            self._note_failure(choice.failure)
        return reading

    def _add_choice(self, index: int) -> Choice:
        if not 0 <= index < 1 << 31:
            raise MalformedReply("a choice's index must be a small integer")
        self.stream.reserve(4096)
        choice = self.choices[index] = Choice(self.stream, index, self.think_tags)
        return choice

    def _read_beside_delta(self, choice: Choice, entry: Json, reading: Reading) -> Reading:
        """Read `message` and `text`, which may copy the delta, add to it or stand in its place.

        Takes the delta's own reading, and returns that of all three.
        """
        delta = None if reading is IDLE else entry["delta"]
        message, text = entry.get("message"), entry.get("text")
        if message and choice.read_message(message, delta):
            if reading.paths and delta and text is None and is_bare_text(delta):
                return reading.with_attached("message")
            reading, delta = UNREPEATABLE, delta or message
        if not text and type(text) is not int:
            return reading
        return self._read_choice_text(choice, entry, delta, reading)

    def _read_choice_text(
        self, choice: Choice, entry: Json, brought: Json | None, reading: Reading
    ) -> Reading:
        """Read a choice's `text`. `brought` is the delta or message beside it, if one had news."""
        text = entry["text"]
        if brought is None and (entry.get("delta") is None or "content" not in choice.seen):
            choice.read_delta({"content": text})
            choice.seen.discard("content")  # it stands for text that deltas have brought
        elif brought is None or text not in brought.values():
            extras = self.native.setdefault(CHOICE_EXTRAS, {})
            self.stream.keep_fields({"text": text}, frozenset(), extras)
        elif reading.paths and brought[str(reading.paths[0][0])] == text:
            return varied(reading, is_mirrored=True)
        return UNREPEATABLE

    def _read_choice_fields(self, choice: Choice, entry: Json, rest: Json) -> bool:
        """Read the fields that OpenAI's choices lack. True means that no shape may skip them."""
        if _CHOICE_FIELDS.issuperset(entry):
            return False
        stream = self.stream
        stream.keep_fields(rest, _CHOICE_FIELDS, self.native.setdefault(CHOICE_EXTRAS, {}))
        self.error = entry.get("error") or self.error
        if usage := entry.get("usage"):
            stream.quirk("usage_inside_choice")
            self.read_captured(usage)
        if states_stop := any(map(entry.get, STOP_FIELDS)):
            choice.read_stops(entry)
        return states_stop or bool(usage)

    def _read_stops(self, payload: Json) -> bool:
        """Give a stop that the chunk states to each of its choices, or to 0. Say if it had one."""
        if not any(map(payload.get, STOP_FIELDS)):
            return False
        for entry in objects("choices", payload.get("choices") or [{}]):
            if choice := self.choices.get(entry.get("index") or 0):
                choice.read_stops(payload)
                if choice.failure:
                    self._note_failure(choice.failure)
        return True

    def _read_groq(self, fields: Any) -> bool:
        """Read the usage that Groq puts in `x_groq`, and say whether there was any."""
        if usage := as_object(fields).get("usage"):
            self.read_captured(usage)
        return bool(usage)

    def _read_without_choices(self, payload: Json, event: str) -> None:
        """Read a frame with no choices: an error, a chunk of labels or usage, or another event."""
        kind = payload.get("type")
        if is_error(payload, event):
            self.fail(payload)
        elif "choices" in payload or (
            "type" not in payload and ("id" in payload or "usage" in payload)
        ):
            if payload.get("id") and not self.stream.started:
                self.stream.start(payload["id"], payload.get("model"), payload.get("created"))
            if replaced := self.stream.keep_fields(payload, _CHUNK_FIELDS, self.native):
                self._report_replaced(replaced)
            if has_any(self.native, STOP_FIELDS) and self._read_stops(payload) and self.error:
                self._fail(payload)
        else:
            self.read_foreign(kind if kind and type(kind) is str else event, payload, event)

    def _report_replaced(self, earlier: Json) -> None:
        """Report the chunk's unknown fields whose new values do not cover their `earlier` ones."""
        for name, value in earlier.items():
            if name not in CHAT_SERVING and not covers(self.native[name], value):
                report_conflict(self.stream, name)

    def _note_failure(self, stop: Stop) -> None:
        self.error = self.error or failure_of(stop)

    def _fail(self, payload: Json) -> None:
        if payload.get("error"):
            self.fail({key: value for key, value in payload.items() if key != "choices"})
        else:
            self.fail({"error": self.error or {"message": "the upstream sent an error event"}})

    def _has_stops(self) -> bool:
        """Whether there are choices, and each has said why it stopped."""
        for choice in self.choices.values():
            if choice.stop.word is None:
                return False
        return bool(self.choices)

    def _is_whole_without_stop(self) -> bool:
        """Whether a reply that lacks a finish reason shows in another way that it has ended.

        A server that gives up in mid-reply may still write `[DONE]`. It does not go on to count
        the output, and it does not leave a valid call as the last thing.
        """
        stream = self.stream
        if not stream.states_stop_reason:
            return True
        is_counted = self.counted_at == stream.progress and stream.usage.output_tokens
        silent = [choice for choice in self.choices.values() if choice.stop.word is None]
        return bool(silent and (is_counted or all(choice.ends_in_call() for choice in silent)))

    def _end_without_stop(self) -> None:
        """Fail or disconnect a reply that lacks a finish reason, unless it is whole anyway."""
        if error := self.foreign_error or envelope_error(self.native):
            self.fail({"error": error})
        elif self._is_whole_without_stop():
            report_unstated(self.stream, "finish_reason_missing")
        else:
            self.read_cut()
            self.stream.disconnect(unproven_ending())

    def _complete(self, signs: tuple[str, ...] = ()) -> None:
        """End the stream at its last frame: settle each choice by its stop, or fail."""
        stream, stops = self.stream, {}
        if not self._has_stops():
            self._end_without_stop()
            if stream.ending is not None:
                return
        limit = stream.output_limit
        for index, choice in self.choices.items():
            stop = choice.stop
            if limit:
                # The usage is the sum over the choices, each of which has the limit for itself.
                stop = at_limit(stream, stop, limit, limit * len(self.choices))
            if (signs or stream.failure_signs) and (error := hidden_failure(stream, stop, signs)):
                self.read_cut()
                return stream.disconnect(error)
            stops[index] = choice.settle(stop)
            if choice.failure:
                self._note_failure(choice.failure)
                return self._fail({})
        reason, word = stops.pop(0, _NO_STOP)
        if self.total:
            report_remainder(stream, self.total)
        stream.complete(reason, word, stops or None)


# Token counts, under each name that Chat servers give them.

_PROMPT, _COMPLETION = "prompt_tokens_details.", "completion_tokens_details."


def _paths(home: str, *names: str) -> list[str]:
    """The dotted paths of a count: OpenAI's first, and then each name in each place."""
    return [home + names[0], *(at + name for at in (_PROMPT, _COMPLETION, "") for name in names)]


_CACHE_READS = (
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "num_cached_tokens",
    "cache_read_input_tokens",
)
_COUNTS = Synonyms(
    "usage",
    _paths("", "prompt_tokens", "input_tokens"),
    _paths("", "completion_tokens", "output_tokens"),
    _paths(_PROMPT, *_CACHE_READS),
    _paths(_PROMPT, "cache_write_tokens", "cache_creation_input_tokens"),
    _paths(_COMPLETION, "reasoning_tokens", "thinking_tokens"),
    ["total_tokens"],
    # These are OpenRouter's, LiteLLM's and Perplexity's. OpenAI's Chat states no such count.
    [
        "server_tool_use.web_search_requests",
        "server_tool_use_details.web_search_requests",
        _PROMPT + "web_search_requests",
        "num_search_queries",
    ],
)
# Proxies pass Anthropic's split of the cache writes on, in one of these objects.
_SPLITS = ("cache_creation", _PROMPT + "cache_creation", _PROMPT + "cache_creation_token_details")
_LIFETIMES = Synonyms(
    "usage", *([f"{at}.ephemeral_{time}_input_tokens" for at in _SPLITS] for time in ("5m", "1h"))
)


def read_usage(stream: Assembler, usage: Json, total: int | None) -> int | None:
    """Apply a usage object. Takes and returns the latest total, which has no neutral form."""
    given, made, cached, written, reasoning, stated_total, searches = _COUNTS.pick(stream, usage)
    stream.count(given, made, cached, written, reasoning, usage)
    if written:
        stream.count_lifetimes(*_LIFETIMES.pick(stream, usage))
    if searches:
        stream.count_searches(searches)
    total = as_count(stated_total) or total
    known = stream.usage
    if known.reasoning_tokens:
        given, made = known.input_tokens or 0, known.output_tokens or 0
        if omits_reasoning(total, given, made, known.reasoning_tokens):
            stream.count(None, made + known.reasoning_tokens, None, None, None, usage)
    return total


def report_remainder(stream: Assembler, total: int) -> None:
    """Report a final total that is not the sum of the stream's input and output counts."""
    usage = stream.usage
    if total != (usage.input_tokens or 0) + (usage.output_tokens or 0):
        detail = "the total is not the sum of the input and output counts"
        stream.lose("usage.total_tokens", "usage_detail", detail)
