"""gateway.md: the paths that the gateway serves, and what it reports of each request."""

from collections.abc import Iterator
from dataclasses import fields

from deltawire import Summary
from deltawire._exchange.answers import ADVICE_HEADERS, OWN_HEADERS
from deltawire._protocols import PROTOCOLS
from deltawire.gateway._log import LOG_FIELDS
from deltawire.gateway._metrics import BUCKETS, COUNTERS, ENDINGS, HISTOGRAM, TOKEN_KINDS
from deltawire.gateway._service import MONITORING

from .markdown import codes, sentence, table
from .source import members

TITLE = "Gateway"
CONTENTS = "The gateway's paths, metrics, log fields and headers"


def page() -> Iterator[str]:
    yield "## Paths"
    yield table(("Request", "Answer"), _paths().items())
    yield "Any other path gets 404, in the form of an error that its client can read."
    for protocol in PROTOCOLS.values():
        first, *others = protocol.endpoint.served_roots
        if others:
            yield f"The `{protocol.name}` paths under `{first}` are also under {codes(others)}."
    yield "## Metrics"
    yield from _metrics()
    yield "## Log fields"
    yield "Each request logs one JSON line when it ends. A field that does not apply is left out."
    yield table(("Field", "Meaning"), [(f"`{n}`", sentence(m)) for n, m in _log_fields().items()])
    yield "## Headers"
    yield from _headers()


def _paths() -> dict[str, str]:
    """Return what answers each method and path."""
    served = {}
    for protocol in PROTOCOLS.values():
        endpoint = protocol.endpoint
        root, reply = endpoint.served_roots[0], f"The model's reply, in `{protocol.name}`"
        served[f"POST {root}{endpoint.path}"] = reply
        if endpoint.ask_in_url:
            streamed = "?".join(filter(None, endpoint.ask_in_url.write("{model}", True)))
            served[f"POST {root}{streamed}"] = f"{reply}, as a stream"
        served |= {f"{each.method} {root}{each.path}": each.meaning for each in endpoint.operations}
        if endpoint.model_list:
            served[f"GET {root}/models"] = "The names of the models that the client may ask for"
    served |= {f"GET {path}": meaning for path, meaning in MONITORING.items()}
    return {f"`{request}`": sentence(meaning) for request, meaning in served.items()}


def _metrics() -> Iterator[str]:
    families = {f"deltawire_{name}_total": family for name, family in COUNTERS.items()}
    rows = [
        (f"`{name}`", codes(labels.split()), sentence(meaning))
        for name, (meaning, labels) in (families | {HISTOGRAM[0]: HISTOGRAM[1:]}).items()
    ]
    yield table(("Metric", "Labels", "Meaning"), rows)
    yield (
        f"The histogram's buckets end at {', '.join(f'{each:g}' for each in BUCKETS)} seconds. "
        f"The label `kind` is one of {codes(TOKEN_KINDS)}."
    )
    yield table(("`ending`", "Meaning"), [(f"`{name}`", text) for name, text in ENDINGS.items()])


def _log_fields() -> dict[str, str]:
    """Return the meaning of each field. Most are those of a `Summary`, which has no URL here."""
    declared = members(Summary)
    shared = [each.name for each in fields(Summary) if each.name not in ("endpoint", *LOG_FIELDS)]
    return LOG_FIELDS | {name: declared[name][0].comment() for name in shared}


def _headers() -> Iterator[str]:
    rows = [(f"`{name}`", sentence(meaning)) for name, meaning in OWN_HEADERS.items()]
    yield table(("In an answer", "Meaning"), rows)
    yield f"An upstream's headers pass only if they begin with {codes(ADVICE_HEADERS)}."
    yield (
        "A client may give its key in any protocol's header for one. Of its other headers, an "
        "upstream gets `traceparent` and `tracestate`, and these if it speaks the same protocol."
    )
    endpoints = {name: protocol.endpoint for name, protocol in PROTOCOLS.items()}
    yield table(
        ("Protocol", "Header for the key", "Passed on"),
        [
            (f"`{n}`", codes(e.key_header("")), codes(e.feature_headers))
            for n, e in endpoints.items()
        ],
    )
