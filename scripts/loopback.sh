#!/usr/bin/env bash
# Run a command in a network namespace that has only loopback, where the system allows one.
# The benchmarks start the Rust gateways nowhere else, so that they can call nothing outside.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
if unshare -rn ip link set lo up 2>/dev/null; then
  exec unshare -rn sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi
exec "$@"
