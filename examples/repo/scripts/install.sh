#!/bin/sh
# Installs the build in "$1" into this release's own folder, then points the shop at that folder.
set -eu
shop="${SHOP_ROOT:-$HOME/belay-shop}/$BELAY_ENVIRONMENT"

cp -R "$1/." "$BELAY_CONFIG_DIR/." "$BELAY_RELEASE_DIR"
"$1/configure.sh" "$BELAY_RELEASE_DIR"
mkdir -p "$shop"
ln -sfn "$BELAY_RELEASE_DIR" "$shop/$BELAY_SERVICE"
echo "installed $1 as $shop/$BELAY_SERVICE"
