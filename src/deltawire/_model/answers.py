"""`result.parse`: an answer is validated only if it is known to be whole.

Valid JSON proves nothing, since a token limit can cut `1250000` to `125`. So the stream's state and
stop reason are checked first, and only then is the text parsed and held to the schema or type.
"""

from typing import TYPE_CHECKING, Any

from deltawire._base.enums import State, StopReason
from deltawire._base.errors import InvalidAnswer, require
from deltawire._core import rounded_loads
from deltawire._model.schema_problems import Validator, json_path

if TYPE_CHECKING:
    from deltawire._model.result import Result

MAX_PROBLEMS = 5


def parse_answer(result: "Result", model: Any) -> Any:
    """The answer as an instance of a type, or as plain values that satisfy a JSON Schema."""
    if not result.text_kept:
        raise ValueError("this result has no text to parse: decode with keep_text=True")
    # A wrong schema or type is the caller's mistake, whatever the answer is.
    if isinstance(model, dict | bool):
        validator = Validator("the schema", model, mask="the value")
        value = _whole_value(result)
        problems = validator.problems(value, MAX_PROBLEMS)
    else:
        pydantic = require("pydantic", "pydantic")
        is_adapter = isinstance(model, pydantic.TypeAdapter)
        adapter = model if is_adapter else pydantic.TypeAdapter(model)
        _whole_value(result)
        try:
            # From the text, since a strict model takes a date or a tuple only from JSON.
            return adapter.validate_json(result.text)
        except pydantic.ValidationError as error:
            problems = [f"{json_path(e['loc'])}: {e['msg']}" for e in error.errors()[:MAX_PROBLEMS]]
    if problems:
        raise InvalidAnswer("mismatch", f"does not match: {'; '.join(problems)}", result, problems)
    return value


def _whole_value(result: "Result") -> Any:
    """The answer as parsed JSON. Raises `InvalidAnswer` if it may be cut, or is no JSON."""
    stop = result.stop_reason
    if result.state is not State.COMPLETED:
        raise InvalidAnswer("cut", f"is not whole: the stream's state is {result.state}", result)
    if result.refusal or stop is StopReason.CONTENT_FILTER:
        raise InvalidAnswer("refusal", "was refused by the model or a content filter", result)
    # Even text that parses may be cut, as 125 is from 1250000.
    if stop is StopReason.LENGTH:
        raise InvalidAnswer("length", "was cut by the token limit", result)
    if stop not in (StopReason.STOP, StopReason.TOOL_CALLS):
        raise InvalidAnswer("cut", f"may not be whole: its stop reason is {stop}", result)
    if not (text := result.text):
        raise InvalidAnswer("not_json", f"has no text: its stop reason is {stop}", result)
    try:
        return rounded_loads(text)
    except ValueError as error:
        detail = f"is not JSON: {error}"
    # Raised out here, since the parser's own error holds the whole text.
    raise InvalidAnswer("not_json", detail, result)
