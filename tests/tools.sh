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

tools=${XDG_CACHE_HOME:-$HOME/.cache}/belay-tests

# provide_conda PROGRAM PACKAGE: as provide, for what only conda-forge has. Each gets a prefix of its own.
provide_conda() {
    local conda prefix=$tools/$1
    command -v "$1" >/dev/null && return
    if [ ! -x "$prefix/bin/$1" ]; then
        conda=$(type -P micromamba mamba conda | head -n 1)
        [ -n "$conda" ] && "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$2" || return 1
    fi
    PATH=$PATH:$prefix/bin
}
