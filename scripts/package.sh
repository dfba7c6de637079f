#!/usr/bin/env bash
# Install the committed project as a wheel, an sdist and a git URL, each outside the checkout.
# Usage: package.sh PYTHON, where that Python has `build`.
set -euo pipefail
python=$(realpath -s "$1")
root=$PWD
# pip asks git for a partial clone. From a shallow checkout, git 2.39 then starts fetches without end.
if [ "$(git rev-parse --is-shallow-repository)" = true ]; then
  echo "this needs the whole history: run git fetch --unshallow" >&2
  exit 1
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

git clone -q "$root" "$work/source"
cd "$work"
"$python" -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
strays=$("$python" -m zipfile -l dist/*.whl | tail -n +2 | grep -vE '^deltawire(/|-[^/]*dist-info/)' || true)
[ -z "$strays" ] || { echo "the wheel holds more than deltawire/: $strays"; exit 1; }

for source in dist/*.whl dist/*.tar.gz "git+file://$root"; do
  "$python" -m venv --clear clean
  clean/bin/python -m pip install -q "$source"
  clean/bin/deltawire inspect "$root/examples/weather.sse" | grep '^completed'
  echo "installed and decoded a stream: $source"
done

message=$(clean/bin/deltawire serve --upstream http://127.0.0.1:9/v1 --protocol chat 2>&1 || true)
echo "$message"
[ "$(wc -l <<<"$message")" = 1 ] && grep -q 'pip install' <<<"$message"
