"""`/metrics`: what it counts, who may read it, and its sums over workers."""

import pytest

from deltawire.gateway import _counters
from deltawire.gateway._counters import Counters
from tests import support
from tests.gateway.operating import (
    SEARCH,
    bearer,
    error,
    lines,
    replace_workers,
    routes,
    scrape,
    workers_of,
    written,
)
from tests.support.harness import Command, ask, asking, gateway, http, model, says, up_to
from tests.support.loopback import Loopback, Reply

HI = model("chat", says("chat", "hi"))
CEILING = "max_tokens is too large: 2000. This model supports at most 1024 completion tokens"


def test_it_counts_endings_times_tokens_losses_corrections_and_fallbacks(tmp_path, both_ways):
    opening, _ = up_to(says("chat", "one", "two"), "one")
    script = [error(400, CEILING), HI, Reply(opening, end="close"), error(500, code="pelican")]
    with Loopback(error(503)) as down, Loopback(*script, Reply(opening, end="stall")) as up:
        top = 'clients.web = { key_env = "WEB", monitoring = true }\nrest = 0'
        path = written(tmp_path, routes((down, 'name = "down"'), (up, 'name = "up"'), top=top))
        with Command(tmp_path, "--config", path, WEB="k") as command:
            url, key = command.url, bearer("k")
            for fields in ({}, {"model": "pelican"}, {}, {"tools": SEARCH}):
                ask(url, "messages", key, **fields)
            body = {"model": "m", "stream": True, "input": "hi"}
            with http().stream("POST", f"{url}/v1/responses", json=body, headers=key):
                pass
            http().get(f"{url}/pelican", headers=key)
            assert http().get(f"{url}/metrics").status_code == 401
            records = lines(command, 7)
            scrape(url, key)
            total = scrape(url, key)
    endings = {"completed": 1, "disconnected": 1, "failed": 1, "client_left": 1, "refused": 3}
    assert {ending: total("requests_total", ending=ending) for ending in endings} == endings
    assert total("requests_total") == len(command.records) == 7
    assert total("requests_total", client="web", path="/v1/messages", upstream="up") == 3
    assert [total("tokens_total", kind=kind, client="web") for kind in ("input", "output")] == [
        5,
        7,
    ]
    assert total("fallbacks_total") == total("fallbacks_total", upstream="down") == 4
    assert total("corrections_total", cause="output_ceiling") == 1
    assert total("losses_total", code="corrected") == 1
    times = [record["time_to_first_delta"] for record in records if "time_to_first_delta" in record]
    assert total("time_to_first_delta_seconds_bucket", le="+Inf") == len(times) == 3
    assert total("time_to_first_delta_seconds_sum") == pytest.approx(sum(times), abs=0.001)
    assert "pelican" not in total.text


def test_every_worker_gives_the_sum_even_after_they_are_killed(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    with Loopback(HI) as server:
        flags = "--upstream", server.url, "--protocol", "chat", "--workers", 2
        with Command(tmp_path, *flags, TMPDIR=str(temporary)) as command:
            workers_of(command, 2)
            for so_far in range(1, 41):
                ask(command.url, "chat")
                lines(command, so_far)
                assert scrape(command.url)("requests_total") == so_far
                if so_far == 20:
                    replace_workers(command, 2)
            assert scrape(command.url)("tokens_total", kind="output") == 40 * 7
            assert not list(temporary.iterdir())


def test_two_gateways_count_apart_and_keep_out_browsers(logged):
    with Loopback(HI) as server, gateway((server, "chat")) as one, gateway((server, "chat")) as two:
        with asking(one, "chat") as response:
            response.read()
        logged()
        assert [scrape(url)("requests_total") for url in (one, two)] == [1, 0]
        assert http().get(f"{one}/metrics", headers={"origin": "null"}).status_code == 403


@pytest.mark.parametrize("garbage", [-5, 2**32 - 1, 1e300, 10**400], ids=range(4))
def test_an_absurd_usage_spoils_no_counter_and_no_line(garbage, logged):
    last = support.chunk({"content": "hi"}, finish="stop", usage={"prompt_tokens": garbage})
    with Loopback(Reply(support.sse(last, b"[DONE]")), HI) as up, gateway((up, "chat")) as url:
        ask(url, "messages"), ask(url, "messages")
        logged(2)
        assert scrape(url)("tokens_total", kind="input") == 5


def test_counts_that_find_no_room_are_not_lost(monkeypatch):
    monkeypatch.setattr(_counters, "SLOT_BYTES", 8192)
    counters = Counters({"table": 1})
    for number in range(1000):
        counters["table", str(number)][0] += 1
    totals = counters.totals()
    assert sum(row[0] for row in totals.values()) == 1000
    assert totals["table", "0"] == [1]
    assert totals["table", "(other)"][0] > 800
