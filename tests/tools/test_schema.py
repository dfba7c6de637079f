"""Validators that are built ahead give the verdict of plain jsonschema."""

import random

import pytest
from jsonschema.validators import validator_for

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
        ("idn-hostname", ["not checked, though jsonschema would with idna installed"], []),
    ],
)
def test_the_checked_formats_are_a_fixed_list(name, good, bad):
    schema = Schema("tool", {"properties": {"a": {"format": name}}})
    assert [value for value in (*good, 5, *bad) if schema.problems({"a": value}, 1)] == bad
