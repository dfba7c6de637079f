import os
import subprocess
import sys
from pathlib import Path


def test_no_compiled_type_can_be_crashed_from_python():
    run = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-m", "tests.engine.decoding.hostile", "1", "600"],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"PYTHONMALLOC": "debug"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stderr
