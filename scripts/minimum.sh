#!/usr/bin/env bash
# Build and test the project with each dependency at the oldest version that it declares.
# Usage: minimum.sh PYTHON
set -euo pipefail
work=$PWD/build/minimum
python=$work/venv/bin/python

"$1" -m venv --clear "$work/venv"
grep -oE '"[a-zA-Z0-9_.-]+>=[0-9.]+' pyproject.toml | tr -d '"' | sed 's/>=/==/' | sort -u >"$work/pins.txt"
"$python" -m pip install -q --no-compile -c "$work/pins.txt" cython setuptools

# A copy keeps this Cython's output out of the tree. Only correctness counts here, so -O0 will do.
rm -rf "$work/source"
mkdir "$work/source"
git ls-files -z src setup.py pyproject.toml README.md LICENSE | xargs -0 cp --parents -t "$work/source"
CFLAGS=-O0 "$python" -m pip install -q --no-compile --no-build-isolation -c "$work/pins.txt" \
  "$work/source[gateway,pydantic,redis]" \
  aiohttp anthropic fastapi jsonschema openai pytest pytest-xdist requests trio trustme websockets

# Without the corpus and the longest searches, which add more inputs but no use of a dependency.
searches=(
  engine/decoding/test_load.py engine/decoding/test_wrong_types.py exchange/test_experiments.py
  gateway/test_limits.py gateway/test_routing.py gateway/test_soak.py gateway/test_stalls.py
)
env -u DELTAWIRE_CORPUS PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "$python" -m pytest -q -p xdist -n 3 \
  --dist worksteal "${searches[@]/#/--ignore=tests/}" \
  tests/engine/decoding tests/engine/fields tests/exchange tests/gateway tests/http/wrappers tests/tools \
  tests/http/transport/test_settings.py tests/http/transport/test_sharing.py
