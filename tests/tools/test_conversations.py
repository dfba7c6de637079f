"""A tool loop's conversation in a store, and the example that serves one."""

import json
import runpy
from contextlib import suppress
from itertools import count, product

import httpx
import pytest
from fastapi.testclient import TestClient

from deltawire import Redact, Upstream
from deltawire.requests import Instruction, Media, Message, Request, Unsupported
from deltawire.stores import StoreError, open_store
from deltawire.testing import Cut, HttpError, ScriptedModel, Turn, encode_turn
from deltawire.tools import (
    Conversation,
    ConversationChanged,
    LoopStopped,
    Outcome,
    Toolbox,
    ToolLoop,
)
from tests.support.examples import EXAMPLES, environment
from tests.support.gemini import ALL_PROTOCOLS
from tests.support.harness import question, says
from tests.support.loopback import Loopback, Reply, json_reply

PAIRS = list(product(ALL_PROTOCOLS, repeat=2))
BOOKING = Turn(calls=[("book", {"guests": 2})])
SCOPES = map(str, count())


@pytest.fixture
def chat(tmp_path):
    with open_store(tmp_path / "chats.db") as store:
        yield Conversation(store, "user-7/chat-1")


def weather(city: str):
    return "sunny"


def loop_on(protocol, transport, backend="sync", name=None, **options):
    box = Toolbox()
    box.add(weather, read_only=True)
    client = (httpx.Client if backend == "sync" else httpx.AsyncClient)(transport=transport)
    upstream = Upstream("http://model.test", protocol, model="m", name=name)
    return ToolLoop(box, upstream, client=client, **options)


def asking(text, rule="Be brief."):
    return Request(items=[Instruction(rule), Message("user", text)])


def say(chat, protocol, text, *steps, **options):
    """Run one message, and return the last body that was sent, as text."""
    model = ScriptedModel(*steps)
    loop_on(protocol, model, **options).run(asking(text), scope=next(SCOPES), conversation=chat)
    return json.dumps(model.requests[-1].body)


def in_order(text, *words):
    places = [text.find(word) for word in words]
    return -1 not in places and places == sorted(places)


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_conversation_continues_on_any_protocol(chat, first, second):
    say(chat, first, "Oslo?", Turn("Looking.", calls=[("weather", {"city": "Bergen"})]), "Fine. ")
    model = ScriptedModel("Yes.")
    transcript = loop_on(second, model).run(
        asking("Sure?", "Be kind."), scope="s", conversation=chat
    )
    sent = json.dumps(model.requests[0].body)
    assert in_order(sent, "Oslo?", "Looking.", "Bergen", "sunny", '"Fine. "', "Sure?")
    assert "cache_control" not in sent
    assert (sent.count("Be kind."), "Be brief." in sent, '"?"' in sent) == (1, False, False)
    assert [loss for loss in transcript.losses if loss.code != "default_added"] == []
    back = say(chat, first, "Thanks", "Bye.")
    assert in_order(back, "Oslo?", "Bergen", "sunny", "Fine.", "Sure?", "Yes.", "Thanks")


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_an_empty_answer_costs_the_history_nothing(chat, first, second):
    say(chat, first, "Oslo?", Turn(calls=[("weather", {"city": "Bergen"})]), "")
    sent = say(chat, second, "Well?", "Fine.")
    assert in_order(sent, "Oslo?", "Bergen", "sunny", "Well?")
    assert '"?"' not in sent


def test_a_body_keeps_its_instructions_first(chat, backend, run):
    model = ScriptedModel("One.", "Two.")
    loop = loop_on("chat", model, backend)
    system, user = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}
    for scope in "ab":
        run(loop, {"messages": [system, user]}, scope, conversation=chat)
    said = [message["content"] for message in model.requests[1].body["messages"]]
    assert said == ["Be brief.", "hi", "One.", "hi"]


@pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])
def test_signed_reasoning_goes_only_to_its_issuer(chat, protocol):
    signed = says(protocol, "Fine.", signature="SIGNED")
    transport = httpx.MockTransport(lambda request: httpx.Response(200, content=signed))
    loop_on(protocol, transport).run(asking("Oslo?"), scope="s", conversation=chat)
    assert "SIGNED" in say(chat, protocol, "Sure?", "Yes.")
    model = ScriptedModel("Yes.")
    other = loop_on(protocol, model, name="other")
    transcript = other.run(asking("Really?"), scope="t", conversation=chat)
    assert "SIGNED" not in json.dumps(model.requests[0].body)
    assert "reasoning_dropped" in [loss.code for loss in transcript.losses]


def test_the_store_keeps_masked_text(chat):
    say(chat, "chat", "Who?", "Ask ada@example.com.", filters=[Redact(r"\w+@\w+\.com", "[email]")])
    assert "Ask [email]." in say(chat, "gemini", "Who?", "Her.")


def test_what_cannot_cross_is_refused_before_anything_is_sent(chat):
    request = Request(items=[Message("user", ["See", Media("file", file_id="file-1")])])
    loop_on("responses", ScriptedModel("Seen.")).run(request, scope="s", conversation=chat)
    with pytest.raises(Unsupported, match="file_id"):
        say(chat, "messages", "And?")


def test_a_run_that_stops_before_any_effect_leaves_the_conversation_as_it_was(chat):
    say(chat, "chat", "First", "One.")
    with pytest.raises(LoopStopped):
        say(chat, "messages", "Second", Turn(calls=[("weather", {"city": "X"})]), HttpError(403))
    sent = say(chat, "chat", "Third", "Three.")
    assert ("First" in sent, "Second" in sent) == (True, False)


@pytest.mark.parametrize("is_new", [True, False])
def test_of_two_runs_at_once_neither_undoes_the_other(chat, is_new):
    def overtaken(request):
        say(chat, "chat", "Quick", "Done.")
        return "Late."

    if not is_new:
        say(chat, "chat", "First", "One.")
    with pytest.raises(ConversationChanged) as caught:
        say(chat, "chat", "Slow", overtaken)
    assert caught.value.as_dict()["type"] == "ConversationChanged"
    sent = say(chat, "chat", "Next", "Fine.")
    assert ("Quick" in sent, "Slow" in sent) == (True, False)


class Desk:
    """Loops that share a conversation and a tool with a side effect."""

    def __init__(self, chat):
        self.chat, self.booked, self.box = chat, [], Toolbox(chat.store)
        self.box.add(self.book)

    def book(self, guests: int):
        self.booked.append(guests)
        return "Table 12"

    def loop(self, protocol, *steps, backend="sync"):
        self.model = ScriptedModel(*steps)
        client = (httpx.Client if backend == "sync" else httpx.AsyncClient)(transport=self.model)
        upstream = Upstream("http://model.test", protocol, model="m")
        return ToolLoop(self.box, upstream, client=client, max_retries=0)

    def say(self, protocol, scope, text, *steps):
        """Run one message, and return the first body that was sent, as text."""
        self.loop(protocol, *steps).run(asking(text), scope=scope, conversation=self.chat)
        return json.dumps(self.model.requests[0].body)


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_new_message_knows_of_the_effect_of_a_run_that_was_cut(chat, first, second):
    desk = Desk(chat)
    with pytest.raises(LoopStopped):
        desk.say(first, "1", "For two", BOOKING, Turn("Half an", fault=Cut()))
    sent = desk.say(second, "2", "Did it work?", "Yes.")
    assert in_order(sent, "For two", "Table 12", "Did it work?")
    assert ("Half an" in sent, '"?"' in sent) == (False, False)


@pytest.mark.parametrize(("first", "second"), PAIRS)
@pytest.mark.parametrize("ending", [Cut(), "Old answer"])
def test_a_repeated_run_goes_on_from_its_results(chat, first, second, ending):
    desk = Desk(chat)
    desk.say(first, "0", "Hello", "Welcome")
    with suppress(LoopStopped):
        desk.say(first, "1", "For two", BOOKING, ending)
    sent = desk.say(second, "1", "For two", BOOKING, "New answer")
    assert in_order(sent, "Welcome", "For two", "Table 12")
    later = desk.say(first, "2", "Thanks", "Bye.")
    assert in_order(later, "Welcome", "For two", "Table 12", "New answer", "Thanks")
    for body in (sent, later):
        assert (body.count("For two"), "Old answer" in body) == (1, False)
    assert desk.booked == [2]


def test_a_repeated_run_is_not_forced_to_call_again(chat, backend, run):
    desk, request = Desk(chat), question("chat", tool_choice="required")
    with pytest.raises(LoopStopped):
        run(desk.loop("chat", BOOKING, Cut(), backend=backend), request, conversation=chat)
    for _ in range(2):
        assert run(desk.loop("chat", "Done.", backend=backend), request, conversation=chat).text
        assert desk.model.requests[0].body["tool_choice"] == "auto"


def test_a_repeated_run_keeps_the_start_that_it_gave_its_answer(chat):
    request = question("messages")
    request["messages"] = [*request["messages"], {"role": "assistant", "content": "Well,"}]
    desk = Desk(chat)
    for answer in (" yes.", " no."):
        desk.loop("messages", answer).run(request, scope="1", conversation=chat)
        assert desk.model.requests[0].body["messages"] == request["messages"]


@pytest.mark.parametrize("is_repeated", [True, False])
def test_a_run_that_is_left_amid_its_effects_is_not_forgotten(chat, is_repeated):
    desk, turn = Desk(chat), Turn(calls=[("book", {"guests": 2}), ("book", {"guests": 3})])
    with desk.loop("chat", turn).stream(asking("Both"), scope="1", conversation=chat) as events:
        next(event for event in events if isinstance(event, Outcome))
    if is_repeated:
        assert "in_doubt" not in desk.say("gemini", "1", "Both", turn, "Done.")
    assert ("in_doubt" in desk.say("messages", "2", "Well?", "So.")) != is_repeated
    assert desk.booked == ([2, 3] if is_repeated else [2])


def test_a_later_message_may_ask_for_the_same_effect(chat):
    desk = Desk(chat)
    for scope in "12":
        desk.say("chat", scope, "For two", BOOKING, "Done.")
    assert desk.booked == [2, 2]


@pytest.mark.parametrize(("scope", "text"), [("1", "First"), ("1", "Other"), ("2", "Other")])
def test_an_earlier_messages_scope_is_refused_before_anything_is_sent(chat, scope, text):
    desk = Desk(chat)
    desk.say("chat", "1", "First", "One.")
    desk.say("chat", "2", "Second", "Two.")
    with pytest.raises(ConversationChanged, match="a scope of its own"):
        desk.say("chat", scope, text)


def test_a_run_that_was_overtaken_has_no_effect(chat):
    def overtaken(request):
        desk.say("chat", "2", "For two", BOOKING, "Done.")
        return BOOKING

    desk = Desk(chat)
    with pytest.raises(ConversationChanged):
        desk.say("chat", "1", "For two", overtaken)
    assert desk.booked == [2]


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_history_that_outgrew_the_window_can_be_shortened(chat, first, second):
    desk = Desk(chat)
    assert not chat.shorten(keep=1)
    for text in ("First", "Second", "Third"):
        desk.say(first, text, text, BOOKING, "Done.")
    with pytest.raises(LoopStopped) as caught:
        desk.say(second, "4", "Fourth", *[HttpError(400, "prompt is too long")] * 3)
    assert caught.value.error.kind == "context_overflow"
    assert [chat.shorten(keep) for keep in (4, 3, 2)] == [False, False, True]
    for scope, text in (("Third", "Third"), ("4", "Fourth")):
        sent = desk.say(second, scope, text, "Fine.")
        assert ("First" in sent, sent.count("Table 12")) == (False, 2)
        assert in_order(sent, "Second", "Table 12", text)


def test_conversations_are_apart_and_can_be_deleted(chat):
    say(chat, "chat", "First", "One.")
    assert "First" not in say(Conversation(chat.store, "user-8/chat-1"), "chat", "Hi", "Hello.")
    assert (chat.delete(), chat.delete()) == (True, False)
    assert "First" not in say(chat, "chat", "Hi", "Hello.")


@pytest.mark.parametrize("stored", [b"{", b"[]", b'{"version": 2}'])
def test_an_unreadable_history_is_an_error(chat, stored):
    chat.store.put("conversations", chat.key, stored)
    with pytest.raises(StoreError, match="damaged"):
        say(chat, "chat", "Hi")


def test_mistakes_are_named(chat):
    loop, chained = (loop_on("responses", ScriptedModel(), chain=c) for c in (False, True))
    with pytest.raises(ValueError, match="cannot go with chain=True"):
        chained.run(asking("Hi"), scope="s", conversation=chat)
    with pytest.raises(ValueError, match="cannot go with previous_response_id"):
        loop.run(question("responses", previous_response_id="r"), scope="s", conversation=chat)
    with pytest.raises(TypeError, match="conversation must be a Conversation"):
        loop.run(asking("Hi"), scope="s", conversation="chat-1")
    with pytest.raises(TypeError, match="store must be a Store"):
        Conversation("chats.db", "chat-1")


def test_the_chat_back_end(tmp_path, monkeypatch):
    booking = "book_table", {"day": "2027-03-01", "guests": 2, "email": "ada@example.com"}
    turns = [("chat", Turn(calls=[booking])), ("chat", Turn("I wrote to ada@example.com."))]
    replies = [Reply(encode_turn(turn, p)) for p, turn in [*turns, ("messages", Turn("Monday."))]]

    def post(number, model, text):
        response = browser.post("/chats/1", json={"id": number, "model": model, "text": text})
        assert "ada@" not in response.text
        frames = response.text.removesuffix("\n\n").split("\n\n")
        return [json.loads(frame.removeprefix("data: ")) for frame in frames]

    with Loopback(*replies, json_reply({"error": "No."}, 403)) as server:
        monkeypatch.chdir(tmp_path)
        for name, value in environment(server).items():
            monkeypatch.setenv(name, value)
        example = runpy.run_path(str(EXAMPLES / "chat_backend.py"))
        with example["store"], TestClient(example["app"]) as browser:
            first = post("1", "gpt", "A table for two")
            second = post("2", "claude", "Which day?")
            third = post("3", "gpt", "Thanks")
    values = {(frame["type"], str(frame.get("value"))) for frame in first}
    assert ("FieldCompleted", "[email]") in values
    assert ("Outcome", "Booked for 2 on Monday. The confirmation went to [email].") in values
    assert (first[-1]["text"], second[-1]["text"]) == ("I wrote to [email].", "Monday.")
    history = json.dumps(server.requests[2].json["messages"])
    assert in_order(history, "A table for two", "tool_use", "tool_result", "Which day?")
    assert (third[-1]["type"], third[-1]["reason"]) == ("LoopStopped", "upstream")
