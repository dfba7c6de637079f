#!/usr/bin/env bash
# Installs the servers and the two agents, then tests them where only loopback can be reached.
# Needs Linux, micromamba, npm, gcc, ip and setpriv. Usage: SERVERS_DIR=... run.sh PYTHON [pytest options]
set -euo pipefail
python=$1
shift
here=$(dirname "$0")

"$here/install.sh" "$SERVERS_DIR"
npm install --prefix "$here/../interop" --no-package-lock --no-audit --no-fund --loglevel=error
exec "$here/../../scripts/loopback.sh" "$python" -m pytest -q "$here"/check_*.py "$@"
