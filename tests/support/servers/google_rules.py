"""What Google's `generateContent` rejects, from its documents, its SDK and its recorded errors.

No request was sent to Google. Field names and types are the SDK's, whose models refuse any other.
"""

import base64
import json
import re

from google.genai import types
from pydantic import BaseModel, ConfigDict, ValidationError

NAME = re.compile(r"[A-Za-z_][\w.:-]{0,127}", re.ASCII).fullmatch
DATA = {"text", "inlineData", "fileData", "functionCall", "functionResponse"}
DATA |= {"executableCode", "codeExecutionResult", "toolCall", "toolResponse"}


class Request(BaseModel):
    """ai.google.dev/api/generate-content#request-body"""

    model_config = ConfigDict(extra="forbid")

    contents: list[types.Content]
    systemInstruction: types.Content | None = None
    tools: list[types.Tool] = []
    toolConfig: types.ToolConfig | None = None
    generationConfig: types.GenerationConfig | None = None
    safetySettings: list[types.SafetySetting] = []
    cachedContent: str | None = None


def objections(body, model):
    """Return why Google would answer 400 to this request for this model, if it would."""
    try:
        Request.model_validate_json(json.dumps(body))
    except ValidationError as error:
        return [f"Invalid JSON payload received: {each['loc']}" for each in error.errors()]
    is_3 = model.startswith("gemini-3")
    found = [*_parts(body, is_3), *_turns(body["contents"], is_3), *_tools(body)]
    config = body.get("generationConfig", {})
    is_forced = body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode") == "ANY"
    is_json = config.get("responseMimeType") == "application/json"
    if is_json and body.get("tools") and (is_forced or not is_3):
        found.append("This tool use with a response mime type is unsupported")
    return found + list(_config(config, model))


def _parts(body, is_3):
    instruction = [body["systemInstruction"]] if "systemInstruction" in body else []
    for content in (*instruction, *body["contents"]):
        if not content.get("parts"):
            yield "contents.parts must not be empty"
        for part in content.get("parts", ()):
            # The SDK's chats send back the empty text with which a model's stream ends.
            is_empty = part == {"text": ""} and content.get("role") != "model"
            if len(DATA & part.keys()) != 1 or is_empty:
                yield "required oneof field 'data' must have one initialized field"
            if "inlineData" in part and part["inlineData"].keys() != {"mimeType", "data"}:
                yield "inline_data needs mime_type and data alone"
            if not part.get("fileData", {"mimeType": "any"}).get("mimeType"):
                yield "Vertex: it has an empty mimeType parameter in fileData"
            if part.get("inlineData", {}).get("mimeType") == "application/json":
                yield "Vertex: the mimeType application/json is not supported"
            if part.get("functionResponse", {}).get("parts") and not is_3:
                yield "Multimodal function responses are not supported for this model"
            signature = part.get("thoughtSignature", "")
            if b"deltawire" in base64.urlsafe_b64decode(signature + "=="):
                yield "Corrupted thought signature"


def _turns(contents, is_3):
    """ai.google.dev/gemini-api/docs/function-calling and /thought-signatures"""
    if not contents or contents[-1].get("role") != "user":
        yield "contents must end with a user turn"
    calls, role = [], None
    for content in _joined(contents):
        parts = content.get("parts", [])
        if content.get("role") not in ("user", "model"):
            yield "Please use a valid role: user, model."
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        if [each.get("name") for each in results] != [c["functionCall"]["name"] for c in calls]:
            yield "the number of function response parts must equal that of the calls"
        if results and "functionResponse" not in parts[-1]:
            yield "nothing may follow a function response in its content"
        calls = [part for part in parts if "functionCall" in part]
        if calls and (role, content.get("role")) != ("user", "model"):
            yield "a function call turn comes immediately after a user turn or a function response"
        if calls and is_3 and not calls[0].get("thoughtSignature"):
            yield "Function call is missing a thought_signature"
        role = content.get("role")


def _joined(contents):
    """A run of the model's contents is one turn: the SDK's chats send one for each chunk."""
    joined = []
    for content in contents:
        if joined and content.get("role") == joined[-1].get("role") == "model":
            content = content | {"parts": joined.pop()["parts"] + content.get("parts", [])}
        joined.append(content)
    return joined


def _tools(body):
    functions = [f for tool in body.get("tools", ()) for f in tool.get("functionDeclarations", ())]
    names = [function.get("name", "") for function in functions]
    if not all(map(NAME, names)) or len(set(names)) < len(names):
        yield "Invalid or duplicate function name"
    if any(f.get("parametersJsonSchema", {}).get("type", "object") != "object" for f in functions):
        yield "parameters must describe an object"
    calling = body.get("toolConfig", {}).get("functionCallingConfig")
    if calling and not functions:
        yield "Function calling config is set without function_declarations"
    allowed = set((calling or {}).get("allowedFunctionNames", ()))
    if allowed and (calling.get("mode") not in ("ANY", "VALIDATED") or allowed - set(names)):
        yield "allowed_function_names needs the mode ANY or VALIDATED, and declared names"


def _config(config, model):
    """ai.google.dev/api/generate-content#generationconfig and /gemini-api/docs/thinking"""
    if not 0 <= config.get("temperature", 1) <= 2 or len(config.get("stopSequences", ())) > 5:
        yield "temperature or stop_sequences is out of range"
    if not -(2**31) <= config.get("seed", 0) < 2**31:
        yield "Invalid value at 'generation_config.seed' (TYPE_INT32)"
    if "responseJsonSchema" in config and config.get("responseMimeType") != "application/json":
        yield "a response schema needs the JSON mime type"
    thinking = config.get("thinkingConfig", {})
    if "thinkingLevel" in thinking and ("thinkingBudget" in thinking or "-2." in model):
        yield "Thinking level is not supported for this model, or beside a budget"
    if thinking.get("thinkingLevel") == "MINIMAL" and "pro" in model:
        yield "Thinking level MINIMAL is not supported for this model"
    if thinking == {"includeThoughts": True} and "2.5-flash-lite" in model:
        yield "Vertex: include_thoughts is only enabled when thinking is enabled"
    if thinking.get("thinkingBudget") == -1:
        return
    least, most = (128, 32768) if "pro" in model else (0, 24576)
    if not least <= thinking.get("thinkingBudget", least) <= most:
        yield "The thinking budget is out of range"
