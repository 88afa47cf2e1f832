#!/bin/sh
# Unpacks the site beside the one that is live, switches a link, and checks the result.
# To roll back, belay runs this again from the last good commit.
set -eu

remote() { ssh -i "$KEY" -o IdentitiesOnly=yes -o BatchMode=yes -o UserKnownHostsFile=known_hosts -- "$HOST" "$@"; }

release=releases/$BELAY_COMMIT
tar -cf - -C site . | remote "mkdir -p $release && tar -xf - -C $release"
remote "ln -sfn $release next && mv -T next current"
remote sh -e <check.sh
