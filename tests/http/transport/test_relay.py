"""`relay` in a FastAPI route, on a real server."""

import threading
from contextlib import contextmanager

import aiohttp
import httpx
import pytest
from fastapi import BackgroundTasks, FastAPI, Request

import deltawire
from tests import support
from tests.support.harness import (
    PAIRS,
    ask,
    asking,
    hosted,
    model,
    result_of,
    says,
    up_to,
    wait_for,
)
from tests.support.loopback import Loopback, Pause, Reply, json_reply

KEY = "the-upstreams-own-key"
FIRST, REST = up_to(says("chat", "Hel", "lo"), "Hel")


async def unsent(client, url, body):
    return client.stream("POST", url, json=body, headers={"authorization": f"Bearer {KEY}"})


async def sent(client, url, body):
    request = client.build_request("POST", url, json=body, headers={"x-api-key": KEY})
    return await client.send(request, stream=True)


async def by_aiohttp(session, url, body):
    return session.post(url, json=body, headers={"authorization": f"Bearer {KEY}"})


@contextmanager
def route(server, client="messages", upstream="chat", send=unsent, **options):
    app, summaries = FastAPI(), []

    @app.post(f"/v1{support.PATHS[client]}")
    async def endpoint(request: Request, afterwards: BackgroundTasks):
        http = aiohttp.ClientSession() if send is by_aiohttp else httpx.AsyncClient(verify=False)
        afterwards.add_task(getattr(http, "aclose", None) or http.close)
        conversion = deltawire.convert_request(await request.body(), client, upstream)
        source = await send(http, server.url, conversion.body)
        response = deltawire.relay(source, conversion, on_summary=summaries.append, **options)
        response.headers["x-route"] = "mine"
        return response

    with hosted(app) as url:
        yield url, summaries


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_streamed_whole_and_cut_replies_reach_the_client(client, upstream):
    hello = says(upstream, "Hel", "lo")
    replies = model(upstream, hello), model(upstream, hello), Reply(up_to(hello, "Hel")[0])
    with Loopback(*replies) as server, route(server, client, upstream) as (url, summaries):
        for stream in (True, False):
            response = ask(url, client, stream=stream)
            result = result_of(response, client)
            assert (result.state, result.text) == ("completed", "Hello")
            assert response.headers["x-route"] == "mine"
        assert result_of(ask(url, client), client).state == "failed"
        assert server.all_closed()
    assert [summary.state for summary in summaries] == ["completed", "completed", "disconnected"]


@pytest.mark.parametrize("send", [unsent, sent, by_aiohttp])
def test_an_error_keeps_its_status_and_loses_the_upstreams_key(send):
    refusal = json_reply({"error": {"message": f"{KEY} is over its limit"}}, 429)
    with Loopback(refusal, Reply(FIRST + REST)) as server, route(server, send=send) as (url, _):
        response = ask(url, "messages")
        assert result_of(ask(url, "messages"), "messages").text == "Hello"
    error = {"type": "rate_limit_error", "message": "[key] is over its limit"}
    assert (response.status_code, response.json()["error"]) == (429, error)


def test_an_upstream_that_hangs_up_is_a_bad_gateway():
    with Loopback(Reply(status=None, end="reset")) as server, route(server) as (url, _):
        assert ask(url, "messages").status_code == 502


def test_a_silence_is_filled_with_heartbeats():
    with (
        Loopback(Reply([*FIRST, Pause(0.3), *REST])) as server,
        route(server, heartbeat=0.05) as (url, _),
    ):
        response = ask(url, "messages")
    assert response.text.count("event: ping") >= 2
    assert result_of(response, "messages").text == "Hello"


@pytest.mark.parametrize("deadline", ["idle_timeout", "total_timeout"])
def test_a_deadline_fails_the_stream(deadline):
    with (
        Loopback(Reply(FIRST, end="stall")) as server,
        route(server, **{deadline: 0.3}) as (url, summaries),
    ):
        assert result_of(ask(url, "messages"), "messages").state == "failed"
        assert server.all_closed()
    assert summaries[0].error_code == deadline


@pytest.mark.parametrize("send", [unsent, sent, by_aiohttp])
def test_a_client_that_leaves_closes_the_upstream(send):
    with (
        Loopback(Reply([*FIRST, Pause(30), threading.Event()])) as server,
        route(server, send=send) as (url, summaries),
    ):
        with asking(url, "messages") as response:
            next(response.iter_bytes())
        assert server.all_closed()
        assert wait_for(lambda: summaries)[0].error_code == "client_left"


def test_mistakes_are_named_at_once():
    conversion = deltawire.convert_request({"model": "m", "input": "hi"}, "responses", "chat")
    with pytest.raises(TypeError, match="async request or response, not bytes"):
        deltawire.relay(b"", conversion)
    with pytest.raises(TypeError, match="Conversion"):
        deltawire.relay(httpx.Response(200), "chat")
