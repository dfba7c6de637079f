import subprocess
import sys

import pytest

from deltawire._protocols import PROTOCOLS

HTTP = {"aiohttp", "anthropic", "http", "httpx", "httpx2", "httpx_sse", "openai", "requests"}
HEAVY = HTTP | {"anyio", "asyncio", "logging", "socket", "sqlite3", "ssl", "trio"}
HEAVY |= {"jsonschema", "jsonschema_rs"}
DECODERS = {f"deltawire._protocols.{name}.decode" for name in PROTOCOLS}
UNUSED_BY_CHAT = {f"deltawire._protocols.{name}.request" for name in PROTOCOLS if name != "chat"}
UNUSED_BY_CHAT |= {"deltawire._engine.reuse", "urllib.parse"}
TURN = repr(b'data: {"choices":[{"finish_reason":"stop"}]}\n\n')


@pytest.mark.parametrize(
    ("use", "absent"),
    [
        ("pass", HEAVY | DECODERS),
        ("deltawire.Decoder('chat')", DECODERS - {"deltawire._protocols.chat.decode"}),
        (f"deltawire.collect({TURN})", DECODERS - {"deltawire._protocols.chat.decode"}),
        ("deltawire.convert_request({'messages': []}, None, 'chat')", UNUSED_BY_CHAT),
        (f"deltawire.collect({TURN}, on_summary=deltawire.Summary.attributes)", HEAVY),
        (f"import asyncio; asyncio.run(deltawire.acollect({TURN}))", HTTP | {"trio"}),
    ],
    ids=["import", "one decoder", "detection", "conversion", "collect", "acollect"],
)
def test_nothing_heavy_is_loaded(use, absent):
    code = f"import sys, deltawire; {use}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "deltawire._core" in loaded
    assert absent.isdisjoint(loaded)
