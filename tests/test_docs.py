"""The manual's Python examples run, its links lead somewhere, and it stays short."""

import re
import shutil
import subprocess
import sys
import threading
from collections import Counter
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import deltawire
from deltawire._core import TRANSITIONS
from tests.support import ROOT

TOPICS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [page for page in sorted(ROOT.glob("*.md")) if page.name != "CHANGELOG.md"] + TOPICS
REFERENCE = sorted((ROOT / "docs" / "reference").glob("*.md"))
MAX_WORDS = 16_000
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
WITH_EXAMPLES = [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))]
# Where the manual's examples expect a model. The tests put their own server's address there.
LOCAL_SERVER = "http://127.0.0.1:8081"


class WeatherModel(BaseHTTPRequestHandler):
    """Answers every request with examples/weather.sse, in the protocol and form that it asks."""

    def do_POST(self):
        protocol = self.path.removesuffix("/completions").rpartition("/")[2]
        request = self.rfile.read(int(self.headers["content-length"]))
        conversion = deltawire.convert_request(request, protocol, "chat")
        recording = (ROOT / "examples" / "weather.sse").read_bytes()
        if conversion.stream:
            kind, body = "text/event-stream", conversion.translator().feed(recording)
        else:
            kind, body = "application/json", conversion.response(recording).content
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def model_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), WeatherModel) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text("utf-8"))


@cache
def anchors(page):
    """The fragments that GitHub makes of a page's headings. It numbers those that repeat."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)
    return {*counts, *(f"{name}-{n}" for name, count in counts.items() for n in range(1, count))}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name_of)
def test_the_examples_run(page, tmp_path, model_url):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    code = "\n".join(EXAMPLE.findall(page.read_text("utf-8")))
    (tmp_path / "page.py").write_text(code.replace(LOCAL_SERVER, model_url), "utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [*PAGES, *REFERENCE, ROOT / "CHANGELOG.md"], ids=name_of)
def test_the_links_lead_somewhere(page):
    text = re.sub(r"`[^`\n]*`", "code", prose(page))
    links = re.findall(r"\]\((?!https?:|mailto:)([^)]+)\)", text)
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\]\(([^)#]+)", prose(ROOT / "README.md"))
    assert [page.name for page in TOPICS if name_of(page) not in linked] == []


def test_the_written_pages_are_short():
    words = {name_of(page): len(page.read_text("utf-8").split()) for page in PAGES}
    assert sum(words.values()) <= MAX_WORDS, words


def test_the_lifecycle_diagram_is_the_real_table():
    manual = "".join(page.read_text("utf-8") for page in [*PAGES, *REFERENCE])
    real = {(old, new) for old, targets in TRANSITIONS.items() for new in targets}
    diagrams = re.findall(r"^stateDiagram.*?^```", manual, re.MULTILINE | re.DOTALL)
    assert diagrams
    for diagram in diagrams:
        assert set(re.findall(r"^ +(\w+) --> (\w+)", diagram, re.MULTILINE)) == real
