"""docs/reference/ is what the code gives, and the tables that it is made from are whole."""

import re

import pytest

from deltawire._base.quirks import QUIRKS
from deltawire._model.replies.decoder import LIMIT_UNSTATED
from deltawire._model.result import BLOCK_INCOMPLETE
from scripts import reference
from scripts.reference.api import UNDESCRIBED, public_modules
from tests.support import ROOT


@pytest.fixture(scope="module")
def pages():
    return reference.pages()


def test_the_reference_is_current(pages):
    written = {path.name: path.read_text("utf-8") for path in reference.FOLDER.glob("*.md")}
    stale = sorted(name for name in {*pages, *written} if pages.get(name) != written.get(name))
    assert stale == [], "docs/reference/ differs from the code: run `make reference`"


def test_every_public_name_has_an_entry(pages):
    names = {name for module in public_modules() for name in module.__all__}
    assert {"Decoder", "ToolLoop", "Gateway"} < names
    assert set(re.findall(r"^### (\w+)$", pages["api.md"], re.MULTILINE)) == names


def test_every_public_name_and_method_is_described(pages):
    entries = re.split(r"^(?=#+ |- `)", pages["api.md"], flags=re.MULTILINE)
    assert [entry.partition("\n")[0] for entry in entries if UNDESCRIBED in entry] == []


def test_every_row_has_a_meaning(pages):
    text = "\n".join(pages[name] for name in ("commands.md", "settings.md", "gateway.md"))
    assert re.findall(r"^\| ([^|]*) \|  \|$", text, re.MULTILINE) == []


def test_the_table_of_quirks_has_just_those_that_are_reported():
    sources = [path for path in (ROOT / "src").rglob("*") if path.suffix in (".py", ".pxi")]
    code = "".join(path.read_text("utf-8") for path in sources)
    calls = re.findall(r"(?:\.quirk|report_unstated)\((.*)\)", code)
    named = {name for call in calls for name in re.findall(r'"(\w+)"', call)}
    assert named | {LIMIT_UNSTATED, BLOCK_INCOMPLETE} == set(QUIRKS)
