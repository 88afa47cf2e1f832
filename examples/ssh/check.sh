#!/bin/sh
# Runs on the host. Ask your web server here, as with: curl --fail http://localhost/
grep -q '<h1>' current/index.html
