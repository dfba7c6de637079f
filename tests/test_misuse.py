"""An error for misuse names what the caller did."""

import asyncio
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest

import deltawire as dw
from deltawire.gateway import Config, Gateway, Route
from deltawire.requests import write_request
from deltawire.tools import Toolbox, ToolLoop, next_request
from tests.support import ROOT
from tests.support.harness import calls, question

BODY, REQUEST = calls("chat", "a", {}), question("chat")
RESULT = dw.collect(BODY)
URL = "http://upstream.invalid"

MISTAKES = [
    (lambda: dw.stream(BODY, idle_timeout=3), "only astream, acollect and atap take idle_timeout"),
    (lambda: dw.collect(BODY, limit=3), "no option 'limit': did you mean 'limits'?"),
    (lambda: dw.atap(BODY, colour=3), "no option 'colour'"),
    (lambda: dw.collect(BODY, on_summary=3), "on_summary must be a function, not int"),
    (lambda: dw.collect(Path(__file__)), "the source is a path"),
    (lambda: asyncio.run(dw.acollect(Path(__file__))), "the source is a path"),
    (lambda: dw.collect({"choices": []}), "the source is parsed JSON"),
    (lambda: dw.collect(["data: x"]), "reading a stream takes bytes, not str"),
    (lambda: dw.collect(httpx.MockTransport(None)), "cannot read a stream from MockTransport"),
    (lambda: dw.collect("chat", BODY), "unknown protocol of type bytes"),
    (lambda: dw.Translator("chat", "messages", isuer="x"), "did you mean 'issuer'?"),
    (lambda: dw.ChatEncoder(colour=1), "no option 'colour'"),
    (lambda: dw.translate_response(BODY, None, "chat", filter=[]), "did you mean 'filters'?"),
    (lambda: dw.translate_response(RESULT, None, "chat"), "body must be the bytes of a response"),
    (lambda: dw.write_response({}, "chat"), "result must be the Result of a stream, not dict"),
    (lambda: dw.write_error("no", "chat"), "error must be an ErrorInfo, not str"),
    (lambda: write_request(REQUEST, "chat"), "convert_request takes a body"),
    (lambda: dw.Upstream("chat", f"{URL}?key=a-secret"), "unknown protocol of type str"),
    (lambda: dw.Upstream(None, "chat"), "url must be a string, not NoneType"),
    (lambda: dw.summarize(BODY), "result must be the Result of a stream, not bytes"),
    (lambda: Route("*", dw.Upstream(URL, "chat")), "a list of Upstreams, not Upstream"),
    (lambda: Config([dw.Upstream(URL, "chat")]), "routes[0] must be one Route, not Upstream"),
    (lambda: Route("*", [[dw.Upstream(URL, "chat")]]), "[0] must be one Upstream, not list"),
    (lambda: Route("*", [None]), "upstreams[0] must be one Upstream, not NoneType"),
    (lambda: Route("*", URL), "a list of Upstreams, not str"),
    (lambda: ToolLoop(Toolbox(), [dw.Upstream(URL, "chat")]), "or one Upstream, not list"),
    (lambda: Gateway("gateway.toml"), "such as load_config(path) gives, not str"),
    (lambda: Toolbox().add("name", {}), "a tool must be a function, not str"),
    (lambda: ToolLoop([print], "chat", URL), "toolbox must be a Toolbox, not list"),
    (lambda: ToolLoop(Toolbox(), "chat", URL).run("hi", scope="s"), "request must be the body"),
    (lambda: next_request(REQUEST, RESULT, ["done"]), "each outcome must be an Outcome"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[text for _, text in MISTAKES])
@pytest.mark.slow
def test_a_mistake_is_named(mistake, message):
    with pytest.raises((TypeError, ValueError)) as caught:
        mistake()
    assert message in str(caught.value)


def test_a_refused_option_is_not_suggested():
    with pytest.raises(TypeError, match=r"no option 'filters'$"):
        dw.ChatEncoder(filters=[])


@pytest.mark.slow
def test_there_is_one_version():
    command = [sys.executable, "-m", "deltawire", "--version"]
    assert subprocess.check_output(command, text=True) == f"deltawire {dw.__version__}\n"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["version"] == dw.__version__
