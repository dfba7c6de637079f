"""Hold a body to the official SDK's request type. Unlike the SDKs, this refuses unknown keys."""

import collections.abc
import types
from functools import cache
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

from anthropic.types import message_create_params
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params
from typing_extensions import get_type_hints, is_typeddict

REQUEST_TYPES = {
    "chat": completion_create_params.CompletionCreateParamsStreaming,
    "responses": response_create_params.ResponseCreateParamsStreaming,
    "messages": message_create_params.MessageCreateParamsStreaming,
}


def assert_fits_sdk(body, protocol):
    # Some hosts take the model from the URL, and a converter does not invent one.
    assert not misfit({"model": "m", "stream": True} | body, REQUEST_TYPES[protocol], "body")


@cache
def fields(kind):
    return get_type_hints(kind, include_extras=True)


def misfit(value, kind, path):
    """Where the value departs from the type, or None."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (object, Any):
        return None
    if origin in (Required, Annotated):
        return misfit(value, arguments[0], path)
    if origin in (Union, types.UnionType):
        faults = [misfit(value, option, path) for option in arguments]
        return max(faults, key=len) if all(faults) else None
    if origin is Literal:
        return None if value in arguments else path
    if is_typeddict(kind):
        return misfit_object(value, fields(kind), path)
    if origin is dict:
        if not isinstance(value, dict):
            return path
        return misfit_object(value, dict.fromkeys(value, arguments[1]), path)
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        if not isinstance(value, list):
            return path
        faults = (misfit(item, arguments[0], f"{path}[{n}]") for n, item in enumerate(value))
        return next(filter(None, faults), None)
    return None if type(value) is kind or (kind is float and type(value) is int) else path


def misfit_object(value, known, path):
    if not isinstance(value, dict):
        return path
    required = {key for key, kind in known.items() if get_origin(kind) is Required}
    if odd := (required - value.keys()) | (value.keys() - known.keys()):
        return f"{path}.{min(odd)}"
    return next(filter(None, (misfit(value[k], known[k], f"{path}.{k}") for k in value)), None)
