"""The half of Gemini's record that concerns requests."""

import re

from deltawire._base.enums import Json
from deltawire._model.requests.rules import RequestRules
from deltawire._protocols.common import examples as e
from deltawire._protocols.common.recognition import MAX_BLOCKS, MAX_ENTRIES, samples
from deltawire._protocols.gemini import search
from deltawire._protocols.gemini.request import turns
from deltawire._protocols.gemini.request.correctable import CORRECTABLE
from deltawire._protocols.gemini.request.places import GeminiPlaces
from deltawire._protocols.gemini.request.reader import DECLARATIONS, JSON_TYPE, GeminiReader
from deltawire._protocols.gemini.request.settling import SETTLING
from deltawire._protocols.gemini.request.state import filter_state
from deltawire._protocols.gemini.request.writer import GeminiWriter
from deltawire._protocols.gemini.signatures import SIGNATURE, is_state, wrap
from deltawire._protocols.gemini.spelling import both, field, objects

_CLIENT_TOOLS = DECLARATIONS | both("computerUse")
_HOSTED_WORK = rb'"(?:executableCode|toolCall|groundingMetadata|urlContextMetadata)"\s*:'


def offers_hosted_tool(body: Json) -> bool:
    """Whether a body lets the server run a tool itself. A cached content can bring tools too."""
    offered = {key for tool in objects(body.get("tools")) for key in tool if tool[key] is not None}
    return bool(offered - _CLIENT_TOOLS or field(body, "cachedContent"))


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
    is_request=lambda body: "contents" in body,
    correctable=CORRECTABLE,
    settling=SETTLING,
)
