"""`deltawire probe`: whether an endpoint really works for agents."""

import json
import os
import re
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from deltawire._base.settings import config_path
from deltawire._core import loads
from deltawire._http.tokens import import_hook
from deltawire._protocols import PROTOCOLS
from deltawire.cli._io import UsageError
from deltawire.probe import EndpointError, Finding, Report, Target, as_markdown, as_table, probe
from deltawire.probe._run import CHECKS, MAX_SECONDS, MAX_TOKENS, TIMEOUT, answers
from deltawire.probe._target import merged
from deltawire.requests import Profile, load_profile

KEY_VARIABLE = "DELTAWIRE_API_KEY"


def configure(parser: ArgumentParser) -> None:
    parser.epilog = (
        f"The key is read from {KEY_VARIABLE}, and that of a second server from {KEY_VARIABLE}_2. "
        "JSON may start with the protocols that it is for, as in chat,responses={...}. "
        "Exit status: 0 if nothing fails, 1 if a check fails, "
        "2 if the probe cannot run or no request completes."
    )
    add = parser.add_argument
    add("urls", metavar="BASE_URL", nargs="+", help="several appear side by side")
    add(
        "--protocol",
        action="append",
        help=f"any of {','.join(PROTOCOLS)}, or all, which has gemini only if the server answers "
        "in it (default: chat)",
    )
    add("--model", action="append", required=True, help="once, or once for each URL")
    add("--check", action="append", help=f"run only these, of {', '.join(CHECKS)}")
    about = "run each check N times; the worst verdict stands"
    add("--repeat", type=int, default=1, metavar="N", help=about)
    add("--record", metavar="DIR", help="save each reply for `deltawire inspect`")
    for flag, kind, default, about in (
        ("--max-tokens", int, MAX_TOKENS, "the token limit of a reply; four times that to reason"),
        ("--timeout", float, TIMEOUT, "seconds for one request"),
        ("--max-seconds", float, MAX_SECONDS, "seconds for the whole probe"),
    ):
        add(flag, type=kind, default=default, metavar="N", help=f"{about} (default: {default:g})")
    for flag, about in (
        ("--extra", "fields to merge into every request: lists extend, and null removes"),
        ("--call-extra", "the same for requests that force a call, as to steer a weak model"),
    ):
        add(flag, action="append", default=[], metavar="JSON", help=about)
    about = "what the server is known to do differently; JSON keys apply on top"
    add("--profile", action="append", default=[], metavar="NAME_OR_FILE_OR_JSON", help=about)
    add("--key-header", metavar="NAME", help="the header for the key, such as api-key")
    add("--key-scheme", metavar="WORD", help="what comes before the key, such as Bearer")
    add("--key-hook", metavar="MODULE:FUNCTION", help="a function that returns the key")
    about = "a header whose value is in the environment"
    add("--header-env", action="append", default=[], metavar="NAME=VARIABLE", help=about)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print everything as one JSON object")
    form.add_argument("--markdown", action="store_true", help="print the report as Markdown")


def run(args: Namespace) -> int:
    try:
        targets = _targets(args)
        checks = _listed(args.check) if args.check else list(CHECKS)
        steps, total = count(1), len(targets) * len(checks)

        def progress(target: Target, check: str, finding: Finding) -> None:
            step = f"[{next(steps)}/{total}] {target.protocol} {check}"
            print(f"{step}: {finding.verdict}", file=sys.stderr, flush=True)

        reports = probe(
            *targets,
            checks=checks,
            repeat=args.repeat,
            max_tokens=args.max_tokens,
            timeout=args.timeout,
            max_seconds=args.max_seconds,
            record=args.record,
            progress=None if args.json and not sys.stderr.isatty() else progress,
        )
    except EndpointError as error:
        hint = f". Set {KEY_VARIABLE}, or {KEY_VARIABLE}_2 for a second server"
        needs_key = error.problem == "key" and not args.key_hook
        raise UsageError(f"{error}{hint if needs_key else ''}") from None
    except ValueError as error:
        raise UsageError(str(error)) from None
    except OSError as error:
        raise UsageError(f"cannot use {error.filename or 'a file'}: {error.strerror}") from None
    failed = any(report.failed for report in reports)
    _print(reports, failed, args)
    if silent := [report.endpoint for report in reports if not report.answered]:
        raise UsageError(f"no request to {', '.join(silent)} completed")
    return int(failed)


def _print(reports: list[Report], failed: bool, args: Namespace) -> None:
    """Write the reports to standard output, as JSON, Markdown or a table."""
    if args.json:
        document = {"failed": failed, "reports": [report.as_dict() for report in reports]}
        print(json.dumps(document, indent=2))
    else:
        text = (as_markdown if args.markdown else as_table)(reports)
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))


def _protocols(args: Namespace) -> tuple[list[str], list[str]]:
    """Return the protocols that the flags name, and those of them that a server may lack."""
    named = _listed(args.protocol or [next(iter(PROTOCOLS))])
    if not named:
        raise ValueError("--protocol names no protocol")
    if "all" not in named:
        return named, []
    # Few servers have a protocol with the model in its URL.
    optional = [n for n in PROTOCOLS if PROTOCOLS[n].endpoint.ask_in_url and n not in named]
    return list(dict.fromkeys([*PROTOCOLS, *(n for n in named if n != "all")])), optional


def _targets(args: Namespace) -> list[Target]:
    """Return one target for each pair of a URL and a protocol that the flags name."""
    protocols, optional = _protocols(args)
    models = args.model * len(args.urls) if len(args.model) == 1 else args.model
    if len(models) != len(args.urls):
        raise ValueError("give --model once, or once for each URL")
    targets = [
        Target(
            url,
            PROTOCOLS[protocol].name,
            model,
            _key(args.urls, position),
            _profile(args.profile, protocol),
            _fields("--extra", args.extra, protocol),
            _fields("--call-extra", args.call_extra, protocol),
            **(_access(args) if _is_same_server(url, args.urls[0]) else {}),
        )
        for position, (url, model) in enumerate(zip(args.urls, models, strict=True))
        for protocol in protocols
    ]
    return [t for t in targets if t.protocol not in optional or answers(t, args.timeout)]


def _profile(values: list[str], protocol: str) -> Profile:
    """Return one protocol's profile: the named one, if any, with the JSON values applied on top."""
    tables = [value for value in values if re.match(r"([\w, ]+=)?\s*[{\[]", value)]
    keys = _fields("--profile", tables, protocol)
    named = [value for value in values if value not in tables]
    if len(named) > 1:
        raise ValueError("give --profile one name or file")
    base = asdict(load_profile(named[0]).for_protocol(protocol)) if named else {}
    return Profile.from_dict(base | keys)


def _key(urls: list[str], position: int) -> str | None:
    """Return the API key for the URL at `position`.

    Each URL has a variable of its own. The first URL's key serves another only on the same server,
    so that comparing two providers never sends one of them the other's key.
    """
    own = os.environ.get(f"{KEY_VARIABLE}_{position + 1}") if position else None
    if own is None and _is_same_server(urls[position], urls[0]):
        return os.environ.get(KEY_VARIABLE)
    return own


def _access(args: Namespace) -> dict[str, Any]:
    """Return `Target`'s arguments for the key and headers, meant for the first URL's server."""
    with config_path("--key-hook"):
        hook = args.key_hook and import_hook(args.key_hook, Path())
    variables = dict(pair.partition("=")[::2] for pair in args.header_env)
    key = {"key_hook": hook, "key_header": args.key_header, "key_scheme": args.key_scheme}
    return key | {"headers_env": variables}


def _is_same_server(url: str, other: str) -> bool:
    return urlsplit(url)[:2] == urlsplit(other)[:2]


def _listed(values: list[str]) -> list[str]:
    """Return the distinct words of a repeatable flag, whose values may be comma-separated."""
    return list(dict.fromkeys(",".join(values).replace(",", " ").split()))


def _fields(flag: str, values: list[str], protocol: str) -> dict[str, Any]:
    """Merge those JSON values of a flag that apply to a protocol, and return the object."""
    fields: dict[str, Any] = {}
    for value in values:
        scope = re.match(r"([\w, ]+)=", value)
        try:
            given = loads(value[scope.end() :] if scope else value)
        except ValueError as error:
            raise ValueError(f"{flag} is not JSON: {error}") from None
        if not isinstance(given, dict):
            raise ValueError(f"{flag} must be a JSON object")
        if not scope or protocol in [PROTOCOLS[name].name for name in _listed([scope[1]])]:
            # A null has to last until it meets the field that it removes.
            fields = merged(fields, given) | {k: v for k, v in given.items() if v is None}
    return fields
