"""One transport under several clients, threads, event loops and processes."""

import asyncio
import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anyio
import httpx
import httpx2
import pytest

from deltawire import ConfigError, Transport, Upstream
from deltawire._http.connections import environment_proxy
from tests.support.harness import question, says, up_to
from tests.support.loopback import PATIENCE, Loopback, Reply, json_reply

HELLO = says("chat", "Hel", "lo")
FIRST, REST = up_to(HELLO, "Hel")
PATH = "/v1/chat/completions"
backends = pytest.mark.parametrize("backend", ["asyncio", "trio"])
watched_or_not = pytest.mark.parametrize("path", [PATH, "/v1/files"])
forks = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def echo(request):
    return Reply(says("chat", request.json["model"]))


def asking(server, name="m", path=PATH):
    return {"method": "POST", "url": server.url + path, "json": question("chat") | {"model": name}}


async def ask(transport, server, name="m"):
    """The client is left open, as one that lives in a global is."""
    return (await httpx2.AsyncClient(transport=transport).request(**asking(server, name))).text


@contextmanager
def child(work):
    """Run `work` in a forked child, which must return true and stays alive during the block."""
    verdict, write = os.pipe()
    if not (pid := os.fork()):
        try:
            signal.alarm(int(PATIENCE) * 2)
            os.write(write, b"1" if work() else b"0")
            signal.pause()
        finally:
            os._exit(1)
    os.close(write)
    try:
        assert os.read(verdict, 1) == b"1"
        yield
    finally:
        os.close(verdict)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


@watched_or_not
@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.parametrize("is_own", [False, True])
def test_closing_a_client_waits_for_the_streams_of_others(library, path, is_own):
    closed = threading.Event()
    transport = Transport(transport=library.HTTPTransport() if is_own else None)
    with Loopback(Reply([*FIRST, closed, *REST]), Reply(HELLO)) as server:
        with library.Client(transport=transport).stream(**asking(server, path=path)) as long:
            with library.Client(transport=transport) as other:
                other.request(**asking(server))
            closed.set()
            assert long.read() == HELLO
        assert server.all_closed()
        with library.Client(transport=transport) as later:
            assert later.request(**asking(server)).content == HELLO


@backends
@watched_or_not
def test_so_does_closing_an_async_client(backend, path):
    closed, transport = threading.Event(), Transport()

    async def main():
        client = httpx2.AsyncClient(transport=transport)
        async with client.stream(**asking(server, path=path)) as long:
            async with httpx2.AsyncClient(transport=transport) as other:
                await other.request(**asking(server))
            closed.set()
            assert await long.aread() == HELLO
        assert server.all_closed()

    with Loopback(Reply([*FIRST, closed, *REST]), Reply(HELLO)) as server:
        anyio.run(main, backend=backend)


def test_a_response_that_was_dropped_or_never_came_keeps_nothing_open():
    with Loopback(Reply(FIRST, end="stall"), Reply(status=None), json_reply({})) as server:
        with httpx2.Client(transport=Transport()) as client:
            client.send(client.build_request("GET", server.url), stream=True)
            with pytest.raises(httpx2.TransportError):
                client.get(server.url)
            client.get(server.url)
            gc.collect()
        assert server.all_closed()


@backends
@pytest.mark.parametrize("inner", [None, httpx2.AsyncHTTPTransport()], ids=["made", "own"])
def test_a_loop_that_ends_closes_its_connections(backend, inner):
    transport = Transport(transport=inner)
    with Loopback(echo) as server:
        for name in ("first", "second"):
            assert name in anyio.run(ask, transport, server, name, backend=backend)
            assert server.all_closed()


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_the_connections_of_a_loop_that_was_closed_by_hand_are_let_go():
    transport, loop = Transport(), asyncio.new_event_loop()
    with Loopback(echo) as server:
        loop.run_until_complete(ask(transport, server))
        loop.close()
        asyncio.run(ask(transport, server))
        gc.collect()
        assert server.all_closed()


@pytest.mark.parametrize("inner", [None, httpx2.AsyncHTTPTransport], ids=["made", "function"])
def test_threads_and_their_loops_each_get_their_own_answers(inner):
    async def several(name):
        names = [f"{name}-{count}" for count in range(5)]
        return all([each in await ask(transport, server, each) for each in names])

    def work(number):
        return anyio.run(several, f"loop{number}", backend=("asyncio", "trio")[number % 2])

    with Loopback(echo) as server, ThreadPoolExecutor(4) as threads:
        transport = Transport(Upstream(server.url, "chat"), transport=inner)
        assert all(threads.map(work, range(4)))
        assert server.connections == 4
        assert server.all_closed()


def test_threads_may_open_and_close_clients_at_will():
    def work(number):
        with httpx2.Client(transport=transport) as client:
            return f"<{number}>" in client.request(**asking(server, f"<{number}>")).text

    transport = Transport()
    with Loopback(echo) as server, ThreadPoolExecutor(6) as threads:
        assert all(threads.map(work, range(120)))
        assert server.all_closed()


@forks
def test_a_child_has_its_own_connections_and_leaves_its_parents_alone():
    def in_child():
        with httpx2.Client(transport=transport) as own:
            answer = own.request(**asking(server, "child")).text
        parent.close()
        return "child" in answer

    transport = Transport()
    parent = httpx2.Client(transport=transport)
    with Loopback(echo) as server:
        parent.request(**asking(server))
        with child(in_child):
            assert "parent" in parent.request(**asking(server, "parent")).text
            assert server.connections == 2
            parent.close()
            assert server.all_closed()


@forks
def test_a_child_can_neither_read_nor_end_a_stream_of_its_parent():
    def in_child():
        with pytest.raises(httpx2.ReadError):
            response.read()
        return True

    forked = threading.Event()
    with (
        Loopback(Reply([forked, HELLO])) as server,
        httpx2.Client(transport=Transport()).stream(**asking(server)) as response,
        child(in_child),
    ):
        forked.set()
        assert response.read() == HELLO


@forks
def test_a_child_of_a_running_loop_starts_afresh():
    def in_child():
        with ThreadPoolExecutor(1) as thread:
            return "child" in thread.submit(asyncio.run, ask(transport, server, "child")).result()

    async def main():
        await ask(transport, server)
        with child(in_child):
            assert "parent" in await ask(transport, server, "parent")

    transport = Transport()
    with Loopback(echo) as server:
        asyncio.run(main())
        assert server.connections == 2


@forks
def test_one_transport_of_the_users_is_not_shared_between_processes_or_loops():
    def in_child():
        with pytest.raises(ConfigError, match="pass a function"):
            client.request(**asking(server))
        return True

    async def main():
        await ask(shared, server)
        with pytest.raises(ConfigError, match="pass a function"):
            await asyncio.to_thread(asyncio.run, ask(shared, server))

    client = httpx2.Client(transport=Transport(transport=httpx2.HTTPTransport()))
    shared = Transport(transport=httpx2.AsyncHTTPTransport())
    with Loopback(echo) as server:
        client.request(**asking(server))
        with child(in_child):
            asyncio.run(main())
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("", "https://a.test", False),
        ("b.test, *", "https://a.test", True),
        ("A.test", "https://a.test", True),
        ("a.test", "https://x.a.test", True),
        ("a.test", "https://xa.test", False),
        (".a.test", "https://a.test", False),
        (".a.test", "https://x.a.test", True),
        ("*.a.test", "https://x.a.test", True),
        ("a.test:8443", "https://a.test:8443", True),
        ("a.test:8443", "https://a.test", False),
        ("http://a.test", "https://a.test", False),
        ("http://a.test", "http://a.test", True),
        ("localhost,127.0.0.1", "http://127.0.0.1:8081", True),
        ("10.0.0.0/8", "http://10.1.2.3", True),
        ("10.0.0.0/8", "http://11.1.2.3", False),
        ("::1", "http://[::1]:8081", True),
        ("[::1]:8081", "http://[::1]:8081", True),
        ("[,a:b,,", "https://a.test", False),
    ],
)
def test_the_environment_chooses_the_proxy(monkeypatch, no_proxy, url, is_direct):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTPS_PROXY", "https.invalid:3128")
    monkeypatch.setenv("ALL_PROXY", "http://http.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    url = httpx2.URL(url)
    expected = None if is_direct else f"http://{url.scheme}.invalid:3128"
    assert environment_proxy(url.scheme, url.host, url.port) == expected


def test_no_proxy_and_trust_env_keep_a_request_from_the_proxy(monkeypatch):
    with Loopback(Reply(HELLO)) as proxy, Loopback(Reply(HELLO)) as server:
        monkeypatch.setenv("http_proxy", proxy.url)
        for no_proxy, trust_env in (("127.0.0.1", True), ("other.invalid", False)):
            monkeypatch.setenv("no_proxy", no_proxy)
            httpx2.Client(transport=Transport(trust_env=trust_env)).request(**asking(server))
    assert (len(proxy.requests), len(server.requests)) == (0, 2)


def test_certificates_are_loaded_again_only_when_they_change(monkeypatch, tmp_path):
    loaded, create = [], httpx.create_ssl_context

    def load(**options):
        loaded.append(options)
        return create(verify=False)

    def request(server):
        with httpx.Client(transport=Transport()) as client:
            assert client.request(**asking(server)).is_success
        return len(loaded)

    (certificates := tmp_path / "authorities.pem").touch()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates))
    monkeypatch.setattr(httpx, "create_ssl_context", load)
    with Loopback(echo) as server:
        assert [request(server), request(server)] == [1, 1]
        os.utime(certificates, (1, 1))
        assert request(server) == 2
