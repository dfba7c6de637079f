"""Gemini's chunks as calls on the assembler.

A chunk has the form of a whole response, and repeats the usage so far:

    data: {"candidates":[{"content":{"parts":[{"text":"Hi"}]}}],"usageMetadata":{...}}
    data: {"candidates":[{"content":{"parts":[{"text":"!"}]},"finishReason":"STOP"}],...}

Without `alt=sse` the same chunks come as the members of one JSON array. No frame ends the stream,
and more can follow a `finishReason`. A reply is therefore whole only if the body closes cleanly
while every candidate's last word is a stop. `candidate.py` reads the parts.
"""

from collections.abc import Container
from contextlib import suppress
from datetime import datetime
from typing import ClassVar

from deltawire._base.enums import Json, StopReason
from deltawire._base.errors import MalformedReply
from deltawire._core import (
    Assembler,
    ShapeRule,
    as_count,
    as_object,
    list_of,
    name_of,
    object_of,
    report_conflict,
    report_unread,
)
from deltawire._model.replies.decoder import LIMIT_UNSTATED, NO_EFFECT, ProtocolDecoder
from deltawire._protocols.common.stops import (
    FAILED,
    REVOKED,
    UNSTATED,
    Stop,
    at_limit,
    failure_of,
    judge,
    report_unstated,
    shown_reason,
    unproven_ending,
)
from deltawire._protocols.gemini.decode.candidate import GROUNDING, Candidate
from deltawire._protocols.gemini.spelling import both, enum_name, field, in_camel_case, objects
from deltawire._servers.errors import error_in_event, is_error

# It is a valid chunk that adds nothing. `encode/encoder.py` says why it is not just `{}`.
HEARTBEAT = {"candidates": [{"content": {"role": "model", "parts": [{"text": ""}]}}]}
# The fields of a candidate that tell of its sources. Each becomes a native part of that name.
SOURCE_FIELDS = (GROUNDING, "urlContextMetadata", "citationMetadata")
# Google's words for a content filter, which are known and so are no guess.
FILTER_WORDS = frozenset(
    ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
) | {"ESCALATION", "IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"}

RESPONSE_FIELDS = frozenset(
    ("candidates", "usageMetadata", "modelVersion", "responseId", "createTime")
)
CANDIDATE_FIELDS = frozenset(("content", "index", "finishReason", *SOURCE_FIELDS))
_CONTENT_FIELDS = frozenset(("role", "parts"))
_TELLING_FIELDS = both("candidates", "promptFeedback", "usageMetadata")
# Each chunk gives these anew for the reply so far, so the last stands.
_RUNNING_FIELDS = ("safetyRatings", "avgLogprobs", "tokenCount")
_USUAL_FINISH_MESSAGE = "Model generated function call(s)."
# Older clients ask for enums as numbers. Past these, Vertex and Google's API number them apart.
_NUMBERED_STOPS = ("FINISH_REASON_UNSPECIFIED", "STOP", "MAX_TOKENS", "SAFETY", "RECITATION")
# Google's API spells the unset reason for a block in the first way, and Vertex in the second.
_NO_STOPS = (
    *(None, "", 0, "FINISH_REASON_UNSPECIFIED"),
    *("BLOCK_REASON_UNSPECIFIED", "BLOCKED_REASON_UNSPECIFIED"),
)

_TEXT_RULE = ShapeRule(
    text=[("candidates", 0, "content", "parts", 0, "text")],
    ignored=[("createTime",)],
    captured=("usageMetadata",),
)


class GeminiDecoder(ProtocolDecoder):
    """Reads `generateContent`, of Google's API and of Vertex."""

    __slots__ = ("_blocked", "_candidates", "_response_id", "_whole")

    protocol = "gemini"
    reads_arrays = True
    rounded: ClassVar[Json] = {
        "candidates": dict.fromkeys((*_RUNNING_FIELDS, "logprobsResult", "groundingMetadata"), True)
    }

    def __init__(self, stream: Assembler) -> None:
        self.stream, self.foreign_error = stream, None
        self._candidates: dict[int, Candidate] = {}
        self._blocked: Stop | None = None  # set if the prompt itself was filtered
        self._response_id: object = None
        self._whole: Container[int | None] = ()  # the candidates whose turns have proved whole

    @staticmethod
    def is_response(document: Json) -> bool:
        return not _TELLING_FIELDS.isdisjoint(document)

    @classmethod
    def output_limit(cls, request: Json) -> int | None:
        return as_count(field(request, "generationConfig", "maxOutputTokens")) or None

    def read(self, payload: Json, event: str) -> ShapeRule | None:
        if is_error(payload, event):
            self.fail(payload)
        elif payload == HEARTBEAT:
            return NO_EFFECT
        elif not (self.is_response(payload) or "responseId" in payload):
            self.read_foreign(payload.get("type") or event, payload, event)
        elif self._read_chunk(payload, is_last=False):
            return _TEXT_RULE
        return None

    def read_response(self, response: Json) -> None:
        if is_error(response):
            return self.fail(response)
        if not self.is_response(response):
            return self.fail_document(response)
        self._read_chunk(response, is_last=True)
        if self.stream.ending:
            return None
        unstated = [each for each in self._candidates.values() if each.stop is None]
        if unstated and not self.stream.states_stop_reason:
            report_unstated(self.stream, "finish_reason_missing")
            for candidate in unstated:
                candidate.stop = UNSTATED
        self.read_end()
        return None if self.stream.ending else self.stream.disconnect(unproven_ending())

    def read_captured(self, usage: Json) -> None:
        counts = in_camel_case(usage)
        prompt, thoughts = counts.get("promptTokenCount"), counts.get("thoughtsTokenCount")
        # Hosted tools' results are further input. Google leaves out any count that is zero.
        given = prompt and _total(prompt, counts.get("toolUsePromptTokenCount"))
        made = _total(counts.get("candidatesTokenCount"), thoughts)
        has_counts = made or prompt or counts.get("totalTokenCount")
        cached = counts.get("cachedContentTokenCount")
        self.stream.count(given, made if has_counts else None, cached, None, thoughts, counts)

    def read_end(self) -> None:
        stream, candidates = self.stream, self._candidates
        stops = {}
        for index, candidate in candidates.items():
            if (stop := self._blocked or candidate.stop) is None:
                return super().read_end()
            # The count is that of all the candidates together.
            stops[index] = (
                stop if len(candidates) > 1 else at_limit(stream, stop, stream.output_limit)
            )
        if (first := stops.get(0) or self._blocked) is None:
            return super().read_end()
        for index, stop in stops.items():
            candidates[index].settle(stop)
        further = {index: (self._reason(stop), stop.word) for index, stop in stops.items() if index}
        if further:
            self._whole = {index for index, stop in stops.items() if not stop.damage}
        stream.complete(self._reason(first), first.word, further or None)

    def amended(self, payload: Json) -> Json | None:
        """The chunk without its calls, and with the stop that the count has shown.

        Google's clients run any call whatever the stop, so none passes unless its turn is whole.
        """
        candidates = objects(payload.get("candidates"))
        is_limited = LIMIT_UNSTATED in self.stream.quirks
        shown = [
            entry if as_count(entry.get("index", at)) in self._whole else _cut(entry, is_limited)
            for at, entry in enumerate(candidates)
        ]
        return payload if shown == candidates else payload | {"candidates": shown}

    def _reason(self, stop: Stop) -> StopReason:
        is_known = not stop.damage or stop is self._blocked or stop.word in FILTER_WORDS
        return stop.reason if is_known else shown_reason(self.stream, stop)

    def _read_chunk(self, payload: Json, is_last: bool) -> bool:
        """Read a chunk, and return whether a repeat of it would only append its text."""
        stream, fields = self.stream, in_camel_case(payload)
        if (usage := fields.get("usageMetadata")) is not None:
            self.read_captured(object_of(usage, "usageMetadata"))
        created = None if stream.started else _timestamp(fields.get("createTime"))
        self._response_id = self._response_id or fields.get("responseId")
        stream.start(fields.get("responseId"), fields.get("modelVersion"), created)
        if not RESPONSE_FIELDS.issuperset(fields):
            self._keep(fields, RESPONSE_FIELDS)
            if (word := field(fields, "promptFeedback", "blockReason")) not in _NO_STOPS:
                self._blocked = Stop(StopReason.CONTENT_FILTER, REVOKED, str(word)[:128])
        entries = list_of(fields.get("candidates"))
        is_plain = False
        for position, entry in enumerate(entries):
            if not stream.ending:
                entry = in_camel_case(object_of(entry, "candidates"))
                is_plain = self._read_candidate(entry, position, is_last)
        return is_plain and len(entries) == 1

    def _read_candidate(self, entry: Json, position: int, is_last: bool) -> bool:
        """Read one entry of `candidates`, and return whether it held just one unsigned text."""
        candidate = self._candidate(entry.get("index", position))
        content = object_of(entry.get("content", {}), "content")
        parts = list_of(content.get("parts"))
        candidate.awaits_result = False
        for part in parts:
            candidate.read_part(in_camel_case(object_of(part, "parts")))
        if not _CONTENT_FIELDS.issuperset(content):
            report_unread(self.stream, content, _CONTENT_FIELDS, "candidates[].content")
        for name in SOURCE_FIELDS:
            if name == GROUNDING and name in entry:
                candidate.add_grounding(object_of(entry[name], name))
            elif entry.get(name):
                candidate.add_native(name, {name: entry[name]}, is_aside=True)
        if not CANDIDATE_FIELDS.issuperset(entry):
            self._keep_extras(candidate, entry)
        if (word := entry.get("finishReason")) not in _NO_STOPS:
            self._read_stop(candidate, word, is_last)
            return False
        is_text = len(parts) == 1 and parts[0].keys() <= {"text", "thought"}
        return is_text and not entry.get(GROUNDING)

    def _candidate(self, index: object) -> Candidate:
        if (number := as_count(index)) is None:
            raise MalformedReply("a candidate's index is not a whole number")
        if number not in self._candidates:
            self.stream.reserve(512)
            self._candidates[number] = Candidate(self.stream, number, self._response_id)
        return self._candidates[number]

    def _keep_extras(self, candidate: Candidate, entry: Json) -> None:
        """Keep a candidate's other fields among the response's, as `candidates[0].name`."""
        extras = {name: entry[name] for name in entry if name not in CANDIDATE_FIELDS}
        if extras.get("finishMessage") == _USUAL_FINISH_MESSAGE:
            del extras["finishMessage"]
        if (logprobs := extras.get("logprobsResult")) and candidate.add_logprobs(logprobs):
            del extras["logprobsResult"]
        self._keep({f"candidates[{candidate.index}].{n}": extras[n] for n in extras}, frozenset())

    def _keep(self, fields: Json, known: frozenset[str]) -> None:
        for name in self.stream.keep_fields(fields, known, self.stream.native) or ():
            if not name.endswith(_RUNNING_FIELDS):
                report_conflict(self.stream, name)

    def _read_stop(self, candidate: Candidate, word: object, is_last: bool) -> None:
        stream = self.stream
        if type(word) is int:
            word = str(enum_name(word, _NUMBERED_STOPS))
        stop = judge(name_of(word, "finishReason") or "")
        if stop.damage is FAILED:
            # `finishMessage` quotes the model, so it stays out of the error, which may be logged.
            return stream.fail(error_in_event(failure_of(stop)))
        # Gemini says STOP beside code that it is about to run, and then goes on.
        if stop.damage or is_last or not candidate.awaits_result:
            candidate.take_stop(stop)
        if not stop.damage and stream.output_limit == (stream.usage.output_tokens or -1):
            stream.mark_closing()


def _total(first: object, second: object) -> int:
    return (as_count(first) or 0) + (as_count(second) or 0)


def _timestamp(created: object) -> float | None:
    """The Unix time in Vertex's `createTime`."""
    if isinstance(created, str):
        with suppress(ValueError, OverflowError, OSError):
            return datetime.fromisoformat(created).timestamp()
    return None


def _cut(candidate: Json, is_limited: bool) -> Json:
    """A candidate's entry without its calls, and with any hidden limit as its stop."""
    content = as_object(candidate.get("content"))
    parts = objects(content.get("parts"))
    kept = [part for part in parts if field(part, "functionCall") is None]
    if len(kept) < len(parts):
        candidate = candidate | {"content": content | {"parts": kept or [{"text": ""}]}}
    if is_limited and field(candidate, "finishReason"):
        candidate = in_camel_case(candidate) | {"finishReason": "MAX_TOKENS"}
    return candidate
