"""A tool's schema, and the types of its arguments, from its annotations. pydantic does the work."""

from collections.abc import Callable, Iterable
from functools import partial
from inspect import Parameter, unwrap
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

from deltawire._base.enums import Json
from deltawire._base.errors import MissingExtra
from deltawire.tools._ledger import Fingerprint

try:
    import pydantic
    from pydantic.fields import FieldInfo
    from pydantic.json_schema import GenerateJsonSchema

    from deltawire.tools._fingerprints import fingerprint
except ImportError:
    raise MissingExtra(
        "a tool with no schema needs pydantic: pip install 'deltawire[pydantic]', or give a schema"
    ) from None


class _Untitled(GenerateJsonSchema):
    """Writes schemas without titles, which repeat the fields' names and cost tokens."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class TypedArguments:
    """The parameters that the model may set. Raises TypeError if one has no JSON form."""

    def __init__(self, name: str, function: object, parameters: Iterable[Parameter]) -> None:
        # A parameter with a default is hidden from the model, unless it is annotated and public.
        offered = [
            parameter
            for parameter in parameters
            if parameter.default is Parameter.empty
            or not (parameter.annotation is Parameter.empty or parameter.name.startswith("_"))
        ]
        hints = _hints(name, function, offered)
        # A parameter may have a name that a model's field cannot, such as `schema` or `_id`.
        self._parameters = {f"field_{index}": each for index, each in enumerate(offered)}
        fields: Any = {
            key: _field(each, hints[each.name]) for key, each in self._parameters.items()
        }
        try:
            config = pydantic.ConfigDict(extra="forbid")
            self._model = pydantic.create_model(name, __config__=config, **fields)
            self.schema: Json = self._model.model_json_schema(schema_generator=_Untitled)
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
            cause = error.message.partition(". ")[0]
            raise TypeError(f"the parameters of {name} have no JSON Schema: {cause}") from None
        del self.schema["title"]

    def problems(self, raw_arguments: str) -> list[str]:
        """Return what the types reject beyond the schema, such as a failure in a validator."""
        try:
            self._model.model_validate_json(raw_arguments)
        except pydantic.ValidationError as error:
            return [".".join(["$", *map(str, e["loc"])]) + f": {e['msg']}" for e in error.errors()]
        return []

    def fingerprint(self, raw_arguments: str) -> Fingerprint:
        """The digests of a valid call, from the values that the function would get."""
        return fingerprint(self._model.model_validate_json, raw_arguments)

    def convert(self, raw_arguments: str) -> dict[str, Any]:
        """The keyword arguments for the function."""
        values = self._model.model_validate_json(raw_arguments)
        return {
            parameter.name: getattr(values, key)
            for key, parameter in self._parameters.items()
            # pydantic would hand over a copy of the function's own default.
            if key in values.model_fields_set or not _has_plain_default(parameter)
        }


def _has_plain_default(parameter: Parameter) -> bool:
    return not (parameter.default is Parameter.empty or isinstance(parameter.default, FieldInfo))


def _field(parameter: Parameter, hint: Any) -> Any:
    stated = [parameter.default] if isinstance(parameter.default, FieldInfo) else []
    named = pydantic.Field(alias=parameter.name, validation_alias=parameter.name)
    annotated: Any = Annotated[(hint, *stated, named)]
    return (annotated, parameter.default) if _has_plain_default(parameter) else annotated


def _hints(name: str, function: Any, parameters: list[Parameter]) -> dict[str, Any]:
    """Return the resolved annotations of the offered parameters.

    The others are left alone, since the type of `context` may exist only for a type checker.
    """
    for parameter in parameters:
        if parameter.annotation is Parameter.empty:
            raise TypeError(f"annotate the parameter {parameter.name} of {name}, or give a schema")
    annotated = SimpleNamespace(__annotations__={p.name: p.annotation for p in parameters})
    try:
        return get_type_hints(annotated, _globals_of(function), include_extras=True)
    except NameError as error:
        raise TypeError(f"an annotation of {name} is not a name in its module: {error}") from None


def _globals_of(function: Callable[..., Any]) -> dict[str, Any]:
    while isinstance(function := unwrap(function), partial):
        function = function.func
    holders = (function, type(function).__call__, getattr(function, "__init__", None))
    return next(filter(None, (getattr(each, "__globals__", None) for each in holders)), {})
