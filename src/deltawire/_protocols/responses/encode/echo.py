"""The request's settings, as a Response must restate them.

The Open Responses specification (`ResponseResource`) requires each of these, and lets only some be
null. One that the request leaves out has the protocol's default, which says just that.
"""

from collections.abc import Container

from deltawire._base.enums import Json
from deltawire._core import dumps
from deltawire._model.requests.names import Calls

_ECHOED = {
    "frequency_penalty": 0,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "parallel_tool_calls": True,
    "presence_penalty": 0,
    "previous_response_id": None,
    "prompt_cache_key": None,
    "reasoning": None,
    "safety_identifier": None,
    # The protocol's default is true, but a client must not count on a copy that nobody has made.
    "store": False,
    "temperature": 1,
    "tool_choice": "auto",
    "top_logprobs": 0,
    "top_p": 1,
    "user": None,
}
# These say how the request was served, so asking for another value does not make it so.
_SERVED = {"background": False, "service_tier": "auto", "truncation": "disabled"}
SETTINGS: Json = {**_ECHOED, **_SERVED, "metadata": {}, "text": {"format": {"type": "text"}}}
PROMPT: Json = {"instructions": None, "tools": []}
_ASKED = SETTINGS.keys() - _SERVED.keys()


def own_copy(response: Json) -> Json:
    """A copy of a response with the default settings, which shares no container with them."""
    copy = response.copy()
    copy["metadata"], copy["tools"], copy["text"] = {}, [], {"format": {"type": "text"}}
    return copy


def settings(request: Json, stored: bool | None) -> Json:
    """The settings that a request has, with the fields that only a response requires of each."""
    given = _given(request, _ASKED)
    if stored is not None:
        given["store"] = stored
    if isinstance(reasoning := given.get("reasoning"), dict):
        given["reasoning"] = {"effort": None, "summary": None} | reasoning
    if isinstance(text := given.get("text"), dict):
        given["text"] = text | {"format": _completed(text.get("format") or {"type": "text"})}
    if "tool_choice" in given and _type_of(given["tool_choice"]) == "allowed_tools":
        given["tool_choice"] = {"mode": "auto"} | given["tool_choice"]
    return given


def prompt(request: Json) -> Json:
    """The instructions and tools that a request has, as a response restates them.

    They are apart from the settings because in an agent they take tens of kilobytes.
    """
    given = _given(request, PROMPT)
    if "tools" in given:
        given["tools"] = _restated(given["tools"])
    return given


def prompt_members(request: Json, calls: object) -> bytes:
    """The JSON of `prompt`, with its defaults and without braces. `calls` is the reply's option.

    Tools that a conversation repeats with each turn are written only once.
    """
    tools = request.get("tools")
    repeated = calls._repeated_tools if isinstance(calls, Calls) else None
    if repeated and repeated.definitions is tools:
        # The copy leaves behind the spare room of the serializer's buffer.
        repeated.echo = written = repeated.echo or bytes(memoryview(dumps(_restated(tools))))
    else:
        written = dumps([] if tools is None else _restated(tools))
    return b'"instructions":%b,"tools":%b' % (dumps(request.get("instructions")), written)


def _given(request: Json, names: Container[str]) -> Json:
    """The named fields that are not null. No other is read, since a gateway unpacks what is."""
    return {name: v for name in request if name in names and (v := request[name]) is not None}


def _restated(tools: object) -> object:
    return list(map(_completed, tools)) if isinstance(tools, list) else tools


def _type_of(value: object) -> object:
    return value.get("type") if isinstance(value, dict) else None


def _completed(definition: Json) -> Json:
    """A tool or a text format, with the fields added that only a response requires."""
    kind = _type_of(definition)
    if kind == "function":
        return {"description": None, "parameters": None, "strict": None} | definition
    if kind == "json_schema":
        return {"description": None} | definition | {"strict": bool(definition.get("strict"))}
    return definition
