"""`ConversionCache` is only a cache, and spares the settled part of a real agent's conversation.

DELTAWIRE_CACHE_SEEDS=50 runs the seeded tests that many times over.
"""

import itertools
import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter

import pytest

from deltawire import convert_request
from deltawire._base.losses import UNSUPPORTED_CODES
from deltawire._core import array_start, contains, entry_starts, long_runs, may_round
from deltawire._model.requests.fitter import LAST_RULES
from deltawire._model.requests.profile import KEYS
from deltawire._model.requests.settling import FAR_KEYS, LOCAL_KEYS
from deltawire._protocols import PROTOCOLS as RECORDS
from deltawire._protocols.common.settling import FAR_RULES
from deltawire._servers.profiles import SERVERS
from deltawire.requests import ConversionCache, MalformedRequest, Profile, Unsupported
from tests.support import PROTOCOLS
from tests.support.agent_turns import agent_turns, parsed_sizes
from tests.support.caching import tiny  # noqa: F401 (it is a fixture)
from tests.support.harness import says
from tests.support.histories import PNG, Conversation

SEEDS = int(os.environ.get("DELTAWIRE_CACHE_SEEDS", "1"))
WAYS = list(itertools.product(RECORDS, repeat=2))
SETTLING = [name for name, record in RECORDS.items() if record.requests().settling]
# Each key is tried with the first of these that it takes, or else with each of its own choices.
VALUES = [
    *(False, True, 9, ["temperature"], ["low"], ["title", "cache_control", "messages.name"]),
    *({"low": 2048}, {"seed": "random_seed"}, "text", 128),
]


def outcome(body, source, target, **options):
    """All that a caller can see of a conversion."""
    if RECORDS[source].endpoint.ask_in_url:
        options["model"] = "m"
    try:
        made = convert_request(body, source, target, **options)
    except (MalformedRequest, Unsupported) as error:
        return type(error), str(error)
    tools = [(name, made.calls().client_tool(name)) for name in made._names.tools]
    upstream_ids = made._names.upstream_ids.union(*made._names.settled_ids)
    ids = dict(made.client_ids), upstream_ids, made.calls().client_id("")
    return made.content, made.losses, ids, tools, made.model, made.stream, made.body


def follow(source, target, seed, turns, is_odd=True, **options):
    oddness = random.Random(seed).choice([0, 0.03, 0.1, 0.25]) if is_odd else 0
    conversation, cache = Conversation(source, target, seed, oddness), ConversionCache()
    options["allow"] = UNSUPPORTED_CODES
    for turn in range(turns):
        body = conversation.next()
        cached = outcome(body, source, target, cache=cache, **options)
        assert cached == outcome(body, source, target, **options), f"seed {seed}, turn {turn}"
    return cache


def values_of(name):
    key = KEYS[name]
    if key.rule.expected.startswith("one of "):
        return key.rule.expected.removeprefix("one of ").split(", ")
    for value in (*VALUES, key.rule.expected.removeprefix("a list of ").split(", ")):
        with suppress(ValueError):
            if value != key.default and Profile(**{name: value}):
                return [value]
    assert name == "protocols", f"add a value for the key {name} to VALUES"
    return [{}]


@pytest.mark.parametrize(("source", "target"), WAYS)
@pytest.mark.usefixtures("tiny")
def test_results_are_equal_as_a_history_changes(source, target):
    origins = itertools.cycle([None, None, "another"])
    caches = [
        follow(source, target, f"{source} {target} {n}", 10, n > 0, origin=next(origins))
        for n in range(6 * SEEDS)
    ]
    kept = [each for c in caches for shelf in c._shelves.values() for each in shelf.kept]
    assert any(each.gaps for each in kept) == (source in SETTLING and target in SETTLING)


@pytest.mark.parametrize("profile", SERVERS)
@pytest.mark.usefixtures("tiny")
def test_results_are_equal_under_each_built_in_profile(profile):
    for n, source, target in itertools.product(range(SEEDS), SETTLING, SETTLING):
        follow(source, target, f"{profile} {source} {target} {n}", 4 + 6 * bool(n), profile=profile)


@pytest.mark.parametrize("name", KEYS)
@pytest.mark.usefixtures("tiny")
def test_results_are_equal_under_each_key(name):
    rng = random.Random(name)
    for n, target in itertools.product(range(SEEDS), SETTLING):
        for source in (target, rng.choice([other for other in SETTLING if other != target])):
            profile = {name: rng.choice(values_of(name))}
            follow(source, target, f"{name} {source} {n}", 4 + 6 * bool(n), profile=profile)


def test_each_key_and_rule_is_declared_local_or_far():
    assert set(KEYS) == LOCAL_KEYS | FAR_KEYS
    for name in SETTLING:
        rules = RECORDS[name].requests()
        used = {rule.apply.__name__ for rule in (*rules.places.rules, *LAST_RULES)}
        assert used - set(rules.settling.local_rules) - FAR_RULES == set()


@pytest.mark.parametrize("undeclared", ["images", "replace_media"])
def test_an_undeclared_key_or_rule_turns_reuse_off(monkeypatch, undeclared):
    rules, body = RECORDS["chat"].requests(), next(agent_turns("chat", 100_000))
    others = attrgetter(*KEYS.keys() - (LOCAL_KEYS - {undeclared}))
    monkeypatch.setattr("deltawire._model.requests.settling._other_values", others)
    fewer = rules.settling._replace(local_rules=rules.settling.local_rules - {undeclared})
    record = replace(RECORDS["chat"], requests=lambda: rules._replace(settling=fewer))
    monkeypatch.setitem(RECORDS, "chat", record)
    for profile, is_kept in (({"images": False}, False), ({"text_parts": False}, True)):
        convert_request(body, "chat", "chat", profile=profile, cache=(cache := ConversionCache()))
        assert bool(cache.size) is is_kept


@pytest.mark.parametrize(("source", "target"), list(itertools.product(PROTOCOLS, repeat=2)))
@pytest.mark.parametrize("profile", [None, "vllm", "llama.cpp", "ollama", "mistral"])
def test_an_agents_next_turn_parses_only_what_is_new(source, target, profile):
    turns, cache = agent_turns(source, 200_000, growth=9000), ConversionCache()
    for body in itertools.islice(turns, 2):
        convert_request(body, source, target, profile=profile, cache=cache)
    for body in itertools.islice(turns, 3):
        with parsed_sizes() as sizes:
            made = convert_request(body, source, target, profile=profile, cache=cache)
            content = made.content
        assert 0 < sum(sizes) < 90_000
    assert sum(sizes) < 45_000  # By now the 32 KB of tools are known too.
    plain = convert_request(body, source, target, profile=profile)
    assert (content, made.losses) == (plain.content, plain.losses)


def test_a_reply_echoes_the_tools_of_its_own_request():
    def echoed(conversion, **options):
        stream = conversion.translator(**options).feed(says("chat", "hi"))
        created = json.loads(stream.split(b"data: ")[1].partition(b"\n")[0])["response"]
        return json.dumps([created["instructions"], created["tools"]])

    cache = ConversionCache()
    for turn, body in enumerate(itertools.islice(agent_turns("responses", 100_000), 9)):
        if turn > 4:
            body = body.replace(b'"description":"', b'"description":"New. ', 1)
        made = convert_request(body, "responses", "chat", cache=cache)
        assert echoed(made) == echoed(convert_request(body, "responses", "chat"))
        assert ("New. " in echoed(made)) == (turn > 4)
        assert echoed(made, request={"instructions": "Be."}) == '["Be.", []]'
    assert made._names.repeated_tools.echo


@pytest.mark.parametrize("target", PROTOCOLS)
def test_a_large_image_is_copied_and_never_parsed(target):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}{'B' * 10**6}"}}
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": [image]}]}).encode()
    with parsed_sizes() as sizes:
        content = convert_request(body, "chat", target, cache=ConversionCache()).content
    assert sum(sizes) < 1000
    assert content == convert_request(body, "chat", target).content


def warmed(**options):
    turns, cache = agent_turns("chat", 100_000), ConversionCache(**options)
    for body in itertools.islice(turns, 2):
        convert_request(body, "chat", "messages", cache=cache)
    return next(turns), cache


@pytest.mark.parametrize(
    "spoil",
    [
        lambda body: body[:-30],
        lambda body: body.replace(b'"stream":true', b'"messages":[{"role":"user","content":"a"}]'),
        lambda body: body.replace(b'"stream":true', b'"messag\\u0065s":"a"'),
        lambda body: body.replace(b'"stream":true', b'"top_p":0.12345678901234567890123'),
        lambda body: body.replace(b'"stream":true', b'"user":"\\ud83d"'),
        lambda body: body.replace(b'"stream":true', b'"n":2'),
        lambda body: b'"role":7'.join(body.rsplit(b'"role":"tool"', 1)),
    ],
)
def test_an_odd_request_fares_as_it_would_with_no_cache(spoil):
    body, cache = warmed()
    for sent in (spoil(body), spoil(body), body):
        assert outcome(sent, "chat", "messages", cache=cache) == outcome(sent, "chat", "messages")


def test_editing_a_body_changes_its_content_and_not_the_cache():
    body, cache = warmed()
    for _ in range(2):
        made = convert_request(body, "chat", "messages", cache=cache)
        assert made.content == convert_request(body, "chat", "messages").content
        made.body["messages"][5]["content"] = "edited"
        assert b'"edited"' in made.content


def test_it_keeps_to_its_bytes_and_can_be_off():
    cache = ConversionCache(max_bytes=500_000)
    for seed in range(4):
        convert_request(next(agent_turns("chat", 100_000, seed)), "chat", "chat", cache=cache)
        assert 100_000 < cache.size <= 500_000
    cache.clear()
    assert cache.size == warmed(max_bytes=0)[1].size == warmed(max_bytes=50_000)[1].size == 0


def test_prompts_expire_with_no_further_request():
    _, cache = warmed(ttl=0.2)
    deadline = time.monotonic() + 20
    while cache.size and time.monotonic() < deadline:
        time.sleep(0.02)
    assert cache.size == 0


def test_conversations_that_never_return_stop_being_kept(monkeypatch):
    monkeypatch.setattr("deltawire._http.cache.MAX_CREDITS", 4)
    cache, sizes = ConversionCache(), []
    for seed in (*range(8), 7):
        convert_request(next(agent_turns("chat", 100_000, seed)), "chat", "chat", cache=cache)
        sizes.append(cache.size)
    assert sizes[0] < sizes[3] == sizes[7] < sizes[8]


@pytest.mark.usefixtures("tiny")
def test_threads_can_share_one():
    cache = ConversionCache(max_bytes=60_000)

    def run(seed):
        conversation = Conversation("messages", "chat", seed % 2, 0)
        for body in (conversation.next() for _ in range(10)):
            cached = outcome(body, "messages", "chat", cache=cache)
            assert cached == outcome(body, "messages", "chat")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run, range(4)))
    cache.clear()
    assert cache.size == 0


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match="ttl must be a positive number"):
        ConversionCache(ttl=0)
    with pytest.raises(TypeError, match="a ConversionCache"):
        convert_request(b"{}", "chat", "chat", cache=True)


def test_the_scanners_agree_with_a_parser_and_survive_any_cut():
    entries = [{"a": ['"]', "\\"]}, '\\\\"', [[], {}], -1.5e-3, None]
    text = json.dumps({"x": {"k": [1]}, "k": entries, "y": "k"}, indent=1).encode()
    decode = json.JSONDecoder().raw_decode
    assert [decode(text.decode(), at)[0] for at in entry_starts(text, b"k")] == entries
    assert decode(text.decode(), array_start(text, b"k"))[0] == entries
    for cut in (text[:end] for end in range(len(text))):
        assert all(at < len(cut) for at in entry_starts(cut, b"k"))
        assert all(start < end <= len(cut) for start, end in long_runs(cut, 2))
        assert not may_round(cut)
    assert may_round(b"[1e-400]") and not may_round(b'["1e-400", 0.7]')
    assert may_round(b"[0.2026975452899932.08826613426208]")


def test_the_search_finds_just_what_python_does():
    rng = random.Random(0)
    for _ in range(300):
        text = bytes(rng.choices(b"abc", k=rng.randrange(900)))
        at, length = rng.randrange(900), rng.choice([0, 1, 2, 7, 12, 300])
        for word in (text[at : at + length], bytes(rng.choices(b"abc", k=length))):
            assert contains(text, word) == (word in text)
