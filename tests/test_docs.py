"""Every Python example in the manual runs."""

import re
import shutil
import subprocess
import sys

import pytest

from deltawire._core import TRANSITIONS
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
WITH_EXAMPLES = [page for page in PAGES if EXAMPLE.search(page.read_text())]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "page.py").write_text("\n".join(EXAMPLE.findall(page.read_text())))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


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
