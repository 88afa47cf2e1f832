#!/bin/sh
# Prints how many milliseconds the service's smoke test takes.
set -eu
start=$(date +%s%N)
"scripts/smoke-$BELAY_SERVICE.sh" >&2
echo $((($(date +%s%N) - start) / 1000000))
