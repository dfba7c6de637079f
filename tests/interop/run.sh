#!/usr/bin/env bash
# Installs Claude Code, Codex and Gemini CLI, then tests them where only loopback can be reached.
# Needs Linux, npm, unshare and ip. Usage: run.sh PYTHON [pytest options]
set -euo pipefail
python=$1
shift
here=$(dirname "$0")

npm install --prefix "$here" --no-package-lock --no-audit --no-fund --loglevel=error

isolate=(unshare --net)
[ "$(id -u)" = 0 ] || isolate+=(--map-root-user)
exec "${isolate[@]}" sh -c 'ip link set lo up && exec "$@"' sh \
  "$python" -m pytest -n 2 "$here/real_clients.py" "$here/strict_servers.py" \
  "$here/gemini_and_search.py" "$@"
