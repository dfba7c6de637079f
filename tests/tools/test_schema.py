"""The verdict on arguments, with jsonschema as a second opinion, and its explanation."""

import random

import pytest
from jsonschema.validators import validator_for

from deltawire._core import rounded_loads as loads
from deltawire.tools._schema import Schema

NUMBER, TEXT = {"type": "integer"}, {"type": "string"}
SCHEMAS = [
    {"properties": {"a": NUMBER, "b": False}, "required": ["a"], "additionalProperties": False},
    {"properties": {"a": {"$ref": "#"}, "b": NUMBER}},
    {"properties": {"a": NUMBER, "b": {"$ref": "#/properties/a"}}},
    {"properties": {"a": NUMBER}, "additionalProperties": {"$ref": "#/properties/a"}},
    {
        "properties": {"a": TEXT},
        "allOf": [{"properties": {"b": NUMBER}}],
        "unevaluatedProperties": False,
    },
    {"properties": {"a": NUMBER}, "if": {"required": ["a"]}, "then": {"required": ["b"]}},
    {"$dynamicAnchor": "node", "properties": {"a": {"$dynamicRef": "#node"}, "b": TEXT}},
    {
        "$defs": {"x": TEXT},
        "properties": {"a": {"$id": "urn:inner", "$defs": {"x": NUMBER}, "$ref": "#/$defs/x"}},
    },
    {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "definitions": {"x": TEXT},
        "properties": {"a": {"$ref": "#/definitions/x", "type": "integer"}},
    },
]


def instance(rng, depth=3):
    values = [1, "x", None, *([instance(rng, depth - 1)] if depth else [])]
    return {key: rng.choice(values) for key in "abc" if rng.random() < 0.5}


@pytest.mark.parametrize("schema", SCHEMAS)
def test_the_verdict_is_jsonschemas(schema):
    ours, theirs, rng = Schema("tool", schema), validator_for(schema)(schema), random.Random(0)
    instances = [instance(rng) for _ in range(400)]
    verdicts = [not ours.problems(arguments, 1) for arguments in instances]
    assert verdicts == [theirs.is_valid(arguments) for arguments in instances]
    assert set(verdicts) == {True, False}


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", ["2028-02-29"], ["2027-02-29"]),
        ("time", ["23:59:60Z", "08:00:00.5+01:00"], ["08:00:00", "24:00:00Z"]),
        ("date-time", ["2027-01-02T08:00:00Z"], ["no", "2027-01-02", "2027-02-30T08:00:00Z"]),
        ("duration", ["P1W", "P1DT2H", "PT5S"], ["P", "P1DT", "1D"]),
        ("email", ["a@example.com"], ["no"]),
        ("hostname", ["a-b.example"], ["-a.example", "a b", "a" * 64, ""]),
        ("uri", ["urn:a:b", "http://[::1]:80/a%20b?c#d"], ["no o", "/a", "a:%zz", "a:b\n"]),
        ("uuid", ["123e4567-e89b-12d3-a456-426614174000"], ["no"]),
        ("idn-hostname", ["bücher.example"], ["a b"]),
        ("colour", ["an unknown format is only a hint"], []),
    ],
)
def test_formats_are_checked(name, good, bad):
    schema = Schema("tool", {"properties": {"a": {"format": name}}})
    assert [value for value in (*good, 5, *bad) if schema.problems({"a": value}, 1)] == bad


def problems(schema, value):
    return Schema("tool", {"properties": {"a": schema}}).problems({"a": value}, 5)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"maximum": 2**70}, str(2**70), str(2**70 + 1)),
        ({"const": 2**70}, str(2**70), str(2**70 + 1)),
        ({"type": "integer", "multipleOf": 3}, str(3**50), str(3**50 + 1)),
        ({"multipleOf": 0.01}, "19.99", "19.995"),
        ({"type": "number", "maximum": 2}, "1.000000000000000000001", "2.100000000000000000001"),
        ({"uniqueItems": True}, f"[{2**70}, {2**70 + 1}, 1, true]", "[1, 1.0]"),
    ],
)
def test_numbers_are_compared_exactly(schema, good, bad):
    assert problems(schema, loads(good)) == []
    assert problems(schema, loads(bad))[0].startswith("$.a: ")


@pytest.mark.parametrize(
    ("schema", "value", "problem"),
    [
        ({"enum": [*"abcd"]}, "z", '$.a: "z" is not one of ["a","b","c","d"]'),
        ({"items": {"properties": {"b c": TEXT}}}, [{"b c": 1}], "$.a[0]['b c']: 1 is not of"),
        (
            {"anyOf": [{"properties": {"b": TEXT}}, TEXT]},
            {"b": 1},
            '(.b 1 is not of type "string" |',
        ),
        ({"oneOf": [NUMBER, {"minimum": 0}]}, 1, "$.a: matches several alternatives"),
        ({"$id": "urn:a", "$ref": "#/$defs/b", "$defs": {"b": {"anyOf": [TEXT]}}}, 1, "$"),
        ({"pattern": "^a$"}, "\ud83d", "half of a surrogate pair"),
        ({"items": TEXT}, [1] * 100_000, "$.a[0]: 1 is not of"),
    ],
    ids=range(7),
)
def test_a_problem_names_its_place_and_its_rule(schema, value, problem):
    [found] = problems(schema, value)
    assert problem in found


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
@pytest.mark.parametrize("leaf", ["x", 1])
def test_a_recursive_choice_is_not_explored_branch_by_branch(keyword, leaf):
    # That would take 3 ** 40 steps, for the verdict or for its explanation.
    inner = {"$ref": "#/properties/a"}
    nodes = [
        {"type": "object", "properties": {"arg": inner, "op": {"const": op}}}
        for op in ("and", "or", "not")
    ]
    value = leaf
    for _ in range(40):
        value = {"arg": value, "op": "not"}
    found = problems({keyword: [*nodes, TEXT]}, value)
    assert ["matches none" in problem for problem in found] == ([] if leaf == "x" else [True])


def test_a_fault_that_many_routes_reach_is_reported_once():
    node = {"type": "object", "properties": {"b": {"$ref": "#/properties/a"}}}
    value = 1
    for _ in range(40):
        value = {"b": value}
    assert problems({"allOf": [node, node]}, value) == [
        f'$.a{".b" * 40}: 1 is not of type "object"'
    ]
