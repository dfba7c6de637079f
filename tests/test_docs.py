"""The manual's Python examples run, its links lead somewhere, and its lists are whole."""

import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import deltawire
from deltawire._core import TRANSITIONS
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
WITH_EXAMPLES = [page for page in PAGES if EXAMPLE.search(page.read_text())]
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
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The fragments that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, model_url):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    code = "\n".join(EXAMPLE.findall(page.read_text()))
    (tmp_path / "page.py").write_text(code.replace(LOCAL_SERVER, model_url))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    table = readme.read_text().partition("## Manual")[2]
    assert [page.name for page in pages if f"(docs/{page.name})" not in table] == []


def test_the_lifecycle_diagram_is_the_real_table():
    arrows = re.findall(r"^ +(\w+) --> (\w+)", (ROOT / "docs" / "streams.md").read_text(), re.M)
    assert set(arrows) == {(old, new) for old, targets in TRANSITIONS.items() for new in targets}


def test_every_quirk_is_documented():
    sources = [path for path in (ROOT / "src").rglob("*") if path.suffix in (".py", ".pxi")]
    calls = [call for path in sources for call in re.findall(r"\.quirk\((.*)\)", path.read_text())]
    names = {name for call in calls for name in re.findall(r'"(\w+)"', call)}
    manual = (ROOT / "docs" / "streams.md").read_text()
    assert len(names) > 20
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_every_documented_quirk_exists():
    sources = [path for path in (ROOT / "src").rglob("*") if path.suffix in (".py", ".pxi")]
    code = "".join(path.read_text() for path in sources)
    section = (ROOT / "docs" / "streams.md").read_text().partition("## Quirks")[2]
    names = re.findall(r"`(\w+)`", "".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)))
    assert len(names) > 20
    assert [name for name in names if f'"{name}"' not in code] == []
