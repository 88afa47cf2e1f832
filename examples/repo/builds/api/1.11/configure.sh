#!/bin/sh
echo "$CURRENCY" >"$1/currency"
