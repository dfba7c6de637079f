"""A secret is planted in each string and key of a reply in turn, and nobody can read it anywhere.

The replies below mark with `Open` the places that the manual lists as unseen by filters. Those
marks are written from the protocols, and owe nothing to the library's own tables.
"""

import json
import random
from copy import deepcopy

import pytest

import deltawire
from deltawire import FieldCompleted, FieldDelta, Redact
from tests.engine.filters.patterns import cut
from tests.engine.filters.secret_replies import (
    SECRET,
    STEM,
    WRITERS,
    Open,
    messages_reply,
    read_events,
    readable,
    typed,
)
from tests.support import PROTOCOLS, decode, frames, spelled_out, sse, translate

FILTERS = [Redact(r"\b[a-z]{6}@vault\.test\b", "[gone]")]
FORMS = {
    "plain": f"see {SECRET} now",
    "escaped": f'{{"note": "line\\n{STEM}\\u0040vault.test"}}',
    "split": f"see {SECRET}",
    "cut": f"see {SECRET[:-2]}",
}


def data():
    """What a model or a hosted tool writes, under keys that are labels in other places."""
    return {"name": "n", "id": "i", "type": "t", "user_id": "u", "deep": [{"signature": "s"}]}


def hosted(kind, **fields):
    return typed(kind, id=Open(f"{kind}_1"), extra="x", **fields)


def result(kind, content):
    return typed(kind, tool_use_id=Open("server_tool_use_1"), content=content)


CITATION = typed("web_search_result_location", url="u", title="t", cited_text="c")
PAGE = typed("web_search_result", url="u", title="t", encrypted_content=Open("e"))
DOCUMENT = typed("document", title="t", source=typed("text", data="d"))
BLOCKS = [
    typed("thinking", thinking="hm", signature=Open("sig")),
    typed("text", text="one", citations=[CITATION]),
    hosted("server_tool_use", name=Open("web_search"), input=data()),
    result("web_search_tool_result", [PAGE]),
    result("web_fetch_tool_result", typed("web_fetch_result", url="u", content=DOCUMENT)),
    hosted("mcp_tool_use", name=Open("look"), server_name=Open("crm"), input=data()),
    result("mcp_tool_result", [typed("text", text="t")]),
    result("code_execution_tool_result", typed("code_execution_result", stdout="o", stderr="e")),
    typed("compaction", content="c", encrypted_content=Open("e")),
    hosted("novel_block", name="n", body=data()),
]
LINK = typed("url_citation", url="u", title="t")
TOKEN = {"token": "one", "logprob": -1.0, "top_logprobs": [{"token": "t", "logprob": -2.0}]}
SECTION = typed("output_text", text="one", annotations=[LINK], logprobs=[TOKEN])
FILE = {"file_id": Open("f"), "filename": "f", "text": "t", "attributes": data()}
SERVER = {"name": Open("look"), "server_label": Open("crm")}
CONTAINER = typed("container_reference", container_id=Open("c"))
ITEMS = [
    hosted("reasoning", summary=[typed("summary_text", text="hm")], encrypted_content=Open("e")),
    hosted("message", role=Open("assistant"), content=[SECTION]),
    hosted("message", role=Open("assistant"), content=[typed("refusal", refusal="no")]),
    hosted("web_search_call", action=typed("search", query="q", queries=["q"])),
    hosted("file_search_call", queries=["q"], results=[FILE]),
    hosted("code_interpreter_call", code="c", outputs=[typed("logs", logs="l")]),
    hosted("image_generation_call", revised_prompt="p", result="r"),
    hosted("mcp_call", **SERVER, arguments="{}", output="o"),
    hosted("mcp_approval_request", **SERVER, arguments="{}"),
    hosted("shell_call", call_id=Open("c"), environment=CONTAINER, action={"commands": ["c"]}),
    hosted("program", call_id=Open("p"), code="c"),
    hosted("novel_call", name="n", body=data()),
]
ANNOTATION = typed("url_citation", url_citation={"url": "u", "title": "t"})
MESSAGE_FIELDS = [
    {"reasoning_content": "hm"},
    {"reasoning_details": [typed("reasoning.text", text="hm", signature=Open("s"), extra="x")]},
    {"content": "one", "annotations": [ANNOTATION]},
    {"refusal": "no"},
    {"audio": {"id": Open("a"), "transcript": "one"}},
    {"executed_tools": [data()]},
    {"label": "l"},
]
PARTS = {"chat": MESSAGE_FIELDS, "responses": ITEMS, "messages": BLOCKS}
# Each reply also has fields of its own. A limit cuts none of the strings under these keys.
UNCUT = {"citations", "annotations", "logprobs", "usage", "extra", "label"}


def own_fields():
    usage = {"input_tokens": 5, "output_tokens": 7, "note": "n"}
    return {"id": Open("r1"), "model": Open("m"), "usage": usage, "novel": data(), "name": "n"}


def positions(value, path=()):
    """The path of each string that is not `Open`. One that ends in None stands for a new key."""
    if isinstance(value, dict):
        yield (*path, None)
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from positions(value[key], (*path, key))
    elif type(value) is str:
        yield path


def planted(value, path, text):
    holder = value = deepcopy(value)
    for key in path[:-1]:
        holder = holder[key]
    if path[-1] is None:
        holder |= {text: "v", f"{text} ": ["v"]}
    else:
        holder[path[-1]] = text
    return value


def replies(protocol, form, rng):
    """For each position, a whole reply and a stream. The parts around the secret's are random."""
    text, is_cut, parts = FORMS[form], form == "cut", PARTS[protocol]
    split = list if form == "split" else lambda whole: cut(whole, rng)
    for part in [*parts, None]:
        for path in positions(part or own_fields()):
            if is_cut and (path[-1] is None or not UNCUT.isdisjoint(path)):
                continue
            before, after = rng.sample([other for other in parts if other is not part], 2)
            if part is None:
                chosen, fields = [before], planted(own_fields(), path, text)
            else:
                chosen, fields = [before, planted(part, path, text)], own_fields()
                # A Chat message does not say which of its texts came last, so a cut one is alone.
                chosen = chosen[protocol == "chat" :] if is_cut else [*chosen, after]
            whole, stream = WRITERS[protocol](chosen, fields, is_cut, split)
            yield path, json.dumps(whole).encode()
            yield path, stream


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("source", PROTOCOLS)
@pytest.mark.slow
def test_a_planted_secret_is_nowhere(source, form):
    rng, seen, count = random.Random(f"{source} {form}"), 0, 0
    for path, body in replies(source, form, rng):
        assert decode(source, body)[1].state == "completed", path
        assert STEM not in readable(source, rng.choice(PROTOCOLS), body, FILTERS), (path, body)
        seen += STEM in "".join(read_events(source, body, None))
        count += 1
    # Without filters the secret does arrive, except in the few places that a decoder leaves out.
    assert seen > 0.85 * count > 20


@pytest.mark.parametrize("form", ["plain", "escaped"])
@pytest.mark.parametrize("source", PROTOCOLS)
@pytest.mark.slow
def test_a_secret_in_an_error_is_nowhere(source, form):
    error = {"error": typed("server_error", message="m", failed_generation="f", more=data())}
    for path in positions(error):
        body = sse(typed("error") | planted(error, path, FORMS[form]))
        assert STEM not in readable(source, source, body, FILTERS), path


@pytest.mark.parametrize("form", ["plain", "escaped", "split"])
@pytest.mark.parametrize("source", PROTOCOLS)
def test_a_secret_in_a_call_is_in_no_field_event(source, form):
    rng = random.Random(f"{source} {form}")
    for path in positions(data()):
        arguments = planted(data(), path, FORMS[form])
        call = typed("tool_use", id="c", name="write", input=arguments)
        body = messages_reply([call], own_fields(), False, lambda text: cut(text, rng))[1]
        body = translate("messages", source, frames(body))[0]
        reader = deltawire.stream(frames(body), filters=FILTERS, fields=True)
        fields = [event for event in reader if isinstance(event, FieldDelta | FieldCompleted)]
        assert STEM not in spelled_out(fields) + "".join(
            getattr(event, "text", "") for event in fields
        )
        assert "[gone]" in repr(fields[-1].value) and fields[-1].path == ()
        assert reader.result.tool_calls[0].arguments == arguments
