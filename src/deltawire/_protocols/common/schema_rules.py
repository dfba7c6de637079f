"""The profile rules for the JSON Schemas of tools and of the answer.

Their rows are in `profile_rules.py`. A server that skips a part of a schema says nothing, so each
rule puts that part where the model still sees it, and reports once for each schema.
"""

from collections.abc import Iterator

from deltawire._base.enums import Json
from deltawire._core import dumps
from deltawire._model.requests import plain_schemas, schemas
from deltawire._model.requests.neutral import Path
from deltawire._protocols.common import basic_schemas, schema_repairs
from deltawire._protocols.common.places import Places, description_field, tool_name

CALLS_ALLOWED = "Call tools as needed. "
CONTINUED = " [This goes on in the instructions.]"


def _found(places: Places) -> Iterator[tuple[Json, str, Path, Json]]:
    """Each schema that the body has, after its holder, its dotted field and the client's path."""
    for holder, field, path in places.schemas():
        if isinstance(schema := places.get(field, holder), dict):
            yield holder, field, path, schema


def _beside(field: str, key: str) -> str:
    """The dotted field for another key of the object that holds a schema."""
    return ".".join([*field.split(".")[:-1], key])


def _replace(places: Places, tool: Json, field: str, plainer: plain_schemas.Plainer) -> None:
    """Give a tool its plainer schema, and put the rest in the tool's description."""
    places.put(field, plainer.schema, tool)
    if plainer.rest:
        field = _beside(field, "description")
        places.put(field, plain_schemas.with_keywords(places.get(field, tool), plainer.rest), tool)


def repair_schemas(places: Places) -> None:
    """Write each schema that is of an older draft, or of none, in the latest."""
    for holder, field, path, schema in _found(places):
        if (valid := schema_repairs.repaired(schema, path, places.report)) != schema:
            places.put(field, valid, holder)
            places.report.note(path, "schema_changed", "it is written in JSON Schema 2020-12")


def inline_references(places: Places) -> None:
    """Put each definition where a `$ref` names it."""
    for holder, field, path, schema in _found(places):
        plainer = plain_schemas.inlined(schema, path, places.report)
        # An answer's schema is enforced, not read, so a description cannot stand in for any of it.
        if plainer.schema is schema or (plainer.rest and holder is places.body):
            continue
        _replace(places, holder, field, plainer)
        if not plainer.rest:
            places.report.note(path, "schema_changed", "its references are inlined")
            continue
        why = "a reference that cannot be inlined is only described"
        if places.get(strict := _beside(field, "strict"), holder):
            places.report.mend(path, "schema_not_enforced", why)
            places.put(strict, False, holder)
        else:
            places.report.note(path, "schema_changed", why)


def spell_out_booleans(places: Places) -> None:
    """Write the schemas `true` and `false` as objects, which changes no meaning."""
    for holder, field, path, schema in _found(places):
        places.put(field, plain_schemas.without_booleans(schema, path, places.report), holder)


def drop_keywords(places: Places) -> None:
    """Remove the keywords that the server rejects from every JSON Schema."""
    keywords = places.profile.rejected_keywords
    for holder, field, path, schema in _found(places):
        places.put(field, schemas.without(schema, path, keywords, places.report), holder)


def describe_keywords(places: Places) -> None:
    """Move what the server would skip of each tool's schema into descriptions."""
    read = frozenset(places.profile.tool_keywords or ())
    for holder, field, path, schema in _found(places):
        if holder is places.body:
            continue
        plainer = plain_schemas.described(schema, path, read, places.report)
        if plainer.schema is not schema:
            _replace(places, holder, field, plainer)
            why = "keywords that the server skips are at most described"
            places.report.note(path, "schema_changed", why)


def flatten_roots(places: Places) -> None:
    """Make one object of a tool's schema whose root is a choice, as a conversion does."""
    for holder, field, path, schema in _found(places):
        if holder is not places.body and not schemas.ROOT_COMBINATORS.isdisjoint(schema):
            flat = schemas.flattened(schema, path, places.report)
            places.put(field, schemas.as_parameters(flat), holder)


def simplify_schemas(places: Places) -> None:
    """Write each tool's schema in basic shapes, with the rest in descriptions."""
    for holder, field, path, schema in _found(places):
        if holder is places.body:
            continue
        if (basic := schemas.rewrite(schema, path, basic_schemas.basic, places.report)) != schema:
            places.put(field, basic, holder)
            places.report.note(
                path, "schema_changed", "it has basic shapes, and the rest described"
            )


def shorten_descriptions(places: Places) -> None:
    """Move to the prompt what a tool's description has beyond the server's limit."""
    most, rests = places.profile.max_description_length or 0, []
    for tool in places.tools():
        text = places.get(field := description_field(tool), tool)
        if not isinstance(text, str) or len(text) <= most:
            continue
        cut = _break_before(text, most - len(CONTINUED))
        places.put(field, text[:cut] + CONTINUED, tool)
        rests.append(
            f"The description of the tool {tool_name(tool)} goes on:\n{text[cut:].lstrip()}"
        )
        places.report.note(places.path(tool), "reordered", "its description goes on in the prompt")
    if rests:
        places.instruct("\n\n".join(rests))


def _break_before(text: str, end: int) -> int:
    """Return where a line ends, or else a word, not far before a position."""
    return next((at for gap in "\n " if (at := text.rfind(gap, end // 2, end)) > 0), end)


def report_strict(places: Places) -> None:
    """Report each strict tool, since the server does not hold the model to its schema."""
    for holder, field, path, _ in _found(places):
        if holder is not places.body and places.get(_beside(field, "strict"), holder):
            places.report.mend(path, "schema_not_enforced", "the server ignores strict")


def free_tools(places: Places) -> None:
    """Move the answer's format to the prompt while the model may call a tool.

    The server would hold every token to the format, so that no call could be written.
    """
    choice = places.choice()
    if not (choice and choice.mode == "none") and any(map(tool_name, places.tools())):
        _move_format(places, CALLS_ALLOWED, "it is in the prompt, so that tools work")


def describe_format(places: Places) -> None:
    """Move the answer's format to the prompt, since the server does not read it."""
    _move_format(places, "", "the server ignores it, so it is in the prompt")


def describe_json_mode(places: Places) -> None:
    """Ask for JSON in the prompt, since the server does not read the format that asks for it."""
    if any(places.get(f"{field}.type") == "json_object" for field in places.output_fields):
        describe_format(places)


def format_instruction(schema: object, opening: str) -> str:
    """Return the words that ask for JSON, where no setting can."""
    wanted = f"JSON that matches this schema: {dumps(schema).decode()}" if schema else "JSON."
    return f"{opening}Your final answer must be nothing but {wanted}"


def _move_format(places: Places, opening: str, why: str) -> None:
    for field in places.output_fields:
        if places.get(f"{field}.type") not in ("json_schema", "json_object"):
            continue
        schema = places.get(f"{field}.schema") or places.get(places.output_schema_field)
        places.note(field, "schema_not_enforced", why)
        places.instruct(format_instruction(schema, opening))
        places.put(field, None)


# The profile rule that spells a JSON Schema out, for a server that reads only some forms.
#
# Each pair means the same, but some server takes only the second:
#
#     {"type": "object"}                   {"type": "object", "properties": {}}
#     {"type": "array"}                    {"type": "array", "items": {}}
#     {"enum": ["a", "b"]}                 {"enum": ["a", "b"], "type": "string"}
#     {"type": ["string", "null"]}         {"anyOf": [{"type": "string"}, {"type": "null"}]}

_LABELS = ("$schema", "$id", "$comment")
_MAY_BE_NULL = ("const", "default")
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number"}
# The keywords that say something of one type alone, and so move into that type's branch.
_OWN_KEYWORDS = {"array": ("items",), "object": ("properties", "required", "additionalProperties")}


def spell_out_schemas(places: Places) -> None:
    """Write each schema in its most explicit form, which changes no meaning."""
    for holder, field, path in places.schemas():
        given = places.get(field, holder)
        is_tool = holder is not places.body
        if not (isinstance(given, dict) or (is_tool and _lacks_schema(places, holder, field))):
            continue
        schema = schemas.as_parameters(given) if is_tool else given
        schema = schemas.rewrite(schema, path, _spelled_out, places.report)
        if schema != given:
            places.put(field, schema, holder)
            places.report.note(path, "schema_changed", "it is spelled out, with the same meaning")


def _lacks_schema(places: Places, tool: Json, field: str) -> bool:
    return tool.get("type") == "function" and places.get(field, tool) is None


def _spelled_out(node: Json, at: Path) -> Json:
    node = {
        key: value
        for key, value in node.items()
        if key not in _LABELS and (value is not None or key in _MAY_BE_NULL)
    }
    if node.get("required") == []:
        del node["required"]
    if isinstance(node.get("const"), str) and "enum" not in node:
        node["enum"] = [node.pop("const")]
    _state_type(node)
    if node.get("type") == "object":
        node.setdefault("properties", {})
    elif node.get("type") == "array":
        node.setdefault("items", {})
    return node


def _state_type(node: Json) -> None:
    """Give an enum the type of its values, and a list of types a branch for each."""
    kind, values = node.get("type"), node.get("enum")
    if kind is None and isinstance(values, list):
        names = {_TYPE_NAMES.get(type(value)) for value in values}
        if len(names) == 1 and None not in names:
            node["type"] = names.pop()
    elif isinstance(kind, list) and "anyOf" not in node:
        node["anyOf"] = [_branch(node, name) for name in node.pop("type")]


def _branch(node: Json, kind: object) -> Json:
    own = _OWN_KEYWORDS.get(str(kind), ())
    return {"type": kind} | {key: node.pop(key) for key in own if key in node}
