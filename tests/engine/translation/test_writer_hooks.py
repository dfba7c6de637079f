"""The Python methods that the compiled writer calls by name are the ones that its stub declares."""

import ast
import re

import pytest

from tests.support import ROOT

SOURCE = (ROOT / "src/_core/writer.pxi").read_text()
STUB = ast.parse((ROOT / "src/deltawire/_core.pyi").read_text())


def declared(name):
    (body,) = [node.body for node in STUB.body if getattr(node, "name", None) == name]
    return {node.name for node in body if isinstance(node, ast.FunctionDef)}


@pytest.mark.parametrize(
    ("interface", "use"),
    [
        ("WriterHooks", r"self\.(_\w+)\("),
        ("WriterContext", r"self\.context\.(\w+)"),
        ("WriterVisibility", r"self\.visibility\.(\w+)"),
    ],
)
def test_the_stub_declares_what_the_writer_calls(interface, use):
    assert set(re.findall(use, SOURCE)) - declared("EventWriter") == declared(interface)
