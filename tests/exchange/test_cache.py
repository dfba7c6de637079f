"""The gateway's and `Transport`'s use of a `ConversionCache`."""

import json
import sys
from itertools import islice, product

import httpx
import pytest

import deltawire
from deltawire import Upstream
from deltawire._exchange.routing import Route
from deltawire._exchange.steps import Save
from deltawire._http.callbacks import MAX_INLINE_BYTES
from deltawire._model.envelopes import seal
from deltawire.gateway import Config
from deltawire.gateway._service import Service
from deltawire.requests import ConversionCache, Profile
from deltawire.stores._histories import Histories
from deltawire.stores._memory import MemoryStore
from tests.support import PATHS, PROTOCOLS, frames
from tests.support.agent_turns import agent_turns, parsed_sizes
from tests.support.caching import asked, routings
from tests.support.driver import reply, sent, upstreams
from tests.support.harness import says

SIZE, NEW = 300_000, 120_000  # of a conversation, and the most that a next turn may parse


@pytest.mark.parametrize(("client", "upstream"), list(product(PROTOCOLS, repeat=2)))
@pytest.mark.parametrize("weighted", [0, 3])
def test_a_next_turn_is_sent_alike_without_a_thread_or_its_old_part(client, upstream, weighted):
    listed = upstreams(*[upstream] * weighted, weight=1) or upstreams(upstream)
    cached, plain = routings(listed)
    for turn, body in enumerate(islice(agent_turns(client, SIZE, growth=9000), 4)):
        with parsed_sizes() as sizes:
            exchange = asked(cached, client, body)
            backlog = exchange.backlog
            request = reply(exchange, says(upstream, "hi"))
        assert (sum(sizes) < NEW) == (backlog <= MAX_INLINE_BYTES) == (turn > 1)
        assert deltawire.collect(sent(exchange)[1], client).text == "hi"
        other = asked(plain, client, body)
        assert request._replace(body=request.content) == other.next_request(0)
        assert exchange.record.request_losses == other.record.request_losses
        assert (request.content == body) is (client == upstream)


def test_a_fallback_gets_the_whole_conversation():
    cached, plain = routings(upstreams("messages", "chat"), max_rest=0)
    for body in islice(agent_turns("messages", SIZE), 4):
        requests = []
        for exchange in (asked(cached, "messages", body), asked(plain, "messages", body)):
            tried = reply(exchange, {"error": {}}, 503), exchange.next_request(0)
            requests.append([each._replace(body=each.content) for each in tried])
        assert requests[0] == requests[1]
        assert len(requests[0][1].content) > 0.9 * SIZE


def test_state_in_the_settled_part_still_chooses_its_issuer():
    listed = upstreams("messages", "messages")
    state = {"type": "thinking", "thinking": "", "signature": "AA=="}
    thought = state | {"signature": seal(listed[1].issuer, "messages", state)}
    cached, _ = routings(listed)
    for turn, body in enumerate(islice(agent_turns("messages", SIZE), 3)):
        parsed = json.loads(body)
        parsed["messages"][21]["content"].insert(0, thought)
        exchange = asked(cached, "messages", json.dumps(parsed).encode())
        assert (exchange.backlog < SIZE) == (turn > 1)
        assert exchange.next_request(0).url.startswith("http://host1.test")


def test_clients_share_nothing_but_the_bound_and_the_fullest_gives_way():
    routing, _ = routings(upstreams("chat"), cache=ConversionCache(5 * SIZE))
    bodies = [next(agent_turns("chat", SIZE, seed)) for seed in range(5)]
    for _ in range(2):
        asked(routing, "chat", bodies[0], "a").next_request(0)
    assert asked(routing, "chat", bodies[0], "b").backlog > SIZE
    for body in bodies[1:]:
        for _ in range(2):
            asked(routing, "chat", body, "b").next_request(0)
    assert routing.cache.size <= 5 * SIZE
    assert asked(routing, "chat", bodies[0], "a").backlog < NEW
    assert asked(routing, "chat", bodies[1], "b").backlog > SIZE


@pytest.mark.parametrize("cache_bytes", [Config.cache_bytes, 0])
def test_the_gateway_has_a_cache_unless_it_is_turned_off(cache_bytes):
    service = Service(Config([Route("*", upstreams("chat"))], cache_bytes=cache_bytes))
    for body in islice(agent_turns("messages", SIZE), 3):
        exchange, _ = service.admit("POST", "/v1/messages", {"host": "localhost"}, "127.0.0.1")
        exchange.receive_request(body, False, 0)
        backlog = exchange.backlog
        assert exchange.next_request(0)
    assert (backlog < NEW) == bool(cache_bytes)


class CountingStore(MemoryStore):
    written = 0

    def keep(self, namespace, values, ttl):
        self.written += sum(map(len, values.values()))
        super().keep(namespace, values, ttl)


def test_a_save_writes_only_what_is_new_unless_the_store_has_lost_the_rest():
    routing, _ = routings(upstreams("chat"), has_store=True)
    store = CountingStore(1 << 21)
    for turn, body in enumerate(islice(agent_turns("responses", SIZE, store=True), 6)):
        if turn == 4:
            store.put("other", "filler", bytes(7 << 18))
        store.written = 0
        response_id = saved(routing, store, body)
        assert (store.written < NEW) == (turn not in (0, 1, 4))
        *given, answer = Histories(store, "").load(response_id)
        assert given == json.loads(body)["input"]
        assert Histories(store, "").find([answer["id"]]) == [answer]


def saved(routing, store, body):
    """Store the reply to a request for a minute, and return its id."""
    exchange = asked(routing, "responses", body)
    reply(exchange, says("chat", "hi"))
    (save,) = [step for step in exchange.output if type(step) is Save]
    Histories(store, "").save(save.response_id, save.items(), save.item_ids, 60)
    return save.response_id


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("growth", [2000, 24_000, 150_000])
def test_a_history_is_stored_whole_whatever_its_turns_add(growth, indent):
    routing, store = routings(upstreams("chat"), has_store=True)[0], MemoryStore(1 << 24)
    for body in islice(agent_turns("responses", 100_000, growth=growth, store=True), 7):
        parsed = json.loads(body)
        # An item with a breakpoint does not settle, and so parts the settled ones.
        parsed["input"][31]["prompt_cache_breakpoint"] = {"mode": "explicit"}
        response_id = saved(routing, store, json.dumps(parsed, indent=indent).encode())
        *given, answer = Histories(store, "").load(response_id)
        is_whole = given == parsed["input"]
        assert is_whole and Histories(store, "").find([answer["id"]]) == [answer]


def test_a_reply_that_will_be_stored_keeps_only_what_the_cache_lacks_of_its_request():
    routing, store = routings(upstreams("chat"), has_store=True)[0], MemoryStore(1 << 24)
    for body in islice(agent_turns("responses", SIZE, growth=1000, store=True), 4):
        references = sys.getrefcount(body)
        exchange = asked(routing, "responses", body)
        exchange.next_request(0)
        exchange.receive_head(200, {"content-type": "text/event-stream"}, 0)
        *opening, last = frames(says("chat", "hi"))
        for frame in opening:
            exchange.receive(frame, 0)
        is_freed = sys.getrefcount(body) == references
    routing.cache.clear()
    exchange.receive(last, 0)
    (save,) = [step for step in exchange.output if type(step) is Save]
    Histories(store, "").save(save.response_id, save.items(), save.item_ids, 60)
    is_whole = Histories(store, "").load(save.response_id)[:-1] == json.loads(body)["input"]
    assert is_freed and is_whole


def test_a_next_turn_saves_three_entries_however_large_its_opening():
    routing, store = routings(upstreams("chat"), has_store=True)[0], CountingStore(1 << 24)
    for body in islice(agent_turns("responses", SIZE, store=True), 5):
        before, store.written = len(store._entries), 0
        saved(routing, store, body.replace(b'"Task ', b'"Task ' + b"long " * 40_000, 1))
    assert len(store._entries) - before == 3 and store.written < 40_000


@pytest.mark.parametrize("upstream", ["chat", "responses"])
def test_a_string_among_the_items_is_refused_since_a_store_would_take_it_for_a_name(upstream):
    listed = upstreams(upstream, profile=Profile(stored_responses=False))
    routing, _ = routings(listed, has_store=True)
    for turn, body in enumerate(islice(agent_turns("responses", SIZE, store=True), 4)):
        parsed = json.loads(body)
        parsed["input"] += ["other:resp"] * (turn == 3)
        exchange = asked(routing, "responses", json.dumps(parsed).encode())
        exchange.next_request(0)
        assert exchange.record.status == (400 if turn == 3 else None)


def test_a_full_store_does_not_forget_the_response_that_it_has_just_saved():
    routing, store = routings(upstreams("chat"), has_store=True)[0], MemoryStore(1 << 21)
    for turn, body in enumerate(islice(agent_turns("responses", SIZE, store=True), 14)):
        response_id = saved(routing, store, body)
        store.put("other", str(turn), bytes(1 << 18))
        assert Histories(store, "").load(response_id), turn


def test_a_stored_response_lasts_although_a_short_history_shares_an_item(monkeypatch):
    clock = [0]
    monkeypatch.setattr("deltawire.stores._memory.monotonic", lambda: clock[0])
    routing, store = routings(upstreams("chat"), has_store=True)[0], MemoryStore(1 << 24)
    turns = agent_turns("responses", SIZE, store=True)
    for body in islice(turns, 3):
        saved(routing, store, body)
    Histories(store, "").save("short", json.loads(body)["input"][:30], [], 60)
    clock[0] = 2
    response_id = saved(routing, store, next(turns))
    clock[0] = 61
    assert Histories(store, "").load(response_id)


@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize("upstream", [None, "chat", "messages"])
def test_a_transport_parses_only_what_is_new_for_the_same_key(client, upstream):
    received = []

    def answer(request):
        received.append(request.content)
        headers = {"content-type": "text/event-stream"}
        return httpx.Response(200, headers=headers, content=says(upstream or client, "hi"))

    def ask(transport, body, key):
        with parsed_sizes() as sizes, httpx.Client(transport=transport) as http:
            url, headers = f"http://sdk.test/v1{PATHS[client]}", {"authorization": key}
            response = http.post(url, content=body, headers=headers)
        assert deltawire.collect(response.content, client).text == "hi"
        return sum(sizes) < NEW

    listed = [Upstream("http://host.test", upstream)] if upstream else []
    cached = deltawire.Transport(*listed, transport=httpx.MockTransport(answer))
    plain = deltawire.Transport(*listed, transport=httpx.MockTransport(answer), cache_bytes=0)
    for turn, body in enumerate(islice(agent_turns(client, SIZE, growth=9000), 3)):
        assert ask(cached, body, "a") == (turn > 1)
        assert not ask(plain, body, "a")
        assert received.pop() == received.pop()
    assert not ask(cached, body, "b")


def test_lessons_see_the_media_in_the_settled_part():
    url = f"data:image/gif;base64,R0lGOD{'A' * 10**5}"
    image = {"type": "image_url", "image_url": {"url": url}}
    cached, plain = routings(upstreams("chat"))
    for body in islice(agent_turns("chat", SIZE), 3):
        parsed, seen = json.loads(body), []
        parsed["messages"].insert(20, {"role": "user", "content": [image]})
        for routing in (cached, plain):
            exchange = asked(routing, "chat", json.dumps(parsed).encode())
            exchange.next_request(0)
            seen.append((exchange._plan.traits()._media, exchange._plan.traits().conversation))
        assert seen[0] == seen[1] and seen[0][0]


def test_keys_that_come_and_go_leave_nothing_behind(monkeypatch):
    monkeypatch.setattr("deltawire._http.cache.MAX_EMPTY_SHELVES", 4)
    routing, _ = routings(upstreams("chat"))
    body = next(agent_turns("chat", SIZE))
    for _ in range(2):
        asked(routing, "chat", body, "steady").next_request(0)
    waiting = asked(routing, "chat", body, "slow")
    for token in range(30):
        asked(routing, "chat", body, str(token))
    assert len(routing.cache._shelves) < 10
    assert asked(routing, "chat", body, "steady").backlog < NEW
    waiting.next_request(0)  # Its shelf has been forgotten meanwhile, and is still bounded.
    routing.cache.clear()
    assert routing.cache.size == 0


@pytest.mark.parametrize("streams", [False, True])
def test_a_large_image_is_stored_whole(streams):
    routing, _ = routings(upstreams("chat"), has_store=True)
    image = {"type": "input_image", "image_url": f"data:image/gif;base64,R0lGOD{'A' * 10**5}"}
    for body in islice(agent_turns("responses", SIZE, store=True, stream=streams), 3):
        parsed = json.loads(body)
        parsed["input"].append({"role": "user", "content": [image]})
        exchange = asked(routing, "responses", json.dumps(parsed).encode())
        choice = {"message": {"role": "assistant", "content": "hi"}, "finish_reason": "stop"}
        reply(exchange, says("chat", "hi") if streams else {"choices": [choice]})
        (save,) = [step for step in exchange.output if type(step) is Save]
        histories = Histories(MemoryStore(1 << 22), "")
        histories.save(save.response_id, save.items(), save.item_ids, 60)
        is_whole = histories.load(save.response_id)[:-1] == parsed["input"]
        assert is_whole


@pytest.mark.parametrize("before", [b'"stream":true', b'"properties":'])
def test_a_guard_passes_a_request_that_is_too_deep_to_write(before):
    def answer(request):
        assert request.content == deep
        headers = {"content-type": "text/event-stream"}
        return httpx.Response(200, headers=headers, content=says("chat", "hi"))

    with httpx.Client(transport=deltawire.Transport(transport=httpx.MockTransport(answer))) as http:
        for body in islice(agent_turns("chat", 100_000), 3):
            deep = body.replace(before, b'"x":%b%b,%b' % (b"[" * 1010, b"]" * 1010, before), 1)
            response = http.post("http://sdk.test/v1/chat/completions", content=deep)
            assert deltawire.collect(response.content, "chat").text == "hi"
