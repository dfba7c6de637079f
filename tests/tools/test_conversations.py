"""A tool loop's conversation in a store, and the example that serves one."""

import json
import runpy
from itertools import product

import httpx
import pytest
from fastapi.testclient import TestClient

from deltawire import Redact, Upstream
from deltawire.requests import Instruction, Media, Message, Request, Unsupported
from deltawire.stores import StoreError, open_store
from deltawire.testing import HttpError, ScriptedModel, Turn, encode_turn
from deltawire.tools import Conversation, ConversationChanged, LoopStopped, Toolbox, ToolLoop
from tests.support.examples import EXAMPLES, environment
from tests.support.gemini import ALL_PROTOCOLS
from tests.support.harness import question, says
from tests.support.loopback import Loopback, Reply, json_reply

PAIRS = list(product(ALL_PROTOCOLS, repeat=2))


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
    loop_on(protocol, model, **options).run(asking(text), scope="s", conversation=chat)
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
    for _ in range(2):
        run(loop, {"messages": [system, user]}, conversation=chat)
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
    transcript = other.run(asking("Really?"), scope="s", conversation=chat)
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


def test_a_run_that_stops_leaves_the_conversation_as_it_was(chat):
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
