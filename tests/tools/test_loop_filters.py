"""Filters and fields in the tool loop, and the JSON form of all that it yields."""

import json
from datetime import date

import anyio
import httpx
import pytest

import deltawire
from deltawire import CheckCalls, Filter, Redact, Upstream
from deltawire.requests import Instruction, Message, Request
from deltawire.testing import Cut, HttpError, ScriptedModel, Turn, encode_turn
from deltawire.tools import LoopStopped, Media, Outcome, Toolbox, ToolLoop, next_request
from tests import support
from tests.support import gemini, spelled_out
from tests.support.gemini import ALL_PROTOCOLS
from tests.support.harness import calls, says

ADDRESS = "zoe@example.com"
MASK = Redact(r"[\w.]+@[\w.]*\w", "[email]")
ASK = Request("m", [Instruction("Keep the secret."), Message("user", "Invite her.")])
INVITE = ("invite", {"to": ADDRESS, "note": "Come along"})
KEY = "key-0123456789abcdef"

every_protocol = pytest.mark.parametrize("protocol", ALL_PROTOCOLS)


class Run:
    """One run of a loop against a transport, with its events and the addresses that it invited."""

    def __init__(self, protocol, transport, backend="sync", tool=None, **options):
        self.invited, self.events, self.stopped = [], [], None
        self.box = Toolbox()
        self.box.add(tool or self.invite, name="invite", read_only=True)
        client = (httpx.Client if backend == "sync" else httpx.AsyncClient)(transport=transport)
        upstream = Upstream("http://model.test", protocol, api_key=KEY)
        options = {"filters": [MASK], "fields": True, "max_retry_wait": 0, **options}
        self.loop = ToolLoop(self.box, upstream, client=client, **options)
        try:
            self.read() if backend == "sync" else anyio.run(self.aread, backend=backend)
        except LoopStopped as stopped:
            self.stopped = stopped
            self.events.append(stopped)
        self.frames = [event.as_dict() for event in self.events]
        self.json = json.dumps(self.frames, allow_nan=False)
        self.transcript = self.stopped.transcript if self.stopped else self.events[-1]

    def invite(self, to: str, note: str = ""):
        self.invited.append(to)
        return {"sent": to, "on": date(2027, 3, 1)}

    def read(self):
        with self.loop.stream(ASK, scope="s") as events:
            for event in events:
                self.events.append(event)

    async def aread(self):
        async with self.loop.astream(ASK, scope="s") as events:
            async for event in events:
                self.events.append(event)

    def of(self, kind):
        return [frame for frame in self.frames if frame["type"] == kind]

    def joined(self, kind):
        return "".join(frame["text"] for frame in self.of(kind))


def replying(*streams):
    """A transport that gives these bodies in turn, in small chunks. `sent` has the requests."""
    waiting, sent = list(streams), []

    def answer(request):
        sent.append(request.content.decode())
        body = waiting.pop(0)
        chunks = (body[at : at + 7] for at in range(0, len(body), 7))
        return httpx.Response(200, content=chunks, headers={"content-type": "text/event-stream"})

    transport = httpx.MockTransport(answer)
    transport.sent = sent
    return transport


@every_protocol
@pytest.mark.parametrize("judges", [[], [CheckCalls(lambda call: call.arguments["to"] == ADDRESS)]])
def test_the_tool_gets_the_call_and_the_caller_a_masked_copy(protocol, backend, judges):
    first = Turn(["Asking zoe@exa", "mple.com now."], reasoning=f"It is {ADDRESS}.", calls=[INVITE])
    model = ScriptedModel(first, f"I wrote to {ADDRESS}")
    run = Run(protocol, model, backend, filters=[MASK, *judges])
    assert run.invited == [ADDRESS]
    assert "zoe" not in run.json + spelled_out(run.events)
    assert run.joined("TextDelta") == "Asking [email] now.I wrote to [email]"
    assert run.joined("FieldDelta") == "[email]Come along"
    masked = {"to": "[email]", "note": "Come along"}
    assert json.loads(run.joined("ArgumentsDelta")) == masked
    assert run.of("ToolCallCompleted")[0]["call"]["arguments"] == masked
    [outcome] = run.transcript.outcomes
    assert (outcome.call.arguments, outcome.value["sent"]) == (masked, "[email]")
    assert run.of("Transcript")[0]["text"] == "I wrote to [email]"
    # The model sees its call and the value as they were, and its text as the caller saw it.
    sent = json.dumps(model.requests[1].body)
    assert (sent.count(ADDRESS), "Asking [email] now." in sent) == (2, True)


@every_protocol
def test_run_returns_a_masked_transcript(protocol, backend, run):
    client = httpx.Client if backend == "sync" else httpx.AsyncClient
    transport = ScriptedModel(f"Ask {ADDRESS}")
    loop = ToolLoop(
        Toolbox(), protocol, "http://model.test", client=client(transport=transport), filters=[MASK]
    )
    transcript = run(loop, ASK)
    assert transcript.text == "Ask [email]"
    assert ADDRESS not in json.dumps([transcript.as_dict(), transcript.request])


def test_a_whole_body_is_filtered_too():
    bodies = calls("messages", *INVITE), says("messages", f"Ask {ADDRESS}.")
    whole = [deltawire.translate_response(b, "messages", "messages").content for b in bodies]
    run = Run("messages", replying(*whole))
    assert (run.invited, run.transcript.text) == ([ADDRESS], "Ask [email].")
    assert "zoe" not in run.json


@every_protocol
@pytest.mark.parametrize("fields", [False, True])
@pytest.mark.parametrize("filters", [[], [MASK], [CheckCalls(bool)]])
def test_fields_come_only_if_asked_for(protocol, fields, filters):
    model = ScriptedModel(Turn(calls=[("invite", {"to": "Ada"})]), "Done.")
    run = Run(protocol, model, filters=filters, fields=fields)
    assert [frame["value"] for frame in run.of("FieldCompleted")][:1] == ["Ada"][:fields]
    assert run.transcript.outcomes[0].value["on"] == date(2027, 3, 1)


@every_protocol
def test_a_refused_call_stops_the_loop_and_no_call_of_its_turn_runs(protocol, backend):
    model = ScriptedModel(Turn(calls=[("invite", {"to": "Bob"}), INVITE]))
    run = Run(protocol, model, backend, filters=[CheckCalls(lambda c: "note" not in c.arguments)])
    assert (run.invited, run.stopped.reason, len(model.requests)) == ([], "incomplete", 1)
    assert "call_refused" in [loss.code for loss in run.stopped.result.losses]
    assert not any(word in run.json for word in ("Bob", "zoe", "ToolCall"))


@every_protocol
@pytest.mark.parametrize("fault", [Cut(), HttpError(500, f'Cannot parse "{ADDRESS}"')])
def test_a_retry_shows_nothing_that_was_waiting(protocol, fault):
    steps = Turn("Ask zoe@exa", fault=fault), Turn(calls=[INVITE], fault=fault)
    model = ScriptedModel(*steps, HttpError(503, f"No {ADDRESS} here"), "Done.")
    run = Run(protocol, model, max_retries=3)
    assert (run.invited, len(run.of("Retrying")), run.transcript.text) == ([], 3, "Done.")
    assert "zoe" not in run.json


def test_half_an_address_in_a_cut_call_is_not_shown():
    cut = support.sse(support.fragment('{"to": "zoe@exa', id="call_1", name="invite"))
    run = Run("chat", replying(cut), max_retries=0)
    assert run.of("ToolCallDropped")[0]["call"]["raw_arguments"] == '{"to": "'
    assert "zoe" not in run.json


class Broken(Filter, deltawire.Rewriter):
    """Raises for each text that holds a word."""

    def __init__(self, word):
        self.word = word

    def rewriter(self, kind):
        return self

    def feed(self, text):
        if self.word in text:
            raise RuntimeError(text)
        return text


@every_protocol
@pytest.mark.parametrize(
    "filters",
    [
        [Broken("Asking")],
        [Broken("@")],
        [Broken("@"), CheckCalls(bool)],
        [CheckCalls(lambda c: 1 / 0)],
    ],
)
def test_a_filter_that_raises_stops_the_loop(protocol, filters, caplog):
    run = Run(protocol, ScriptedModel(Turn("Asking", calls=[INVITE])), filters=filters)
    assert (run.invited, run.stopped.error.code) == ([], "filter_failed")
    assert [frame["state"] for frame in run.of("StreamEnded")] == ["failed"]
    assert ADDRESS not in run.json + caplog.text


def test_an_outcome_that_a_filter_cannot_read_is_withheld_from_the_caller_alone():
    model = ScriptedModel(Turn(calls=[INVITE]), "Done.")
    run = Run("chat", model, filters=[Broken("2027")])
    assert (run.of("Outcome")[0]["error"], "2027-03" in run.json) == ("result_withheld", False)
    assert "2027-03" in model.requests[1].body["messages"][-1]["content"]


def test_the_message_of_a_failure_is_masked():
    model = ScriptedModel(Turn(calls=[("invite", {"to": [ADDRESS]})]), "Sorry.")
    run = Run("chat", model)
    assert "[email]" in run.of("Outcome")[0]["message"]
    assert "zoe" not in run.json


def test_media_pass_and_the_text_beside_them_is_masked():
    def tool(to: str, note: str):
        return [to, Media("image", data=b"\x89PNG" * 9000, media_type="image/png")]

    run = Run("messages", ScriptedModel(Turn(calls=[INVITE]), "Done."), tool=tool)
    text, image = run.of("Outcome")[0]["value"]
    assert (text, len(image["data"])) == ("[email]", 48000)


def test_the_link_and_the_file_name_of_media_are_masked():
    def tool(to: str, note: str):
        file = Media("file", data=b"%PDF", media_type="application/pdf", filename=f"{to} cv.pdf")
        return [Media("image", url=f"https://example.com/?of={to}"), file]

    model = ScriptedModel(Turn(calls=[INVITE]), "Done.")
    run = Run("responses", model, tool=tool)
    image, file = run.of("Outcome")[0]["value"]
    assert (image["url"], file["filename"]) == ("https://example.com/?of=[email]", "[email] cv.pdf")
    assert f"?of={ADDRESS}" in json.dumps(model.requests[1].body)


@pytest.mark.parametrize("judges", [[], [CheckCalls(lambda call: True)]])
@pytest.mark.parametrize("kind", ["shell_call", "computer_call", "apply_patch_call"])
def test_an_item_for_the_caller_to_run_is_unmasked_only_in_the_errors_result(kind, judges):
    item = {"type": kind, "call_id": "c1", "status": "completed", "action": {"text": ADDRESS}}
    body = {"object": "response", "id": "r", "status": "completed", "output": [item]}
    run = Run("responses", replying(json.dumps(body).encode()), filters=[MASK, *judges])
    assert "zoe" not in run.json
    assert run.of("PartEnded")[0]["part"]["native"]["action"] == {"text": "[email]"}
    assert run.stopped.result.parts[0].native == item
    assert item in next_request(run.transcript.request, run.stopped.result)["input"]
    with pytest.raises(ValueError, match="for display"):
        next_request(run.transcript.request, run.transcript.result)


def test_an_unknown_field_of_a_call_is_masked_for_the_caller_alone():
    reply = json.loads(encode_turn(Turn(calls=[("invite", {"to": "me"})]), "chat", stream=False))
    reply["choices"][0]["message"]["tool_calls"][0]["thought"] = f"Not {ADDRESS}"
    transport = replying(json.dumps(reply).encode(), says("chat", "Done."))
    assert "zoe" not in Run("chat", transport).json
    assert ADDRESS in transport.sent[1]


@pytest.mark.parametrize("count", [3, 300])
def test_a_value_that_quotes_what_was_masked_is_masked_however_much_that_was(count):
    pins = [str(1000 + 7 * number) for number in range(count)]
    turn = Turn("".join(f"PIN {pin}, " for pin in pins), calls=[INVITE])
    filters = [Redact(r"(?<=PIN )\d+", "[pin]")]
    value = [*(f"a{pin}b" for pin in pins), "9999"]

    def tool(to: str, note: str):
        return value

    run = Run("chat", ScriptedModel(turn, "Done."), tool=tool, filters=filters)
    assert run.of("Outcome")[0]["value"] == ["a[pin]b"] * count + ["9999"]


def test_the_repr_of_a_stop_holds_none_of_the_upstreams_words():
    stopped = Run("chat", ScriptedModel(HttpError(403, "You said: my diary"))).stopped
    assert ("diary" in str(stopped), "diary" in repr(stopped)) == (True, False)


def test_a_long_word_costs_a_call_only_its_display():
    word = "z" * 20_000
    pieces = [support.fragment('{"note": "Hi", "to": "', id="c", name="invite")]
    pieces += map(support.fragment, (word, '@b.c"}'))
    first = support.sse(*pieces, support.chunk(finish="tool_calls"), b"[DONE]")
    run = Run("chat", replying(first, says("chat", "Done.")))
    assert (run.invited, run.transcript.text) == ([word + "@b.c"], "Done.")
    assert run.of("FieldsDropped")
    assert "zzzz" not in run.json


def test_the_logprobs_of_a_call_are_not_shown():
    tokens = [{"token": t, "logprob": -1.0} for t in ('{"to":"', "zoe", "@example.com", '"}')]
    frame = support.fragment(f'{{"to":"{ADDRESS}"}}', id="call_1", name="invite")
    frame["choices"][0]["logprobs"] = {"content": tokens}
    first = support.sse(frame, support.chunk(finish="tool_calls"), b"[DONE]")
    run = Run("chat", replying(first, says("chat", "Done.")))
    assert (run.invited, "zoe" in run.json) == ([ADDRESS], False)


def test_a_masked_call_cannot_be_run_or_replayed():
    run = Run("chat", ScriptedModel(Turn(calls=[INVITE])), max_turns=1)
    result = run.stopped.result
    with pytest.raises(ValueError, match="for display"):
        run.box.run(result, scope="s")
    with pytest.raises(ValueError, match="for display"):
        next_request(run.transcript.request, result, [Outcome(result.tool_calls[0], 1)])
    assert run.invited == []


def thinking_then_calling(protocol, thought):
    """A stream with signed reasoning and a call."""
    arguments = json.dumps(INVITE[1])
    if protocol == "gemini":
        signed = {"text": thought, "thought": True, "thoughtSignature": "U0lHTkVE"}
        parts = signed, gemini.call(*INVITE, signature="Q0FMTA==")
        return gemini.stream(gemini.chunk(*parts, finish="STOP"))
    if protocol == "messages":
        call = support.tool_block(1, "toolu_1", "invite", arguments)
        return support.messages(
            *support.thinking_block(0, thought, "U0lHTkVE"), *call, stop="tool_use"
        )
    if protocol == "responses":
        summary = [{"type": "summary_text", "text": thought}]
        item = {
            "type": "reasoning",
            "id": "rs",
            "summary": summary,
            "encrypted_content": "U0lHTkVE",
        }
        call = {"type": "function_call", "call_id": "c", "name": "invite", "arguments": arguments}
        return support.responses(*support.item(0, item), *support.item(1, call))
    details = [{"type": "reasoning.text", "text": thought, "signature": "U0lHTkVE", "index": 0}]
    frames = (
        support.chunk({"reasoning_details": details}),
        support.fragment(arguments, id="c", name="invite"),
    )
    return support.sse(*frames, support.chunk(finish="tool_calls"), b"[DONE]")


def second_request(protocol, thought, **options):
    done = deltawire.testing.encode_turn(Turn("Done."), protocol)
    transport = replying(thinking_then_calling(protocol, thought), done)
    run = Run(protocol, transport, **options)
    assert run.invited == [ADDRESS]
    return transport.sent[1], run


@every_protocol
def test_signed_reasoning_goes_back_only_if_no_filter_changed_it(protocol):
    kept, _ = second_request(protocol, "Let me see.")
    assert "U0lHTkVE" in kept
    assert "Let me see." in kept
    sent, run = second_request(protocol, f"Let me ask {ADDRESS} first.")
    assert not any(text in sent for text in ("U0lHTkVE", "ask zoe", "deltawire"))
    # Gemini alone takes a thought without its signature.
    assert ("Let me ask [email]" in sent) == (protocol == "gemini")
    assert not any(text in run.json for text in ("U0lHTkVE", "zoe"))
    assert ("Q0FMTA==" in sent) == (protocol == "gemini")


@every_protocol
def test_a_key_that_an_error_quotes_is_in_no_frame(protocol):
    failure = HttpError(500, f"Bad key {KEY}", code=KEY)
    run = Run(
        protocol, ScriptedModel(Turn("Hi", fault=failure), failure), filters=[], max_retries=1
    )
    assert "Bad key [key]" in run.json
    assert KEY not in run.json


@every_protocol
def test_each_frame_names_its_class_and_none_holds_the_request(protocol):
    model = ScriptedModel(Cut(), Turn(calls=[INVITE]), "Done.")
    run = Run(protocol, model, filters=[])
    assert [frame["type"] for frame in run.frames] == [type(e).__name__ for e in run.events]
    assert json.loads(run.json) == run.frames
    [outcome] = run.of("Outcome")
    assert (outcome["name"], outcome["ok"]) == ("invite", True)
    assert outcome["value"] == {"sent": ADDRESS, "on": "2027-03-01"}
    assert run.of("Transcript")[0]["outcomes"] == [outcome]
    assert run.of("Retrying")[0]["result"]["state"] == "disconnected"
    assert not any(text in run.json for text in ("Invite her", "the secret", "properties"))


def test_an_exception_stays_out_of_an_outcomes_frame():
    def tool(to: str, note: str):
        raise RuntimeError("the password is hunter2")

    run = Run("chat", ScriptedModel(Turn(calls=[INVITE]), "Sorry."), tool=tool, filters=[])
    assert (run.of("Outcome")[0]["error"], "hunter2" in run.json) == ("exception", False)


@pytest.mark.parametrize("protocol", support.PROTOCOLS)
def test_filters_that_change_nothing_leave_each_quirk_its_course(protocol):
    def course(body, filters):
        done = deltawire.testing.encode_turn(Turn("Done."), protocol)
        run = Run(protocol, replying(body, done), filters=filters, max_retries=0)
        outcomes = [(o.name, o.call.arguments, o.error) for o in run.transcript.outcomes]
        return run.stopped and run.stopped.reason, outcomes, run.stopped or run.transcript.text

    paths = sorted((support.ROOT / "tests" / "quirks" / protocol).glob("*.sse"))
    assert paths
    for path in paths:
        plain = course(path.read_bytes(), [])
        filtered = course(path.read_bytes(), [Redact("never-said", ""), CheckCalls(bool)])
        assert filtered[:2] == plain[:2], path.name
        assert plain[0] or filtered[2] == plain[2], path.name
