"""The tests' own rules: what they may import, and that every path which names them exists."""

import re

from tests.support import ROOT
from tests.support.tiers import SLOW

TESTS = ROOT / "tests"
IMPORT = re.compile(r"^\s*(?:from|import) ((?:tests|benchmarks)\b[\w.]*)(?: import (\w+))?", re.M)
# `stored` holds what earlier releases wrote, beside the code that wrote it.
SHARED = ("support", "stored")


def test_helpers_come_from_support_or_the_own_folder_and_never_from_a_test():
    wrong = []
    for path in TESTS.rglob("*.py"):
        for module, name in IMPORT.findall(path.read_text(encoding="utf-8")):
            top, folder, *rest = f"{module}.{name}".split(".")
            is_near = folder in (*SHARED, path.relative_to(TESTS).parts[0])
            if top != "tests" or not is_near or any(part.startswith("test_") for part in rest):
                wrong.append(f"{path.name} imports {module}")
    assert wrong == []


def test_the_paths_in_the_makefile_and_scripts_exist():
    files = [
        ROOT / "Makefile",
        ROOT / "pyproject.toml",
        *ROOT.glob("scripts/*.sh"),
        *TESTS.glob("*/*.sh"),
    ]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    paths = {*re.findall(r"\btests/[\w/.]*\w", text), *(f"tests/{entry}" for entry in SLOW)}
    paths |= {f"{name.replace('.', '/')}.py" for name in re.findall(r"-m (tests[\w.]+)", text)}
    assert [path for path in paths if not (ROOT / path).exists()] == []
