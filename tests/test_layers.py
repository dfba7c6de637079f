"""Imports point one way, only the protocols know each other's names, and the API is documented."""

import ast
import importlib
import inspect
import re

import pytest

import deltawire
from deltawire._protocols.common.bookkeeping import PADDING
from tests.support import PROTOCOLS, ROOT

PACKAGE = ROOT / "src" / "deltawire"
# From the bottom up. A folder may import from its own layer and those below.
LAYERS = [
    ["_base"],
    ["_core"],
    ["_servers"],
    ["_model"],
    ["_protocols"],
    ["_engine"],
    ["_exchange"],
    ["_http"],
    ["requests"],
    ["stores"],
    ["tools"],
    ["probe"],
    ["gateway"],
    ["__init__"],
    ["cli", "__main__"],
]
RANKS = {folder: rank for rank, folders in enumerate(LAYERS) for folder in folders}
IO_MODULES = {"aiohttp", "anyio", "asyncio", "httpx", "socket", "sqlite3", "threading"}
# Each imports by name what a visible import or the command line has already named.
IMPORT_BY_NAME = {"__init__.py", "_base/errors.py", "cli/__init__.py"}
TREES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for path in sorted(PACKAGE.rglob("*.py"))
}
PUBLIC = ["", ".requests", ".tools", ".stores", ".probe", ".gateway"]
EXPORTS = [
    (module, name)
    for module in (importlib.import_module("deltawire" + suffix) for suffix in PUBLIC)
    for name in module.__all__
]


def imports(tree):
    """Every import, also those inside functions and those for type checkers."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def rank(module):
    return RANKS.get(module[1] if module[1:] else "", RANKS["__init__"])


@pytest.mark.parametrize("file", TREES)
def test_imports_point_down(file):
    folders = file.removesuffix(".py").split("/")
    own, imported = RANKS[folders[0]], list(imports(TREES[file]))
    inside = [module for module in imported if module[0] == "deltawire"]
    assert [module for module in inside if rank(module) > own] == []
    if folders[0] == "_protocols" and folders[1] != "__init__":
        assert {module[2] for module in inside if rank(module) == own} <= {folders[1], "common"}
    elif folders[0] not in ("_protocols", "__init__"):
        assert not [m for m in inside if m[1] == "_protocols" and m[2] in PROTOCOLS]
    if own < RANKS["_http"]:
        assert not {module[0] for module in imported} & IO_MODULES
    if folders[0] == "_exchange":
        assert "time" not in {module[0] for module in imported}
    assert file in IMPORT_BY_NAME or "importlib" not in {module[0] for module in imported}


def test_the_core_imports_only_modules_that_do_not_import_it():
    source = (ROOT / "src" / "_core" / "module.pyx").read_text()
    for module in re.findall(r"^from deltawire\.(\S+) import", source, re.MULTILINE):
        assert module.startswith("_base.")
        tree = TREES[module.replace(".", "/") + ".py"]
        at_run_time = [node for node in tree.body if isinstance(node, ast.ImportFrom)]
        assert "deltawire._core" not in [node.module for node in at_run_time]


@pytest.mark.parametrize("file", [file for file in TREES if not file.startswith("_protocols/")])
def test_nothing_outside_the_protocols_compares_a_name(file):
    for node in ast.walk(TREES[file]):
        if isinstance(node, ast.Compare | ast.MatchValue):
            constants = {c.value for c in ast.walk(node) if isinstance(c, ast.Constant)}
            assert not constants & set(PROTOCOLS), ast.unparse(node)


# A docstring, a comment or a character, which are passed over, or else a string.
CYTHON_TOKEN = re.compile(
    r"""(?s:"{3}.*?"{3})|#.*|\bc'\\?.'|(?P<quote>["'])(?P<text>(?:\\.|.)*?)(?P=quote)"""
)
# The words that the core has in its own right, and that some provider also uses.
CORE_WORDS = {
    "framing.pxi": {"data", "event", "id", "metadata"},
    "tokenizer.pxi": {"message"},
    "assembler.pxi": {"text", "usage"},
    "writer.pxi": {"index"},
    "parts.pxi": {
        *("annotations", "arguments", "audio", "id", "index", "kind", "logprobs", "name"),
        *("namespace", "reason", "state", "text"),
    },
}


def test_the_core_names_no_providers_field():
    """The fields are those of our streams and those that a protocol reads, outside sentences."""
    streams = [path.read_bytes() for path in (ROOT / "tests").glob("*/*/*.sse")]
    fields = {name.decode() for name in re.findall(rb'"([a-z_]{2,})": ?', b"".join(streams))}
    for path in (PACKAGE / "_protocols").rglob("*.py"):
        fields.update(re.findall(r'\.get\("(\w+)"', path.read_text(encoding="utf-8")))
    fields |= {"DONE", *PADDING}
    assert {"logprob", "choices", "partial_json", "sequence_number"} <= fields
    found = {}
    for path in (ROOT / "src" / "_core").iterdir():
        texts = [token["text"] or "" for token in CYTHON_TOKEN.finditer(path.read_text())]
        labels = [text for text in texts if " " not in text and not text.endswith(".pxi")]
        # What stands in braces is an f-string's code.
        words = set(re.findall(r"\w{2,}", re.sub(r"\{\w.*?\}", " ", " ".join(labels))))
        if named := words & fields - CORE_WORDS.get(path.name, set()):
            found[path.name] = named
    assert found == {}


def test_every_module_says_its_job():
    assert [file for file, tree in TREES.items() if not ast.get_docstring(tree)] == []


def test_every_exported_name_exists():
    assert all(getattr(deltawire, name) for name in deltawire.__all__)
    assert set(deltawire.__all__) <= set(dir(deltawire))


def test_every_export_is_in_the_manual_and_has_a_docstring():
    manual = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    assert [name for _, name in EXPORTS if not re.search(rf"\b{name}\b", manual)] == []
    values = [getattr(module, name) for module, name in EXPORTS]
    described = [value for value in values if inspect.isclass(value) or inspect.isfunction(value)]
    bare = [v.__name__ for v in described if (v.__doc__ or "(").split("(")[0] in ("", v.__name__)]
    assert bare == []
