#!/bin/sh
# under_wine.sh PYTHON.EXE ARGUMENT...: Windows' Python in a new Wine prefix, with an environment built from nothing.
scratch=$(mktemp -d)
in_prefix() {
    env -i HOME="$scratch" WINEPREFIX="$scratch/prefix" PATH=/usr/bin:/bin LANG=C.UTF-8 WINEDEBUG=-all \
        WINEDLLOVERRIDES='mscoree,mshtml=;ucrtbase=n,b' "$@"
}
# Debian's Wine has no preloader, so a randomly placed heap now and then covers an address that Windows needs, and the
# process fails to start with error 1359. Some containers do not let us turn that randomness off.
fixed_addresses=$(setarch -R echo setarch -R 2>/dev/null)
trap 'in_prefix wineserver --kill --wait; rm -rf "$scratch"' EXIT
# Wine's Python needs pipes for streams.
{ in_prefix $fixed_addresses wine "$@" </dev/null 2>&1; echo $? >"$scratch/status"; } | cat
exit "$(cat "$scratch/status")"
