#!/usr/bin/env bash
# Cross-build the core for aarch64 and run the engine's tests under QEMU.
# Usage: arm.sh HOST_PYTHON, where that Python has Cython.
set -euo pipefail
host=$1
work=build/arm
python=$work/python/bin/python3.12

[ -e "$python" ] ||
  micromamba create -y -q -p "$PWD/$work/python" --platform linux-aarch64 -c conda-forge python=3.12
[ -d "$work/packages" ] ||
  "$host" -m pip install -q --target "$work/packages" --only-binary :all: \
    --platform manylinux2014_aarch64 --python-version 3.12 orjson pytest httpx httpx-sse

rm -rf "$work/lib"
mkdir -p "$work/lib"
cp -r src/deltawire "$work/lib"
rm -f "$work"/lib/deltawire/*.so
"$host" -m cython src/_core/module.pyx --module-name deltawire._core -o "$work/core.c"
aarch64-linux-gnu-gcc -O2 -shared -fPIC -fwrapv -I"$work/python/include/python3.12" \
  "$work/core.c" -o "$work/lib/deltawire/_core.so"

export PYTHONPATH=$work/lib:$work/packages
emulate=(qemu-aarch64 -L /usr/aarch64-linux-gnu "$python")
# These three tests start new interpreters, which user-mode emulation cannot.
"${emulate[@]}" -m pytest -q tests/engine/decoding -k "not did_not_import_the_core" \
  --ignore tests/engine/decoding/test_load.py --ignore tests/engine/decoding/test_hostile.py
PYTHONMALLOC=debug "${emulate[@]}" -m tests.engine.decoding.hostile 1 600
