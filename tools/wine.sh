#!/usr/bin/env bash
# wine.sh BUILD COMMAND...: runs COMMAND with a persistent wineserver and no debug output, in a Wine
# prefix under BUILD that has BUILD/bin on its PATH.
set -euo pipefail

build=$(realpath "$1")
export WINEPREFIX=$build/wine WINEPATH=$build/bin WINEDEBUG=${WINEDEBUG:--all} LC_ALL=C.UTF-8
export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe='
export PATH=$build/wine/bin:$PATH
unset DISPLAY

# Debian keeps the programs of its package wine64 out of PATH.
mkdir -p "$WINEPREFIX/bin"
install <(printf '#!/bin/sh\nexec /usr/lib/wine/wine64 "$@"\n') "$WINEPREFIX/bin/wine"
server=/usr/lib/wine/wineserver64

# Otherwise the first program would start Wine's services, which would keep its stdout open.
if $server -p &>/dev/null; then
    trap '$server -k' EXIT
    wine wineboot &>/dev/null
fi
"${@:2}"
