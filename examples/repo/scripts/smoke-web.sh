#!/bin/sh
# Checks that the installed page has this environment's title.
set -eu
grep -F "<h1>$TITLE</h1>" "${SHOP_ROOT:-$HOME/belay-shop}/$BELAY_ENVIRONMENT/web/index.html"
