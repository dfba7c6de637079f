"""`deltawire inspect`: the timeline of a recorded stream."""

import sys
from argparse import ArgumentParser, Namespace
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from json import dumps
from typing import Any

from deltawire import Decoder, Part, PartKind, Result, State, ToolCall
from deltawire._core import Delta
from deltawire._model.diagnosis import add_headers, request_id
from deltawire._protocols import PROTOCOLS
from deltawire.cli._io import open_input, printable
from deltawire.cli._recording import Recording

_PREVIEW_LENGTH = 400


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a response body or `curl -i` output, or -")
    parser.add_argument("--protocol", choices=PROTOCOLS, help="detected when omitted")
    parser.add_argument("--json", action="store_true", help="print everything as one JSON object")
    parser.add_argument("--full", action="store_true", help="do not shorten long text")


def run(args: Namespace) -> int:
    decoder = Decoder(args.protocol)
    deltas: Counter[int] = Counter()
    with open_input(args.file) as file:
        recording = Recording(file)
        if error := recording.http_error():
            decoder.fail(error)
        for chunk in recording.chunks():
            deltas.update(event.index for event in decoder.feed(chunk) if isinstance(event, Delta))
        deltas.update(event.index for event in decoder.close() if isinstance(event, Delta))
    result = decoder.result
    if result.error:
        add_headers(result.error, recording.headers)
    if args.json:
        print(dumps(_report(result, recording, deltas), indent=2))
    else:
        rows = _timeline(result, recording, deltas, None if args.full else _PREVIEW_LENGTH)
        text = "".join(f"{label:<15} {printable(line)}\n" for label, line in rows)
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
    return 0 if result.state is State.COMPLETED else 1


def _timeline(
    result: Result, recording: Recording, deltas: Counter[int], length: int | None
) -> Iterator[tuple[str, str]]:
    if recording.status:
        yield "http", _facts(status=recording.status, request_id=request_id(recording.headers))
    yield "stream", _facts(protocol=result.protocol or "unknown", model=result.model, id=result.id)
    for part in result.parts:
        text = part.text
        if length and len(text) > length:
            text = f"{text[:length]}... ({len(text) - length} more characters)"
        yield f"[{part.index}] {part.kind}", _describe(part, deltas[part.index])
        if text:
            yield "", text
    if usage := _facts(**_usage(result)):
        yield "usage", usage
    if result.quirks:
        yield "quirks", ", ".join(result.quirks)
    if result.unknown_events:
        yield "unknown events", ", ".join(result.unknown_events)
    stop = _facts(stop_reason=result.stop_reason, raw=result.raw_stop_reason)
    yield result.state, str(result.error) if result.error else stop


def _describe(part: Part, deltas: int) -> str:
    details = _facts(
        choice=part.choice or None,
        deltas=deltas or None,
        annotations=len(part.annotations) or None,
        logprobs=len(part.logprobs) or None,
        audio_bytes=len(part.audio) or None,
        opaque_state="yes" if part.opaque else None,
    )
    ending = f"{part.state}  {details}".strip()
    if isinstance(part, ToolCall):
        name = f"{part.namespace}.{part.name}" if part.namespace else part.name
        if part.reason:
            ending = f"DROPPED ({part.reason})  {details}".strip()
        return f"{name}  id={part.id}  {ending}"
    return f"{part.raw_kind}  {ending}" if part.kind is PartKind.NATIVE else ending


def _facts(**facts: object) -> str:
    return "  ".join(f"{name}={value}" for name, value in facts.items() if value is not None)


def _usage(result: Result) -> dict[str, Any]:
    return {name: value for name, value in asdict(result.usage).items() if name != "native"}


def _report(result: Result, recording: Recording, deltas: Counter[int]) -> dict[str, Any]:
    return {
        "state": result.state,
        "protocol": result.protocol,
        "status": recording.status,
        "request_id": request_id(recording.headers),
        "id": result.id,
        "model": result.model,
        "text": result.text,
        "reasoning": result.reasoning,
        "refusal": result.refusal,
        "tool_calls": [_call(call) for call in result.tool_calls],
        "dropped_calls": [_call(call) for call in result.dropped_calls],
        "stop_reason": result.stop_reason,
        "raw_stop_reason": result.raw_stop_reason,
        "usage": _usage(result),
        "error": result.error and asdict(result.error),
        "quirks": result.quirks,
        "unknown_events": result.unknown_events,
        "parts": [_part(part) | {"deltas": deltas[part.index]} for part in result.parts],
        "native": result.native,
    }


def _call(call: ToolCall) -> dict[str, Any]:
    names = ("id", "name", "namespace", "arguments", "raw_arguments", "state", "reason")
    return {name: getattr(call, name) for name in names}


def _part(part: Part) -> dict[str, Any]:
    names = ("index", "kind", "raw_kind", "choice", "state", "text", "annotations", "logprobs")
    fields = {name: getattr(part, name) for name in (*names, "native", "opaque")}
    if part.audio:
        fields["audio"] = b64encode(part.audio).decode()
    return fields | _call(part) if isinstance(part, ToolCall) else fields
