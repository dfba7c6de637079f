"""How Vertex and Bedrock's runtime take Messages, where that is not as Anthropic does.

Vertex has the model in its URL, and the version in the body. Its reply is ordinary Messages:

    POST /v1/messages    anthropic-version: 2023-06-01    {"model": "M", "stream": true, ...}
    POST .../publishers/anthropic/models/M:streamRawPredict
        {"stream": true, ..., "anthropic_version": "vertex-2023-10-16"}

Bedrock's runtime replies at the ordinary path, but counts tokens at one of its own. Both follow
the anthropic SDK's `_cloud_clients`, with which tests/clouds compares them.
"""

import re
from binascii import b2a_base64

from deltawire._base.enums import Json
from deltawire._core import as_count, as_object, dumps
from deltawire._model.protocol import Ask, AskInUrl, Endpoint, model_in_path

VERSION_HEADER, FIRST_VERSION = "anthropic-version", "2023-06-01"
_VERSION_FIELD = "anthropic_version"
# Each cloud has its own name for the first version. Later ones have one name everywhere.
_FIRST_ON_VERTEX, _FIRST_ON_BEDROCK = "vertex-2023-10-16", "bedrock-2023-05-31"
_MODELS = "/publishers/anthropic/models"
_LEAST_LIMIT = 1024


def variants(plain: Endpoint) -> dict[str, Endpoint]:
    """Return the endpoint as each cloud has it, given Anthropic's own."""
    assert plain.counter is not None
    vertex = plain._replace(
        path=_MODELS + "/{model}:rawPredict",
        ask_in_url=AskInUrl(_write_url, _read_url),
        pack=_pack_reply,
        unpack=_unpack,
        counter=plain.counter._replace(path=f"{_MODELS}/count-tokens:rawPredict", pack=_pack_count),
    )
    counter = plain.counter._replace(
        path="/model/{model}/count-tokens",
        count_field="inputTokens",
        is_at_host=True,
        takes_bearer=True,
        escape=_foundation_model,
        pack=_pack_invocation,
    )
    return {"vertex": vertex, "bedrock-runtime": plain._replace(counter=counter)}


def _write_url(model: str, stream: bool) -> tuple[str, str]:
    """A name is one step of the path, and its version follows an `@` as it is."""
    name = model.replace("%40", "@").replace("/", "%2F")
    return f"{_MODELS}/{name}:{'streamRawPredict' if stream else 'rawPredict'}", ""


def _read_url(path: str, query: str) -> Ask | None:
    found = re.fullmatch(_MODELS + r"/(?!count-tokens:)([^/]+):(streamR|r)awPredict", path)
    return Ask(found[1], found[2] != "r") if found else None


def _versioned(body: Json, headers: dict[str, str], first: str) -> Json:
    """Return the body with the version that the headers had, unless it states one itself."""
    version = headers.pop(VERSION_HEADER, FIRST_VERSION)
    stated = body.get(_VERSION_FIELD) or (first if version == FIRST_VERSION else version)
    return body | {_VERSION_FIELD: stated}


def _pack_reply(body: Json, headers: dict[str, str], model: str | None) -> Json:
    packed = _versioned(body, headers, _FIRST_ON_VERTEX)
    packed.pop("model", None)
    return packed


def _pack_count(body: Json, headers: dict[str, str], model: str | None) -> Json:
    return _versioned(body, headers, _FIRST_ON_VERTEX)


def _unpack(body: Json, headers: dict[str, str], model: str | None) -> Json:
    plain = body | {"model": model} if model else body.copy()
    version = plain.pop(_VERSION_FIELD, None)
    is_later = isinstance(version, str) and re.fullmatch(r"[0-9-]+", version)
    headers[VERSION_HEADER] = version if is_later else FIRST_VERSION
    return plain


def _foundation_model(model: str | None) -> str:
    """A reply needs an inference profile such as `us.anthropic.…`, which the counter refuses.

    See github.com/pydantic/pydantic-ai/pull/3367.
    """
    name = model_in_path(model).replace("/", "%2F").replace("%3A", ":")
    return re.sub(r"^[a-z-]+\.(?=anthropic\.)", "", name)


def _pack_invocation(body: Json, headers: dict[str, str], model: str | None) -> Json:
    """Bedrock counts a whole request for a reply, which needs a limit above any thinking budget."""
    budget = as_count(as_object(body.get("thinking")).get("budget_tokens")) or 0
    inner = {"max_tokens": max(_LEAST_LIMIT, budget + 1)} | body
    inner = _versioned(inner, headers, _FIRST_ON_BEDROCK)
    inner.pop("model", None)
    if betas := headers.pop("anthropic-beta", ""):
        inner.setdefault("anthropic_beta", [beta.strip() for beta in betas.split(",")])
    return {"input": {"invokeModel": {"body": b2a_base64(dumps(inner), newline=False).decode()}}}
