"""Imports point one way, only the protocols know each other's names, and the API is documented."""

import ast
import graphlib
import re
from collections import Counter
from itertools import chain
from typing import get_args

import pytest

import deltawire
from deltawire._base.losses import LossCode
from deltawire._model.requests.neutral import SAMPLING_SETTINGS
from deltawire._protocols import PROTOCOLS as REGISTRY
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
    ["testing"],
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
KEYED_METHODS = ("get", "pop", "setdefault")
# Words that a protocol has as a field, but that are not its own, by how a file's path begins.
# `_servers/` is exempt as a whole: it reads the errors of any server, in whatever protocol.
OWN_WORDS = {
    # Any JSON API names an event's type, an object's id and an error so. The rest is JSON Schema.
    "": "type id error properties required description object",
    "_model/replies/decoder.py": "message",  # of an error that is in no protocol's form
    "_engine/search_offers.py": "tool_choice",  # the path of a reader's loss
    "_exchange/attempt.py": "filters",  # an option of a translator
    "_exchange/preparing.py": "filters",
    "tools/_annotations.py": "title",  # of JSON Schema
    "_exchange/summary.py": "usage",  # of the log
    "gateway/_toml.py": "model",  # of the configuration
    "_exchange/balance.py": "model",  # a word in an error's message
    "cli/inspect.py": "index parts",  # of a part and a result
    "probe/": "city",  # the argument of its own tool
    "tools/_values.py": "data",  # of MCP's content
    "tools/_loop.py": "model",  # under which a request to the loop names it in any protocol
}
# Public names of our own that are spelled as some protocol's field, by the file that has them.
OWN_COMPOUNDS = {
    "_engine/matrix.py": "allowed_tools reasoning_text",  # features of the capability matrix
    "_exchange/mends.py": "enable_thinking reasoning_content",  # values of profile keys
    "_model/requests/neutral.py": " ".join(SAMPLING_SETTINGS),  # keys of `Request.sampling`
    "_model/requests/profile.py": "allowed_tools",  # a level of the key `tool_choice`
}
TREES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for path in sorted(PACKAGE.rglob("*.py"))
}


def imports(node, for_types=True):
    """Yield the dotted path of each import, also of one inside a function.

    Without `for_types`, those under `if TYPE_CHECKING` are left out, since they never run.
    """
    if isinstance(node, ast.ImportFrom):
        assert node.level == 0
        yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name.split(".") for alias in node.names)
    is_skipped = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_skipped and not for_types else ast.iter_child_nodes(node):
        yield from imports(child, for_types)


def rank(module):
    return RANKS.get(module[1] if module[1:] else "", RANKS["__init__"])


def file_of(module):
    """Return the file that an import's dotted path leads to, or None for the compiled core."""
    if module[1:2] == ["_core"]:
        return None
    stems = ["/".join(module[1:end]) for end in range(len(module), 1, -1)]
    files = [stem + ending for stem in stems for ending in (".py", "/__init__.py")]
    return next((file for file in files if file in TREES), "__init__.py")


def imported_files(file, for_types=True):
    own = [module for module in imports(TREES[file], for_types) if module[0] == "deltawire"]
    return {file_of(module) for module in own} - {None, file}


@pytest.mark.parametrize("file", TREES)
def test_imports_point_down(file):
    """An import for type checkers alone may point up."""
    folder = file.removesuffix(".py").split("/")[0]
    running = [m for m in imports(TREES[file], for_types=False) if m[0] == "deltawire"]
    upward = [module for module in running if rank(module) > RANKS[folder]]
    assert upward == []
    libraries = {module[0] for module in imports(TREES[file])}
    if RANKS[folder] < RANKS["_http"]:
        assert not libraries & IO_MODULES
    if folder == "_exchange":
        assert "time" not in libraries
    assert file in IMPORT_BY_NAME or "importlib" not in libraries


@pytest.mark.parametrize("file", TREES)
def test_only_a_protocol_imports_its_own_insides_and_the_common_ones(file):
    """The package's own `__init__` names the three public encoders, and so is exempt."""
    folders = file.split("/")
    inside = {each for each in imported_files(file) if re.match(r"_protocols/.*/", each)}
    if folders[0] == "_protocols" and folders[1] != "__init__.py":
        assert {each.split("/")[1] for each in inside} <= {folders[1], "common"}
    elif folders[0] not in ("_protocols", "__init__.py"):
        assert inside == set()


def test_no_files_import_each_other_in_a_circle():
    graph = {file: imported_files(file, for_types=False) for file in TREES}
    graphlib.TopologicalSorter(graph).prepare()  # Its `CycleError` lists the files.


def fields_used(tree):
    """Yield each string that a file looks up, tests for or sets as a key."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript):
            keys = [node.slice]
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
            keys = [node.left]
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in KEYED_METHODS:
            keys = node.args[:1]
        else:
            continue
        yield from (key.value for key in keys if isinstance(key, ast.Constant))


def wire_fields():
    """Return the keys that the protocols use, and those that our recorded streams hold."""
    streams = [path.read_bytes() for path in (ROOT / "tests").rglob("*.sse")]
    fields = {name.decode() for name in re.findall(rb'"([a-z_]{2,})": ?', b"".join(streams))}
    for file, tree in TREES.items():
        if file.startswith("_protocols/"):
            fields.update(key for key in fields_used(tree) if isinstance(key, str))
    return {field for field in fields if re.fullmatch(r"[a-z_]{2,}", field)}


def test_nothing_outside_the_protocols_uses_a_wire_field():
    """A test can only see spellings, so `OWN_WORDS` lists those that mean something else."""
    fields, found = wire_fields(), {}
    assert {"model", "stream", "tool_choice", "choices", "max_tokens", "usage"} <= fields
    for file, tree in TREES.items():
        own = [words for start, words in OWN_WORDS.items() if file.startswith(start)]
        named = fields.intersection(fields_used(tree)) - set(" ".join(own).split())
        if named and not file.startswith(("_protocols/", "_servers/")):
            found[file] = " ".join(sorted(named))
    assert found == {}


def own_names():
    """Return the names that the code outside the protocols declares, and its loss codes."""
    names = {*get_args(LossCode), *dir(deltawire.Usage)}
    for file, tree in TREES.items():
        for node in () if file.startswith("_protocols/") else ast.walk(tree):
            if isinstance(node, ast.AnnAssign):
                names.add(ast.unparse(node.target).lower())
            elif isinstance(node, ast.arg):
                names.add(node.arg)
    return names


def test_nothing_outside_the_protocols_spells_a_compound_wire_field():
    """A name such as `cache_control` is no English word, so it counts in any string that is it."""
    forms = [protocol.endpoint.forms.values() for protocol in REGISTRY.values()]
    fields = wire_fields().union(SAMPLING_SETTINGS, *chain.from_iterable(forms))
    fields, found = {field for field in fields if "_" in field} - own_names(), {}
    assert {"cache_control", "max_completion_tokens", "prompt_cache_key", "top_p"} <= fields
    for file, tree in TREES.items():
        strings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
        named = fields.intersection(strings) - set(OWN_COMPOUNDS.get(file, "").split())
        if named and not file.startswith(("_protocols/", "_servers/")):
            found[file] = " ".join(sorted(named))
    assert found == {}


def test_no_two_files_offer_a_class_of_one_name():
    """`Turn` is one reply of the model, both in a history and in a test's script."""
    nodes = [node for tree in TREES.values() for node in tree.body]
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name in counts if counts[name] > 1 and name[0] != "_"] == ["Turn"]


def test_the_core_imports_only_modules_that_do_not_import_it():
    source = "".join(path.read_text() for path in (ROOT / "src" / "_core").glob("*.p[xy]?"))
    for module in re.findall(r"^ *from deltawire\.(\S+) import", source, re.MULTILINE):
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


def test_the_architecture_names_only_files_that_exist():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`([a-z_.]+/[a-z_./]*|\w+\.pxi)`", page))
    places = (ROOT, PACKAGE, ROOT / "src" / "_core")
    assert len(named) > 40
    assert [name for name in named if not any((p / name).exists() for p in places)] == []


def test_every_module_says_its_job():
    assert [file for file, tree in TREES.items() if not ast.get_docstring(tree)] == []


def test_every_exported_name_exists():
    assert all(getattr(deltawire, name) for name in deltawire.__all__)
    assert set(deltawire.__all__) <= set(dir(deltawire))
