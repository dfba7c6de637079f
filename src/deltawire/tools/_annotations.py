"""A tool's schema, and the types of its arguments, from its annotations. pydantic does the work."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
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
    from pydantic_core import SchemaValidator, to_json

    from deltawire.tools._fingerprints import fingerprint
except ImportError:
    raise MissingExtra(
        "a tool with no schema needs pydantic: pip install 'deltawire[pydantic]', or give a schema"
    ) from None


_LOCAL_TIME = r"[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?"
_LOCAL_DATETIME = rf"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}T{_LOCAL_TIME}"
_SECOND = timedelta(seconds=1)
_ISO_DURATION = r"-?P([0-9.]+[YMWD])*(T([0-9.]+[HMS])+)?"


class _ArgumentSchemas(GenerateJsonSchema):
    """Writes schemas that a call can satisfy along with its types, and that have no titles.

    A call must pass both checks, and pydantic's own schema sometimes shares no value with its type.
    A `NaiveDatetime` forbids the offset that the format `date-time` demands, for instance. Such a
    type gets a pattern in place of its format, and one that no JSON can stand for is refused.
    """

    _converters = 0  # how many validators around the current type may replace the model's value

    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # A title repeats the field's name and costs tokens.

    def datetime_schema(self, schema: Any) -> Json:
        is_naive = schema.get("tz_constraint") == "naive"
        return _matching(_LOCAL_DATETIME) if is_naive else super().datetime_schema(schema)

    def time_schema(self, schema: Any) -> Json:
        is_naive = schema.get("tz_constraint") == "naive"
        return _matching(_LOCAL_TIME) if is_naive else super().time_schema(schema)

    def timedelta_schema(self, schema: Any) -> Json:
        # The format `duration` has no sign and no fraction.
        is_short = any(schema.get(bound, timedelta.max) <= _SECOND for bound in ("lt", "le"))
        return _matching(_ISO_DURATION) if is_short else super().timedelta_schema(schema)

    def enum_schema(self, schema: Any) -> Json:
        self._check_choices(schema, schema["members"], f"the enum {schema['cls'].__name__}")
        return super().enum_schema(schema)

    def literal_schema(self, schema: Any) -> Json:
        self._check_choices(schema, schema["expected"], "a Literal")
        return super().literal_schema(schema)

    def is_subclass_schema(self, schema: Any) -> Json:
        self._refuse("JSON cannot name a class")
        return super().is_subclass_schema(schema)

    def generate_inner(self, schema: Any) -> Json:
        converts = schema.get("type") in ("function-before", "function-wrap")
        self._converters += converts
        try:
            return super().generate_inner(schema)
        finally:
            self._converters -= converts

    def _check_choices(self, schema: Any, choices: list[object], subject: str) -> None:
        """Refuse a type none of whose choices is itself again after a trip through JSON."""
        validator = SchemaValidator(schema)
        for choice in choices:
            with suppress(ValueError):
                validator.validate_json(to_json(choice))
                return
        self._refuse(f"no value of {subject} is a JSON string, number or boolean")

    def _refuse(self, cause: str) -> None:
        if not self._converters:
            raise pydantic.PydanticInvalidForJsonSchema(cause)


def _matching(pattern: str) -> Json:
    return {"type": "string", "pattern": f"^{pattern}$"}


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
            self.schema: Json = self._model.model_json_schema(schema_generator=_ArgumentSchemas)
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
