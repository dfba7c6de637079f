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
