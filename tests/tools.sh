# shellcheck shell=bash
# Installs the programs that the tests and the checks need.

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo --non-interactive "$@"; fi
}

# provide PROGRAM PACKAGE: succeeds if PROGRAM is there, or once Debian's PACKAGE has brought it.
provide() {
    command -v "$1" >/dev/null && return
    command -v apt-get >/dev/null || return 1
    if [ -z "${packages_listed:-}" ]; then
        as_root apt-get update -qq || return 1
        packages_listed=yes
    fi
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$2" && command -v "$1" >/dev/null
}
