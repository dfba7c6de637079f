"""`deltawire convert`: the converted request on standard output, its losses on standard error."""

import argparse
import json
import sys

from deltawire._base.errors import NOT_ALLOWABLE, Unsupported
from deltawire._base.losses import ALLOW_HELP
from deltawire._engine.conversion import convert_request
from deltawire._model.requests.plain_json import as_plain
from deltawire._model.requests.profile import load_profile
from deltawire._protocols import PROTOCOLS
from deltawire.cli._io import UsageError, open_input, printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a JSON request body, or - for standard input")
    parser.add_argument("--to", required=True, choices=PROTOCOLS, help="the upstream's protocol")
    parser.add_argument(
        "--from", dest="source", choices=PROTOCOLS, help="the body's protocol (default: detect it)"
    )
    parser.add_argument("--allow", action="append", default=[], metavar="CODE", help=ALLOW_HELP)
    parser.add_argument("--strict", action="store_true", help="refuse every loss not allowed")
    parser.add_argument(
        "--profile", metavar="NAME_OR_FILE", help="a built-in profile, or a TOML file of one"
    )
    parser.add_argument("--model", help="the model to ask the upstream for")
    parser.add_argument(
        "--stream",
        action="store_const",
        const=True,
        help="ask for a stream, if the body's protocol says that in its URL",
    )
    parser.add_argument("--issuer", help="the upstream's name in envelopes (default: its protocol)")


def run(args: argparse.Namespace) -> int:
    try:
        profile = load_profile(args.profile) if args.profile else None
        with open_input(args.file) as file:
            body = file.read()
        conversion = convert_request(
            body,
            args.source,
            args.to,
            model=args.model,
            stream=args.stream,
            profile=profile,
            allow=[code for codes in args.allow for code in codes.split(",")],
            strict=args.strict,
            issuer=args.issuer,
        )
        # Arguments and envelopes are JSON inside strings, which conversion may have opened.
        as_plain(conversion.body)
    except ValueError as error:
        raise UsageError(str(error)) from None
    except Unsupported as error:
        for cause in error.causes:
            print(printable(f"refused: {cause}"), file=sys.stderr)
        advice = f"{error.if_allowed}.\nto convert anyway, add --allow {','.join(error.codes)}"
        print(advice if error.allowable else NOT_ALLOWABLE, file=sys.stderr)
        return 1
    for loss in conversion.losses:
        print(printable(f"loss: {loss}"), file=sys.stderr)
    # ASCII output keeps control characters in a prompt away from the terminal.
    print(json.dumps(conversion.body, indent=2))
    return 0
