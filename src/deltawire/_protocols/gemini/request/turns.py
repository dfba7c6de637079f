"""Tool definitions, and the request that follows a Gemini response, for the tool loop.

`Turns` in `_model/requests/rules.py` says what each function returns. A definition is an entry of
`tools` that declares one function.
"""

from collections.abc import Sequence

from deltawire._base.enums import Json
from deltawire._core import Part, list_of
from deltawire._model.requests.rules import CallAnswer
from deltawire._protocols.gemini.request.reader import DECLARATIONS
from deltawire._protocols.gemini.request.writer import generation_of, result_contents
from deltawire._protocols.gemini.spelling import field, in_camel_case, key_of, objects

HISTORY_FIELD, STORED_HISTORY_FIELD = "contents", ""
TOOLS_FIELD, CHOICE_FIELD = "tools", "toolConfig"


def define(labels: Json, schema: Json, strict: bool) -> Json:
    """Gemini has no strict tool. The mode `VALIDATED` does that for a whole request."""
    return {"functionDeclarations": [{**labels, "parametersJsonSchema": schema}]}


def name_of(definition: Json) -> str | None:
    """The name in a definition, or the one that a tool choice allows."""
    names = [each.get("name") for each in objects(field(definition, "functionDeclarations"))]
    names += list_of(field(definition, "functionCallingConfig", "allowedFunctionNames"))
    return names[0] if len(names) == 1 else None


def for_loop(request: Json) -> Json:
    """Give each function an entry of its own, and the choice the spelling that the loop reads."""
    fields: Json = {}
    for tool in objects(request.get("tools")):
        functions = objects(field(tool, "functionDeclarations"))
        hosted = {key: tool[key] for key in tool if key not in DECLARATIONS}
        entries = [{"functionDeclarations": [function]} for function in functions]
        fields.setdefault("tools", []).extend([*entries, hosted] if hosted else entries)
    if (key := key_of(request, CHOICE_FIELD)) != CHOICE_FIELD:
        fields |= {key: None, CHOICE_FIELD: request[key]}
    return fields


def split_history(request: Json) -> tuple[list[Json], list[Json]]:
    return [], objects(request.get("contents"))


def results_in(history: list[Json]) -> tuple[list[str | list[Json]], list[Json]]:
    """A result with media is given as its text part and then its other parts."""
    parts = [part for content in history for part in content["parts"]]
    results = [part["functionResponse"] for part in parts if "functionResponse" in part]
    contents: list[str | list[Json]] = [
        [{"text": result["response"]["output"]}, *result.get("parts", ())] for result in results
    ]
    return contents, [] if "functionResponse" in parts[-1] else history[-1:]


def follow(request: Json, response: Json, answers: Sequence[CallAnswer], chain: bool) -> Json:
    contents = objects(request.get("contents"))
    written = [
        part for each in response.get("candidates", ())[:1] for part in each["content"]["parts"]
    ]
    # Vertex rejects an empty text that bears no signature.
    if parts := [part for part in written if part != {"text": ""}]:
        contents.append({"role": "model", "parts": parts})
    names = {c["id"]: c["name"] for part in parts if (c := part.get("functionCall"))}
    responses = [_response(answer, names[answer.call_id]) for answer in answers]
    contents += result_contents(responses, generation_of(request.get("model")))
    contents += [content for answer in answers for content in answer.attachments]
    return request | {"contents": contents}


def unforced(choice: object) -> object:
    calling = field(choice, "functionCallingConfig")
    if not isinstance(choice, dict) or str(field(calling, "mode")).upper() != "ANY":
        return choice
    calling = in_camel_case(calling) | {"mode": "VALIDATED"}
    if len(list_of(calling.get("allowedFunctionNames"))) < 2:
        calling.pop("allowedFunctionNames", None)
        calling["mode"] = "AUTO"
    return choice | {key_of(choice, "functionCallingConfig"): calling}


def client_items(native_parts: Sequence[Part]) -> list[str]:
    return []


def _response(answer: CallAnswer, name: str) -> Json:
    """The `functionResponse` for an answer."""
    key = "error" if answer.is_error else "output"
    if isinstance(answer.content, str):
        return {"id": answer.call_id, "name": name, "response": {key: answer.content}}
    first, *media = answer.content
    response = {"id": answer.call_id, "name": name, "response": {key: first["text"]}}
    return response | {"parts": media} if media else response
