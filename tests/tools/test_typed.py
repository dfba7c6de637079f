"""Tools whose schema comes from their annotations, and strict tools."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, field_validator

import deltawire
from deltawire.tools import Toolbox
from tests.support import PROTOCOLS


class Cabin(Enum):
    ECONOMY = "economy"
    FIRST = "first"


class Passenger(BaseModel):
    name: str
    age: int | None = None

    @field_validator("name")
    @classmethod
    def is_capitalised(cls, name):
        if name == "crash":
            raise KeyError("a secret")
        if not name.istitle():
            raise ValueError("write it with a capital")
        return name


@dataclass
class Seat:
    row: int


def book(
    day: date,
    who: "list[Passenger]",
    price: Decimal,
    context: "OnlyForTypeCheckers",  # noqa: F821
    idempotency_key: str,
    cabin: Annotated[Cabin, Field(description="Where to sit.")] = Cabin.ECONOMY,
    bags: int = Field(1, ge=0, le=3),
    seat: Seat | None = None,
    skip_checks=False,
    _trace: bool = False,
):
    """Book a flight."""
    book.got.append((day, who, price, cabin, bags, seat, context))
    return "booked"


BOOKING = {"day": "2027-03-01", "who": [{"name": "Ada"}], "price": "19.90"}


def run(box, name, arguments):
    block = {"type": "tool_use", "id": "a", "name": name, "input": arguments}
    reply = {"type": "message", "stop_reason": "tool_use", "content": [block]}
    return box.run(deltawire.collect(json.dumps(reply).encode()), scope="s", context="me")[0]


def schema_of(box, protocol="chat"):
    definition = box.definitions(protocol)[0]
    definition = definition.get("function", definition)
    return definition.get("parameters") or definition["input_schema"]


@pytest.fixture
def box(tmp_path):
    book.got = []
    with Toolbox(tmp_path / "calls.db") as box:
        yield box


def test_the_schema_offers_only_what_is_the_models_to_set(box):
    box.add(book)
    schema = schema_of(box)
    assert list(schema["properties"]) == ["day", "who", "price", "cabin", "bags", "seat"]
    assert schema["required"] == ["day", "who", "price"]
    assert schema["properties"]["day"] == {"type": "string", "format": "date"}
    assert schema["properties"]["bags"] == {
        "type": "integer",
        "default": 1,
        "minimum": 0,
        "maximum": 3,
    }
    assert schema["properties"]["cabin"]["description"] == "Where to sit."


def test_the_tool_gets_its_own_types_and_runs_once(box):
    box.add(book)
    arguments = BOOKING | {"cabin": "first", "bags": 2.0, "seat": {"row": 7}}
    assert run(box, "book", arguments).value == "booked"
    assert run(box, "book", arguments).replayed
    assert run(box, "book", BOOKING).ok
    common = date(2027, 3, 1), [Passenger(name="Ada")], Decimal("19.90")
    assert book.got == [
        (*common, Cabin.FIRST, 2, Seat(7), "me"),
        (*common, Cabin.ECONOMY, 1, None, "me"),
    ]
    assert type(book.got[0][4]) is int


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"day": "2027-02-30"}, "$.day"),
        ({"bags": "2"}, "$.bags"),
        ({"bags": 4}, "$.bags"),
        ({"skip_checks": True}, "skip_checks"),
        ({"context": "you"}, "context"),
        ({"who": [{"name": "ada"}]}, "$.who.0.name: Value error, write it with a capital"),
        ({"who": [{"name": "crash"}]}, "$: could not be checked"),
    ],
)
def test_bad_arguments_are_refused_before_the_claim(box, change, problem):
    box.add(book)
    outcome = run(box, "book", BOOKING | change)
    assert (outcome.error, outcome.key, book.got) == ("invalid_arguments", None, [])
    assert problem in outcome.message


def test_a_replay_that_spells_out_the_defaults_is_the_same_call(box):
    box.add(book)
    stated = {"cabin": "economy", "bags": 1, "seat": None, "who": [{"name": "Ada", "age": None}]}
    assert not run(box, "book", BOOKING).replayed
    assert run(box, "book", BOOKING | stated).replayed
    assert not run(box, "book", BOOKING | {"who": [{"name": "Ada", "age": 0}]}).replayed
    assert not run(box, "book", BOOKING | {"bags": 0}).replayed
    assert len(book.got) == 3


def test_a_call_has_one_key_with_or_without_a_schema(tmp_path):
    def pay(cents: int):
        return cents

    with Toolbox(tmp_path / "calls.db") as before, Toolbox(tmp_path / "calls.db") as after:
        before.add(pay, {"properties": {"cents": {"type": "integer"}}})
        after.add(pay)
        assert not run(before, "pay", {"cents": 5}).replayed
        assert run(after, "pay", {"cents": 5}).replayed


def query(schema: str, model_name: "date", copy: int, token: str, cache: dict = BOOKING):
    return [schema, model_name.year, copy, token, cache is BOOKING]


class Service:
    def __call__(self, schema: str, model_name: "date", copy: int):
        return query(schema, model_name, copy, "mine")


@wraps(query)
def decorated(**arguments):
    return query(**arguments)


@pytest.mark.parametrize(
    "function",
    [partial(query, token="mine"), partial(decorated, token="mine"), Service(), Service().__call__],
)
def test_any_callable_and_any_parameter_name_serve(box, function):
    box.add(function, name="query", read_only=True)
    arguments = {"schema": "s", "model_name": "2027-01-01", "copy": 1}
    assert run(box, "query", arguments).value == ["s", 2027, 1, "mine", True]
    assert run(box, "query", arguments | {"token": "theirs"}).error == "invalid_arguments"


def unannotated(city): ...
def unresolved(city: "Nowhere"): ...  # noqa: F821
def opaque(service: Service): ...


@pytest.mark.parametrize(
    ("function", "problem"),
    [(unannotated, "annotate the parameter city"), (unresolved, "Nowhere"), (opaque, "Service")],
)
def test_a_parameter_with_no_schema_is_named(box, function, problem):
    with pytest.raises(TypeError, match=problem):
        box.add(function)


def nodes(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for node in [*inner, *schema.get("anyOf", ()), *filter(None, [schema.get("items")])]:
        yield from nodes(node)


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


def adopt(pet: Annotated[Cat | Dog, Field(discriminator="kind")], tags: set[str], papers: Path): ...


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("function", [book, adopt])
def test_a_strict_definition_follows_its_vendors_rules(box, protocol, function):
    box.add(function, strict=True)
    schema = schema_of(box, protocol)
    jsonschema.Draft202012Validator.check_schema(schema)
    for node in nodes(schema):
        assert not node.keys() & {"oneOf", "uniqueItems"}
        assert node.get("format") in (None, "date")
        if node.get("type") == "object":
            assert node["additionalProperties"] is False
        if protocol == "messages":
            assert "maximum" not in node
        else:
            assert node.get("required", []) == list(node.get("properties", ()))
            assert "$ref" not in node or len(node) == 1


def test_a_bound_that_a_vendor_lacks_is_described_and_still_checked(box):
    box.add(book, strict=True)
    assert '"maximum":3' in schema_of(box, "messages")["properties"]["bags"]["description"]
    assert run(box, "book", BOOKING | {"bags": 4}).error == "invalid_arguments"
    assert run(box, "book", BOOKING | {"seat": {"row": 1, "x": 1}}).error == "invalid_arguments"


TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        ({"properties": {"a": {"type": "object"}}}, ".properties.a is an object that takes"),
        ({"additionalProperties": TEXT}, "takes any names"),
        ({"required": ["a"]}, "outside `properties`"),
        ({"anyOf": [{"properties": {"a": TEXT}}]}, "outside `properties`"),
        ({"properties": {"a": {"allOf": [{"properties": {"b": TEXT}}] * 2}}}, "allOf"),
        ({}, "lacks the parameter a"),
    ],
)
def test_a_schema_that_cannot_be_closed_is_refused(box, schema, problem):
    with pytest.raises(ValueError, match=f"t cannot be strict, since schema.*{problem}"):
        box.add(lambda a: 1, schema, name="t", strict=True)


def test_openai_is_not_made_to_invent_an_optional_value(box):
    box.add(lambda a="": 1, {"properties": {"a": TEXT}}, name="t", strict=True)
    assert schema_of(box, "messages")["additionalProperties"] is False
    with pytest.raises(ValueError, match=r"schema\.properties\.a is optional"):
        box.definitions("chat")


def test_a_strict_parameter_needs_a_type(box):
    def keep(anything: Any): ...

    box.add(keep, strict=True)
    with pytest.raises(ValueError, match="anything has no type"):
        box.definitions("responses")
