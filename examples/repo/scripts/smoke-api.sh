#!/bin/sh
# Asks the installed api for a price, as a customer would.
set -eu
answer=$("${SHOP_ROOT:-$HOME/belay-shop}/$BELAY_ENVIRONMENT/api/api" price tea)
echo "$answer"
case $answer in
"tea costs 0.00"*) echo "the shop is giving tea away" >&2 && exit 1 ;;
"tea costs "*" $CURRENCY"*) ;;
*) echo "that is not a price in $CURRENCY" >&2 && exit 1 ;;
esac
