"""Where Gemini is served. The model and the stream flag are in the URL alone:

generativelanguage.googleapis.com/v1beta                 /models/M:generateContent
HOST/v1/projects/P/locations/L/publishers/google         /models/M:streamGenerateContent?alt=sse
"""

import re
from collections.abc import Mapping

from deltawire._base.enums import Json
from deltawire._core import loads
from deltawire._model.protocol import (
    Ask,
    AskInUrl,
    Counter,
    Endpoint,
    ModelList,
    Operation,
    model_in_path,
)
from deltawire._protocols.gemini.signatures import SIGNATURE
from deltawire._protocols.gemini.spelling import both, field

_PREFIX = "models/"  # of a model's full name, which Google's lists give and its SDK accepts
_TUNED = "tunedModels/"
# google-genai takes these spellings of a base model too, and the API's root names the publisher.
_BARE_NAME = re.compile(r"^(?:(?:publishers/google/)?models|google)/").sub
# Where a model that can reply is named. A tuned one is under the second, or on Vertex the third.
_COLLECTIONS = ("/models/", "/tunedModels/", "/endpoints/")
_ON_VERTEX = "/projects/{id}/locations/{id}/publishers/google"


def _root(base: str) -> str:
    """The API's root for a base URL's path. Like the SDK, this adds a version where none is."""
    base = re.sub(r"/models(/.*:\w+)?$", "", base)
    return base if re.search(r"/v\d\w*$|/publishers/[^/]+$", base) else f"{base}/v1beta"


def _full_name(model: str) -> str:
    return model if model.startswith(_TUNED) else _PREFIX + _BARE_NAME("", model)


def _write_url(model: str, stream: bool) -> tuple[str, str]:
    path = f"/{_full_name(model)}"
    return (
        (f"{path}:streamGenerateContent", "alt=sse") if stream else (f"{path}:generateContent", "")
    )


def _read_url(path: str, query: str) -> Ask | None:
    """Return what a URL asks for. A stream without `alt=sse` is one JSON array."""
    name, _, method = path.rpartition(":")
    stream = method == "streamGenerateContent"
    if name.startswith(_COLLECTIONS) and (stream or method == "generateContent"):
        in_array = stream and not re.search(r"(^|&|\$|%24)alt=sse(&|$)", query)
        return Ask(name[1:].removeprefix(_PREFIX), stream, in_array)
    return None


def _read_models(body: bytes) -> list[str] | None:
    try:
        return [entry["name"].removeprefix(_PREFIX) for entry in loads(body)["models"]]
    except (AttributeError, LookupError, TypeError, ValueError):
        return None


def _write_models(names: list[str]) -> Json:
    methods = {"supportedGenerationMethods": ["generateContent"]}
    return {"models": [{"name": _PREFIX + name, "displayName": name, **methods} for name in names]}


def _add_windows(listed: Json, windows: Mapping[str, int | None]) -> None:
    for entry in listed["models"]:
        if window := windows[entry["displayName"]]:
            entry["inputTokenLimit"] = window


# Gemini's count of tokens, whose request Google's API and Vertex spell differently.
#
#     Google's API   {"contents": [...]}
#                    {"generateContentRequest": {"model": "models/M", "contents": [...], ...}}
#     Vertex         {"contents": [...], "systemInstruction": {...}, "tools": [...]}
#
# A client may send any of these. Each is read as a request for a reply, and written afresh.

_WHOLE = "generateContentRequest"
# Vertex rejects these, and they add nothing to a prompt.
_NOT_ON_VERTEX = both("toolConfig", "safetySettings", "labels", "serviceTier", "store")


def _unpack(body: Json) -> Json:
    """Beside a whole request, Google ignores all else. The URL has the last word on the model."""
    whole = field(body, _WHOLE)
    asked = whole if whole and isinstance(whole, dict) else body
    return {key: asked[key] for key in asked if key != "model"}


def _pack(body: Json, headers: dict[str, str], model: str | None) -> Json:
    if body.keys() <= {"contents"}:
        return body
    return {_WHOLE: {"model": _full_name(model or ""), **body}}


def _pack_for_vertex(body: Json, headers: dict[str, str], model: str | None) -> Json:
    return {key: body[key] for key in body if key not in _NOT_ON_VERTEX}


COUNTER = Counter(
    "/models/{model}:countTokens",
    ("contents", "systemInstruction", "tools", "toolConfig"),
    "totalTokens",
    escape=lambda model: _BARE_NAME("", model_in_path(model)),
    pack=_pack,
    unpack=_unpack,
)
COUNTER_ON_VERTEX = COUNTER._replace(pack=_pack_for_vertex)


ENDPOINT = Endpoint(
    "/models/{model}:generateContent",
    root=_root,
    key_header=lambda key: {"x-goog-api-key": key},
    ask_in_url=AskInUrl(_write_url, _read_url),
    key_parameter="key",
    # Gemini CLI asks under the first, and google-genai under the second.
    served_roots=("/v1beta", "/v1", "/v1alpha"),
    telling_headers=("x-goog-api-key", "x-goog-api-client"),
    model_list=ModelList(_read_models, _write_models, "pageSize=1000", _add_windows),
    prompt_fields=("contents", "systemInstruction", "tools"),
    json_text_fields=tuple(both(SIGNATURE)),
    media_fields=("data",),
    argument_fields=("args", "response"),
    operations=(Operation("POST", COUNTER.path, "A count of tokens", has_conversation=True),),
    counter=COUNTER,
    paths_without_output=(
        ("GET", "/models"),
        ("GET", "/models/{model}"),
        ("POST", "/models/{model}:embedContent"),
        ("POST", "/models/{model}:batchEmbedContents"),
        ("POST", "/publishers/google/models/{model}:countTokens"),
        ("POST", _ON_VERTEX + "/models/{model}:countTokens"),
        ("POST", "/files"),
        ("GET", "/files"),
        ("DELETE", "/files/{id}"),
        ("POST", "/cachedContents"),
        ("DELETE", "/cachedContents/{id}"),
    ),
)
CLOUDS = {"vertex": ENDPOINT._replace(counter=COUNTER_ON_VERTEX)}
