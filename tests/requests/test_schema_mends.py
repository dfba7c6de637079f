"""What a server would skip of a schema or a format reaches the model in another form."""

import json
from itertools import product

import pytest
from jsonschema_rs import validator_for

from tests.support import PROTOCOLS
from tests.support import bodies as b

each_route = pytest.mark.parametrize(("source", "target"), list(product(PROTOCOLS, repeat=2)))
INLINE = {"schema_references": False}
COLOUR = {"type": "string", "enum": ["ochre", "teal"], "description": "A colour."}


def ref(name, **beside):
    return {"$ref": f"#/$defs/{name}", **beside}


def obj(definitions=None, **properties):
    schema = {"type": "object", "properties": properties}
    return schema | {"$defs": definitions} if definitions else schema


def sent(schema, profile, source="chat", target="chat", **fields):
    """The schema and the description of a tool as the server gets them, and the conversion."""
    tool = b.tool(source, schema=schema, **{"description": "Paint.", "strict": False} | fields)
    conversion = b.convert(b.request(source, tools=[tool]), source, target, profile=profile)
    (tool,) = b.definitions(conversion.body)
    return tool.get("parameters") or tool["input_schema"], tool["description"], conversion


def with_format(protocol, schema, **fields):
    form = {"name": "out", "strict": True, "schema": schema}
    if protocol == "chat":
        fields["response_format"] = {"type": "json_schema", "json_schema": form}
    elif protocol == "responses":
        fields["text"] = {"format": {"type": "json_schema", **form}}
    else:
        fields["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    return b.request(protocol, **fields)


@each_route
def test_references_are_inlined(source, target):
    definitions = {"Colour": COLOUR, "Alias": ref("Colour"), "Wall": obj(paint=ref("Alias"))}
    schema = obj(definitions, wall=ref("Wall"), trim=ref("Colour", description="The trim."))
    written, description, conversion = sent(schema, INLINE, source, target)
    assert written == obj(wall=obj(paint=COLOUR), trim=COLOUR | {"description": "The trim."})
    assert description == "Paint." and "schema_changed" in b.codes(conversion)


@pytest.mark.parametrize(
    "schema",
    [
        obj({"N": {"type": "integer", "minimum": 5}}, a=ref("N", minimum=1, maximum=8)),
        obj({"a/b c": {"const": 3}}, a={"$ref": "#/$defs/a~1b%20c"}),
        obj(b={"anyOf": [{"const": 7}]}, a={"$ref": "#/properties/b/anyOf/0"}),
        obj({"No": False}, a=ref("No")),
        {"definitions": {"R": obj(a={"maximum": 3})}, "$ref": "#/definitions/R"},
    ],
)
def test_an_inlined_schema_takes_the_same_values(schema):
    written = sent(schema, INLINE)[0]
    assert "$ref" not in json.dumps(written)
    for value in ({"a": number} for number in range(10)):
        assert validator_for(written).is_valid(value) == validator_for(schema).is_valid(value)


def test_a_property_or_a_value_named_like_a_reference_stays():
    schema = obj(**{"$ref": {"const": {"$ref": "#/x"}}, "$defs": {"type": "string"}})
    written, _, conversion = sent(schema, INLINE)
    assert written == schema and not conversion.losses


@each_route
def test_a_recursive_reference_is_described(source, target):
    node = obj(name={"type": "string"}, next=ref("Node"))
    written, description, _ = sent(obj({"Node": node}, head=ref("Node")), INLINE, source, target)
    inner = written["properties"]["head"]["properties"]["next"]
    assert inner == {"type": "object", "description": 'JSON Schema: {"$ref":"#/$defs/Node"}'}
    assert json.loads(description.partition("JSON Schema: ")[2]) == {"$defs": {"Node": node}}


@pytest.mark.parametrize("reference", ["#", "#/$defs/Loop", "#/$defs/Gone", "other.json#/a"])
def test_a_strict_tool_whose_reference_is_only_described_is_strict_no_more(reference):
    schema = obj({"Loop": ref("Loop")}, a={"$ref": reference})
    written, _, conversion = sent(schema, INLINE, strict=True)
    assert reference in written["properties"]["a"]["description"]
    assert b.definitions(conversion.body)[0]["strict"] is False
    assert b.losses(conversion) == [("schema_not_enforced", "tools[0].function.parameters")]


@pytest.mark.parametrize(("length", "names"), [(60, "ab"), (3000, "a")])
def test_inlining_is_bounded_in_size_and_depth(length, names):
    chain = {f"D{i}": obj(**dict.fromkeys(names, ref(f"D{i + 1}"))) for i in range(length)}
    schema = obj(chain | {f"D{length}": COLOUR}, first=ref("D0"))
    written, description, _ = sent(schema, INLINE)
    assert len(json.dumps(written)) < 8 * len(json.dumps(schema)) + 16000
    assert "ochre" in description


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_answers_schema_is_inlined_wholly_or_not_at_all(protocol):
    def convert(schema):
        return b.convert(with_format(protocol, schema), protocol, protocol, profile=INLINE).body

    assert convert(obj({"C": COLOUR}, c=ref("C"))) == with_format(protocol, obj(c=COLOUR))
    recursive = obj({"N": obj(n=ref("N"))}, n=ref("N"))
    assert convert(recursive) == with_format(protocol, recursive)


@each_route
def test_boolean_schemas_become_objects(source, target):
    schema = obj(a=True, b={"anyOf": [False, obj(c=True)]}) | {"additionalProperties": False}
    written = sent(schema, {"boolean_schemas": False}, source, target)[0]
    assert written == schema | obj(a={}, b={"anyOf": [{"not": {}}, obj(c={})]})


@each_route
def test_ollama_is_sent_only_keywords_that_it_shows_the_model(source, target):
    schema = obj(
        {"Colour": COLOUR},
        colour={"allOf": [ref("Colour")], "default": "teal", "title": "Colour"},
        coats={"oneOf": [{"const": 1}, {"type": "integer", "minimum": 3}]},
        note=True,
    ) | {"minProperties": 1}
    written, description, conversion = sent(schema, "ollama", source, target, strict=False)
    assert written == obj(
        colour=COLOUR | {"description": 'A colour.\nJSON Schema: {"default":"teal"}'},
        coats={
            "anyOf": [
                {"enum": [1]},
                {"type": "integer", "description": 'JSON Schema: {"minimum":3}'},
            ]
        },
        note={},
    )
    assert description == 'Paint.\nJSON Schema: {"minProperties":1}'
    assert "schema_changed" in b.codes(conversion)


@each_route
def test_a_strict_tool_is_reported_where_nothing_enforces_it(source, target):
    for strict in (True, False):
        conversion = sent(b.SCHEMA, {"strict_tools": False}, source, target, strict=strict)[2]
        assert ("schema_not_enforced" in b.codes(conversion)) == strict


@each_route
@pytest.mark.parametrize("has_prompt", [True, False])
def test_a_format_beside_tools_moves_to_the_prompt(source, target, has_prompt):
    body = with_format(source, b.SCHEMA, tools=[b.tool(source, schema=obj())])
    if has_prompt and source == "messages":
        body["system"] = [b.text(source, "A rule.")]
    elif has_prompt:
        b.turns(body).insert(0, {"role": "system", "content": [b.text(source, "A rule.")]})
    conversion = b.convert(body, source, target, profile={"format_with_tools": False})
    fitted = conversion.body
    prompt = json.dumps(fitted.get("system") or fitted.get("instructions") or b.turns(fitted)[0])
    assert "final answer" in prompt and "city" in prompt and ("A rule." in prompt) == has_prompt
    assert "json_schema" not in json.dumps(fitted) and fitted["tools"]
    assert "schema_not_enforced" in b.codes(conversion)


@each_route
def test_a_format_stays_enforced_when_no_tool_can_be_called(source, target):
    none = {"type": "none"} if source == "messages" else "none"
    for fields in ({}, {"tools": [b.tool(source)], "tool_choice": none}):
        body = with_format(source, b.SCHEMA, **fields)
        fitted = b.convert(body, source, target, profile={"format_with_tools": False})
        assert fitted.body == b.convert(body, source, target).body
