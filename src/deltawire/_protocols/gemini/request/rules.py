"""The half of Gemini's record that concerns requests."""

import re
from collections.abc import Iterator
from typing import Any

from deltawire._base.enums import Json
from deltawire._core import as_object, list_of
from deltawire._model.requests.history import CallIds
from deltawire._model.requests.media import fingerprint
from deltawire._model.requests.rules import Correctable, Field, Medium, RequestRules, Weight
from deltawire._model.requests.settling import Settling
from deltawire._model.wrapped_envelopes import wrap
from deltawire._protocols.common import examples as e
from deltawire._protocols.common.correctable import MAX_FIELDS, is_step, may_bind
from deltawire._protocols.common.recognition import MAX_BLOCKS, MAX_ENTRIES, samples
from deltawire._protocols.common.settling import LOCAL_RULES
from deltawire._protocols.gemini import search
from deltawire._protocols.gemini.request import turns
from deltawire._protocols.gemini.request.places import GeminiPlaces
from deltawire._protocols.gemini.request.reader import (
    BODY_FIELDS,
    CONFIG_FIELDS,
    DECLARATIONS,
    JSON_TYPE,
    SAMPLING,
    UNFILTERED,
    WEB_SEARCHES,
    GeminiReader,
)
from deltawire._protocols.gemini.request.state import filter_state
from deltawire._protocols.gemini.request.writer import GeminiWriter
from deltawire._protocols.gemini.signatures import SIGNATURE, is_state
from deltawire._protocols.gemini.spelling import both, field, key_of, objects

_CLIENT_TOOLS = DECLARATIONS | both("computerUse")
_HOSTED_WORK = rb'"(?:executableCode|toolCall|groundingMetadata|urlContextMetadata)"\s*:'


def offers_hosted_tool(body: Json) -> bool:
    """Whether a body lets the server run a tool itself. A cached content can bring tools too."""
    return bool(_hosted_keys(body) or field(body, "cachedContent"))


def only_searches(body: Json) -> bool:
    """Whether a body lets the server run a web search, which changes nothing, and no other tool."""
    hosted = _hosted_keys(body)
    return bool(hosted) and hosted <= WEB_SEARCHES and not field(body, "cachedContent")


def _hosted_keys(body: Json) -> set[str]:
    offered = {key for tool in objects(body.get("tools")) for key in tool if tool[key] is not None}
    return offered - _CLIENT_TOOLS


def tool_words(body: Json) -> set[str]:
    """Return the names of a body's functions, in lower case."""
    lists = [field(tool, "functionDeclarations") for tool in objects(body.get("tools"))]
    return {str(each.get("name")).lower() for found in lists for each in objects(found)}


def conversation_marks(body: Json) -> list[str]:
    """Return samples of what the user said before any reply."""
    parts: list[Json] = []
    for content in objects(body.get("contents"))[:MAX_ENTRIES]:
        if content.get("role") != "model":
            parts += objects(content.get("parts"))[-MAX_BLOCKS:]
        elif parts:
            break
    values = [
        part.get("text") or field(part, "inlineData", "data") or field(part, "fileData", "fileUri")
        for part in parts[-MAX_BLOCKS:]
    ]
    return samples([value for value in values if isinstance(value, str)])


def examples(own: str, foreign: str) -> dict[str, Json]:
    """Return, for each feature of the capability matrix, the fields that add it to a request.

    `own` is an envelope with the target's own reasoning state, and `foreign` one with another's.
    """
    user = {"role": "user", "parts": [{"text": "a"}]}

    def said(*parts: Json) -> Json:
        return {"contents": [{"role": "user", "parts": list(parts)}]}

    def turn(*parts: Json, then: Json = user) -> Json:
        return {"contents": [user, {"role": "model", "parts": list(parts)}, then]}

    def result(**fields: object) -> Json:
        call = {"id": "c", "name": "f"}
        answer = said({"functionResponse": {**call, "response": {"output": "a"}, **fields}})
        return turn({"functionCall": call}, then=answer["contents"][0])

    def inline(media_type: str, data: str) -> Json:
        return {"inlineData": {"mimeType": media_type, "data": data}}

    def linked(uri: str) -> Json:
        return said({"fileData": {"mimeType": "application/pdf", "fileUri": uri}})

    def choice(mode: str, *names: str) -> Json:
        calling = {"mode": mode, "allowedFunctionNames": list(names)}
        return {"tools": tools, "toolConfig": {"functionCallingConfig": calling}}

    def config(**fields: object) -> Json:
        return {"generationConfig": fields}

    tools = [
        {"functionDeclarations": [{"name": n, "parametersJsonSchema": e.SCHEMA} for n in "fg"]}
    ]
    return {
        "image": said(inline("image/png", e.PNG)),
        "inline_pdf": said(inline("application/pdf", e.PDF)),
        "file_url": linked(e.LINK),
        "file_id": linked("gs://b/a.pdf"),
        "audio": said(inline("audio/wav", "AA==")),
        "image_in_result": result(parts=[inline("image/png", e.PNG)]),
        "error_result": result(response={"error": "a"}),
        "system_prompt": {"systemInstruction": {"parts": [{"text": "a"}]}},
        "function_tool": {"tools": tools},
        "strict_tool": choice("VALIDATED"),
        "tool_choice": choice("ANY", "f"),
        "allowed_tools": choice("VALIDATED", "f"),
        "hosted_tool": {"tools": [*tools, {"googleSearch": {}}]},
        "json_schema": config(responseMimeType=JSON_TYPE, responseJsonSchema=e.SCHEMA),
        "json_object": config(responseMimeType=JSON_TYPE),
        "token_limit": config(maxOutputTokens=4096),
        "temperature": config(temperature=0.5),
        "seed": config(seed=1),
        "stop_sequences": config(stopSequences=["a"]),
        "multiple_choices": config(candidateCount=2),
        "effort": config(thinkingConfig={"thinkingLevel": "LOW"}),
        "thinking_budget": config(thinkingConfig={"thinkingBudget": 2000}),
        "reasoning_text": turn({"text": "a", "thought": True}, {"text": "a"}),
        "own_reasoning_state": turn({"text": "a", SIGNATURE: wrap([own])}),
        "foreign_reasoning_state": turn({"text": "a", SIGNATURE: wrap([foreign])}),
        "state_handle": {"cachedContent": "cachedContents/c"},
        "metadata": {"labels": {"a": "b"}},
    }


# Which contents of a Gemini history are self-contained, for the reuse of conversions.
#
# A call without an id is given one that counts the calls before it, and a result without one
# answers by name. Both look far back, so a history is reused only while all its calls are paired by
# id.

_FIELDS = frozenset(["role", "parts"])
_SHARED_FIELDS = both("text", "inlineData", "fileData")
_PART_FIELDS = {
    "model": _SHARED_FIELDS | both("functionCall", "thought", SIGNATURE),
    "user": _SHARED_FIELDS | both("functionResponse"),
}


def kinds(contents: list[Any]) -> str:
    """Return each content's letter, as `Settling` describes."""
    return "".join(map(_letter, contents))


def _letter(content: Any) -> str:
    role, parts = content.get("role"), content.get("parts")
    known = _PART_FIELDS.get(role)
    is_plain = known and type(parts) is list and parts and all(map(known.issuperset, parts))
    if not (is_plain and _FIELDS.issuperset(content)):
        return "M" if role == "model" else "X"
    if any(field(part, "functionResponse") for part in parts):
        return "r"
    if not any(map(_says_something, parts)):
        return "t" if role == "model" else "X"
    return "m" if role == "model" else "u"


def _says_something(part: Any) -> bool:
    """Return whether a part would be left if its reasoning were dropped."""
    names = "text", "functionCall", "inlineData", "fileData"
    return not part.get("thought") and any(field(part, name) for name in names)


def ids(contents: list[Any]) -> CallIds:
    """Return the ids of the calls and of the results. Raises LookupError if one has none.

    A result that does not follow its call is listed as a call, so that it never counts as closed.
    """
    calls: list[object] = []
    results: list[object] = []
    called = set()
    for part in (part for content in contents for part in objects(content.get("parts"))):
        if (call := field(part, "functionCall")) is not None:
            calls.append(call_id := _id_of(call))
            called.add(call_id)
        elif (result := field(part, "functionResponse")) is not None:
            call_id = _id_of(result)
            (results if call_id in called else calls).append(call_id)
    return calls, results


def _id_of(holder: Any) -> object:
    if not (given := holder["id"]):
        raise LookupError("a call or a result has no id")
    return given


# No media is cut out of these requests, since the reader rewrites its base64.
SETTLING = Settling(
    "contents",
    both("systemInstruction", "tools", "toolConfig", "labels"),
    kinds,
    ids,
    LOCAL_RULES | {"drop_thinking"},
)


# What each setting of a Gemini request weighs, for a correction that may remove it.
#
# Google's models differ in which settings they take, and reject the others:
#
#     400 {"error": {"message": "Penalty is not enabled for this model", ...}}
#
# Only the settings that are listed here are given up unasked. A field that Google's API does not
# define goes if an error calls it unknown, and so does a call's id, which Vertex once lacked.

_BOOKKEEPING = both("labels")
_PREFERENCES = both(*SAMPLING.values(), "thinkingConfig", "mediaResolution")
_DECLARATION_FIELDS = both(
    "name", "description", "parameters", "parametersJsonSchema", "response", "responseJsonSchema"
)
# Clients put these in the wrong place, or take them from another protocol. Without such a field the
# server would answer, but not what it was asked.
_TASK_FIELDS = (
    both(*BODY_FIELDS, *CONFIG_FIELDS, "parts", "functionDeclarations", "functionResponse")
    | both("system", "instructions", "prompt", "messages", "content", "functions", "toolChoice")
    | both("toolCalls", "functionCall", "args", "inputSchema")
    | _SHARED_FIELDS
) - (_PREFERENCES | {"model"})


def fields(body: Json) -> list[Field]:
    """Return the body's fields that a correction may remove."""
    found = {each.path: each for each in (*_settings(body), *_unknown_fields(body))}
    return [*found.values()][:MAX_FIELDS]


def _settings(body: Json) -> list[Field]:
    outer = key_of(body, "generationConfig")
    config = as_object(body.get(outer))
    found = [Field((key,), body[key], Weight.BOOKKEEPING) for key in body if key in _BOOKKEEPING]
    found += [
        Field((outer, key), config[key], Weight.PREFERENCE) for key in config if key in _PREFERENCES
    ]
    # Without an entry that blocks nothing, the filter can only be stricter. The others never go.
    key = key_of(body, "safetySettings")
    filters = objects(body.get(key))
    strict = {str(e.get("category")) for e in filters if e.get("threshold") not in UNFILTERED}
    lax = [each for each in filters if str(each.get("category")) not in strict]
    named = [each for each in lax if str(each.get("category")).isidentifier()]
    return found + [Field((key, f"*{e.get('category')}"), e, Weight.PREFERENCE) for e in named]


def _unknown_fields(body: Json) -> Iterator[Field]:
    outer = key_of(body, "generationConfig")
    yield from _beyond(body, both(*BODY_FIELDS) | _BOOKKEEPING, ())
    yield from _beyond(as_object(body.get(outer)), both(*CONFIG_FIELDS) | _PREFERENCES, (outer,))
    for tool in objects(body.get("tools")):
        key = key_of(tool, "functionDeclarations")
        for declaration in objects(tool.get(key)):
            yield from _beyond(declaration, _DECLARATION_FIELDS, ("tools", "*", key, "*"))
    for content in objects(body.get("contents")):
        yield from _beyond(content, _FIELDS, ("contents", "*"))
        for part in objects(content.get("parts")):
            for key in part.keys() & both("functionCall", "functionResponse"):
                if "id" in as_object(part[key]):
                    yield Field(("contents", "*", "parts", "*", key, "id"), None, Weight.CAUTION)


def _beyond(holder: Json, known: frozenset[str], path: tuple[str, ...]) -> list[Field]:
    """Return an object's other fields, apart from those that may hold a part of the task."""
    others = [key for key in holder if key not in known and is_step(key)]
    idle = [key for key in others if not _holds_task({key: holder[key]})]
    return [Field((*path, key), holder[key], Weight.CAUTION) for key in idle]


def _holds_task(value: Any) -> bool:
    """Whether a key at any depth names a part of the task, or suggests that it binds the model."""
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += value
        elif isinstance(value, dict):
            if any(key in _TASK_FIELDS or may_bind(key) for key in value):
                return True
            pending += value.values()
    return False


def media(body: Json) -> list[Medium]:
    """Return the media of a body's history, oldest first."""
    return [
        medium
        for at, content in enumerate(list_of(body.get("contents")))
        for index, part in enumerate(list_of(as_object(content).get("parts")))
        if (medium := _medium(as_object(part), ("contents", str(at), "parts", str(index))))
    ]


def _medium(part: Json, path: tuple[str, ...]) -> Medium | None:
    if not (held := as_object(field(part, "inlineData") or field(part, "fileData"))):
        return None
    kind = str(field(held, "mimeType")).partition("/")[0]
    source = str(held.get("data") or field(held, "fileUri"))
    return Medium(path, kind if kind in ("image", "audio") else "file", fingerprint(source))


CORRECTABLE = Correctable(
    GeminiPlaces.limit_fields,
    needs_limit=False,
    fields=fields,
    media=media,
    only_searches=only_searches,
    tool_words=tool_words,
    preferences=lambda body: [(each.path, each.value) for each in _settings(body)],
    names_url=re.compile(rb'(?i)file_?uri"|url_?context"').search,
)


RULES = RequestRules(
    GeminiReader,
    GeminiWriter,
    turns,
    places=GeminiPlaces,
    examples=examples,
    example_state={SIGNATURE: "AA=="},
    filter_state=filter_state,
    is_state=is_state,
    offers_hosted_tool=offers_hosted_tool,
    search=search.FORMS,
    shows_hosted_call=re.compile(_HOSTED_WORK).search,
    conversation_marks=conversation_marks,
    correctable=CORRECTABLE,
    settling=SETTLING,
)
