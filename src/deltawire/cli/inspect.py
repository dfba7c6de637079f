"""`deltawire inspect`: show what a recorded stream holds.

By default it prints a timeline of the stream's events. With `--follow`, `LiveView` prints the text
and the calls' fields as they arrive.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from json import dumps
from typing import Any

from deltawire import Decoder, Part, PartKind, Result, State, StreamEnded, ToolCall
from deltawire._core import (
    ArgumentsDelta,
    Delta,
    Event,
    FieldCompleted,
    FieldDelta,
    FieldsDropped,
    PartStarted,
    ToolCallCompleted,
    ToolCallDropped,
    ToolCallStarted,
)
from deltawire._protocols import PROTOCOLS
from deltawire._servers.errors import add_headers, request_id
from deltawire.cli._io import Recording, UsageError, open_input, printable

# Every line of a model's text is indented, so that none can pass for a row of ours.
_MARGIN = "\n    "


class LiveView:
    """Turns events into terminal text. A heading is written whenever the subject changes."""

    def __init__(self) -> None:
        self._names: dict[int | None, str] = {}
        self._json_calls: set[int | None] = set()  # shown by field; any other part as its text
        self._subject: object = None  # the part and path whose text the cursor is in

    def show(self, event: Event) -> str:
        """Return the text to write for an event."""
        match event:
            case PartStarted(index, kind):
                self._names[index] = f"[{index}] {kind}"
            case ToolCallStarted(index, _, name):
                self._names[index] = f"[{index}] {printable(name)}"
                if not event.free_form:
                    self._json_calls.add(index)
            case ArgumentsDelta(index) if index in self._json_calls:
                pass
            case Delta(index, text):
                return self._text(index, (), text)
            case FieldDelta(path, text, index) if index in self._json_calls:
                return self._text(index, path, text)
            case FieldCompleted(path, value, index) if index in self._json_calls:
                # The rest has been shown already, as deltas or member by member.
                if path and not (value and isinstance(value, str | list | dict)):
                    return self._row(f"{self._heading(index, path)} = {dumps(value)}")
                return self.end_line()
            case FieldsDropped(index) if index in self._json_calls:
                return self._row(f"{self._names[index]}: disregard its fields")
            case ToolCallCompleted(index, call) | ToolCallDropped(index, call):
                ending = f"DROPPED ({call.reason})" if call.reason else "completed"
                return self._row(f"[{index}] {printable(call.name)} {ending}")
        return ""

    def end_line(self) -> str:
        """Return what closes the line that is being written, or nothing if none is open."""
        subject, self._subject = self._subject, None
        return "\n" if subject else ""

    def _row(self, line: str) -> str:
        return f"{self.end_line()}{line}\n"

    def _heading(self, index: int | None, path: tuple[str | int, ...]) -> str:
        return f"{self._names[index]} {printable('.'.join(map(str, path)))}".rstrip()

    def _text(self, index: int | None, path: tuple[str | int, ...], text: str) -> str:
        start = ""
        if self._subject != (index, path):
            start = self.end_line() + self._heading(index, path) + _MARGIN
            self._subject = (index, path)
        return start + _MARGIN.join(map(printable, text.replace("\t", "    ").split("\n")))


_PREVIEW_LENGTH = 400

Row = tuple[str, str]


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", nargs="?", help="a response body or `curl -i` output, or -")
    add("--protocol", choices=PROTOCOLS, help="detected when omitted")
    add("--json", action="store_true", help="print everything as one JSON object")
    add("--full", action="store_true", help="do not shorten long text")
    add(
        "--follow",
        action="store_true",
        help="show text and fields as they arrive, by default from standard input; "
        "with --json, one event a line",
    )


def run(args: Namespace) -> int:
    if args.file is None and not args.follow:
        raise UsageError("give a FILE, or - for standard input")
    decoder = Decoder(args.protocol, fields=args.follow)
    with open_input("-" if args.file is None else args.file) as file:
        recording = Recording(file)
        batches = _batches(decoder, recording)
        if args.follow:
            _follow(batches, args.json)
        else:
            deltas = Counter(e.index for batch in batches for e in batch if isinstance(e, Delta))
    result = decoder.result
    if args.follow:
        if not args.json:
            _write_rows([*_opening(result, recording), *_ending(result)])
    elif args.json:
        print(dumps(_report(result, recording, deltas), indent=2))
    else:
        parts = _parts(result, deltas, None if args.full else _PREVIEW_LENGTH)
        _write_rows([*_opening(result, recording), *parts, *_ending(result)])
    return 0 if result.state is State.COMPLETED else 1


def _batches(decoder: Decoder, recording: Recording) -> Iterator[list[Event]]:
    def with_headers(events: list[Event]) -> list[Event]:
        if events and isinstance(ending := events[-1], StreamEnded) and ending.error:
            add_headers(ending.error, recording.headers)
        return events

    if error := recording.http_error():
        yield with_headers(decoder.fail(error))
    for chunk in recording.chunks(lambda: decoder.state is State.FAILED):
        yield with_headers(decoder.feed(chunk))
    yield with_headers(decoder.close())


def _follow(batches: Iterator[list[Event]], as_json: bool) -> None:
    view = LiveView()
    for events in batches:
        _write("".join(dumps(e.as_dict()) + "\n" if as_json else view.show(e) for e in events))
    _write(view.end_line())


def _write_rows(rows: list[Row]) -> None:
    _write("".join(f"{label:<15} {printable(line)}\n" for label, line in rows))


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.buffer.flush()


def _opening(result: Result, recording: Recording) -> Iterator[Row]:
    if recording.status:
        yield "http", _facts(status=recording.status, request_id=request_id(recording.headers))
    yield "stream", _facts(protocol=result.protocol or "unknown", model=result.model, id=result.id)


def _parts(result: Result, deltas: Counter[int], length: int | None) -> Iterator[Row]:
    for part in result.parts:
        text = part.text
        if length and len(text) > length:
            text = f"{text[:length]}... ({len(text) - length} more characters)"
        yield f"[{part.index}] {part.kind}", _describe(part, deltas[part.index])
        if text:
            yield "", text


def _ending(result: Result) -> Iterator[Row]:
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
    report = result.as_dict()
    for part in report["parts"]:
        part["deltas"] = deltas[part["index"]]
    return report | {"status": recording.status, "request_id": request_id(recording.headers)}
