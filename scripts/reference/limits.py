"""limits.md: the bounds on one reply and on one request, and those that cannot be set."""

import inspect
from collections.abc import Iterator, Mapping

from deltawire import AsyncStream, Limits
from deltawire._base.settings import Setting, settings_of
from deltawire._exchange import corrections, findings, safe_logging
from deltawire._model import wrapped_envelopes
from deltawire._model.requests import plain_json, plain_schemas, schemas
from deltawire.gateway import Config, _capture, _log

from .markdown import sentence, table

TITLE = "Limits"
CONTENTS = "The most that one reply or one request may hold"

_FIXED = (
    ("Levels of nesting in a request", plain_json.MAX_DEPTH),
    ("Levels of nesting in a schema that is converted", schemas.MAX_DEPTH),
    ("Characters in a schema's `$ref` that is followed", plain_schemas.MAX_REFERENCE_LENGTH),
    ("Pieces of reasoning state in one Gemini signature", wrapped_envelopes.MAX_WRAPPED),
    ("Times that a rejected request is corrected and sent again", corrections.MAX_RESENDS),
    ("Bytes of a request that is corrected", corrections.MAX_CORRECTED_BYTES),
    ("Of those, bytes of text if any is beyond ASCII", corrections.MAX_CORRECTED_WIDE_BYTES),
    ("JSON values of a request that is corrected", corrections.MAX_CORRECTED_VALUES),
    ("Escapes in a request from whose rejection a lesson is learned", findings.MAX_ESCAPES),
    ("Characters in an id or a model's name in a summary", safe_logging.MAX_LABEL_LENGTH),
    ("Bytes of the log that wait for a slow reader", _log.MAX_QUEUED_BYTES),
    ("Failed exchanges in the folder of captures", _capture.MAX_CAPTURES),
)


def page() -> Iterator[str]:
    yield "## Replies"
    yield (
        "A reply that passes one of these fails, with an error that names the limit. Set them with "
        "[`Limits`](api.md#limits), or in the gateway with the `limits` table or a flag. "
        "One that the gateway or a `Transport` passes on untouched usually goes on instead, as "
        "[`Config`](api.md#config) explains."
    )
    yield _settings(settings_of(Limits))
    waits = inspect.signature(AsyncStream).parameters
    yield (
        f"[`astream`](api.md#astream) and the other async readers also have an `idle_timeout` of "
        f"{waits['idle_timeout'].default:g} s and a `total_timeout` of "
        f"{waits['total_timeout'].default:g} s."
    )
    yield "## Requests"
    yield "These are [settings of the gateway](settings.md#gateway)."
    declared = settings_of(Config)
    yield _settings({n: declared[n] for n in declared if "max_body" in n or n.endswith("_timeout")})
    yield "## Fixed limits"
    yield table(("What is counted", "At most"), [(what, f"{most:,}") for what, most in _FIXED])


def _settings(declared: Mapping[str, Setting]) -> str:
    rows = [(f"`{n}`", each.shown_default(), sentence(each.help)) for n, each in declared.items()]
    return table(("Limit", "Default", "Meaning"), rows)
