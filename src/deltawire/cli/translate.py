"""`deltawire translate`: one protocol's reply as another's, live in a pipe."""

import sys
from argparse import ArgumentParser, Namespace

from deltawire._engine.translator import Reply, Translator, translate_response
from deltawire._protocols import PROTOCOLS
from deltawire.cli._io import Recording, open_input, printable


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a response body or `curl -i` output, or -")
    parser.add_argument("--to", required=True, choices=PROTOCOLS, help="the protocol to write")
    parser.add_argument("--from", dest="source", choices=PROTOCOLS, help="detected when omitted")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--stream", action="store_true", help="write events, whatever comes in")
    form.add_argument("--json", action="store_true", help="write one JSON response")


def run(args: Namespace) -> int:
    with open_input(args.file) as file:
        recording = Recording(file)
        whole = args.json or (not args.stream and (recording.is_json() or recording.failed))
        outcome = _write_response(recording, args) if whole else _write_stream(recording, args)
    for loss in outcome.losses:
        print(printable(f"loss: {loss}"), file=sys.stderr)
    if outcome.error:
        print(printable(f"error: {outcome.error}"), file=sys.stderr)
    return 1 if outcome.error else 0


def _write_response(recording: Recording, args: Namespace) -> Reply:
    body, status = b"".join(recording.chunks(lambda: False)), recording.status or 200
    reply = translate_response(body, args.source, args.to, status=status, headers=recording.headers)
    _emit(reply.content + b"\n")
    return reply


def _write_stream(recording: Recording, args: Namespace) -> Translator:
    translator = Translator(args.source, args.to)
    if error := recording.http_error():
        _emit(translator.fail(error))
    for chunk in recording.chunks(lambda: translator.error is not None):
        _emit(translator.feed(chunk))
    _emit(translator.close())
    return translator


def _emit(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
