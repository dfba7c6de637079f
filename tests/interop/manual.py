"""The set-up that docs/servers.md gives, read from the page so that the tests run its very text."""

import re

from tests.support import ROOT

PAGE = (ROOT / "docs" / "servers.md").read_text()
GATEWAY = "http://127.0.0.1:8080"


def serve_flags(profile, origin):
    """The flags of a server's command, with `origin` in place of its scheme and host."""
    (line,) = re.findall(rf"^deltawire serve (.* --profile {re.escape(profile)} .*)", PAGE, re.M)
    words = re.sub(r"https?://[^/ ]+", origin, line).replace("MODEL", "my-model").split()
    return dict(zip(words[::2], words[1::2], strict=True))


def claude_variables(url):
    (line,) = re.findall(r"^(ANTHROPIC_.*) claude$", PAGE, re.M)
    return dict(pair.split("=") for pair in line.replace(GATEWAY, url).split())


def codex_config(url):
    (text,) = re.findall(r"^```toml\n(# ~/.codex.*?)^```", PAGE, re.M | re.S)
    return text.replace(GATEWAY, url)
