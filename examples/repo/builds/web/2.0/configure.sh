#!/bin/sh
cat >"$1/index.html" <<PAGE
<!doctype html>
<meta charset="utf-8">
<title>$TITLE</title>
<h1>$TITLE</h1>
<p>Tea and coffee, deployed from commit $BELAY_COMMIT.</p>
PAGE
