"""Imports point one way, and the core knows no protocol."""

import ast
import re
from fnmatch import fnmatch

import pytest

import deltawire
from tests.support import PROTOCOLS, ROOT

PACKAGE = ROOT / "src" / "deltawire"
# From the bottom up. A module is in the last layer that names it, and may import from that layer
# and those below.
LAYERS = [
    ["_vocabulary", "_errors", "_losses", "_exact_json", "_heartbeats", "_repeats"],
    ["_core"],
    ["_json", "_opaque", "_result", "_diagnosis", "_endpoints", "_extras", "_redaction"],
    ["protocols._*", "requests._*"],
    [f"protocols.{protocol}*" for protocol in PROTOCOLS],
    ["protocols._detection", "_decoder", "_translator"],
    ["requests", "requests._convert"],
    ["live*", "stores*"],
    ["tools*"],
    ["probe*", "gateway*"],
    [""],
    ["cli*", "__main__"],
]
IO_MODULES = {"aiohttp", "anyio", "asyncio", "httpx", "socket", "sqlite3", "threading"}


def layer(module):
    ranks = [n for n, names in enumerate(LAYERS) if any(fnmatch(module, name) for name in names)]
    return ranks[-1]


def imports(node):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ImportFrom):
            for alias in child.names:
                name = f"{child.module}.{alias.name}"
                is_module = (ROOT / "src" / f"{name.replace('.', '/')}.py").exists()
                yield name if is_module else child.module
        elif isinstance(child, ast.Import):
            yield from (alias.name for alias in child.names)
        elif not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield from imports(child)


MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix("__init__").strip("."): (
        set(imports(ast.parse(path.read_text(encoding="utf-8"))))
    )
    for path in PACKAGE.rglob("*.py")
}


@pytest.mark.parametrize("module", sorted(name for name in MODULES if MODULES[name]))
def test_imports_point_down(module):
    inside = [name for name in MODULES[module] if name.split(".")[0] == "deltawire"]
    imported = [name.removeprefix("deltawire").strip(".") for name in inside]
    assert [name for name in imported if layer(name) > layer(module)] == []
    if layer(module) == layer("protocols.chat"):
        siblings = {name.split(".")[1] for name in imported if layer(name) == layer(module)}
        assert siblings <= {module.split(".")[1]}
    if layer(module) < layer("live"):
        assert not {name.split(".")[0] for name in MODULES[module]} & IO_MODULES


def test_the_core_names_no_providers_field():
    fields = r"choices|content|delta|finish_reason|tool_calls|partial_json|sequence_number|\[DONE\]"
    for path in (ROOT / "src" / "_core").iterdir():
        assert not re.search(f'"({fields})"', path.read_text()), path.name


def test_every_exported_name_exists():
    assert all(getattr(deltawire, name) for name in deltawire.__all__)
    assert set(deltawire.__all__) <= set(dir(deltawire))
