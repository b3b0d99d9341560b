#!/usr/bin/env bash
# without-optional.sh COMMAND...: runs COMMAND as on a machine that has only what `make test`
# installs. PATH lacks the optional programs, and TOOLS is an empty directory.
set -euo pipefail
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT
mkdir "$directory/bin" "$directory/tools"
chmod 755 "$directory"

IFS=: read -ra search_path <<<"$PATH"
for source in "${search_path[@]}"; do
    [[ ! -d $source ]] ||
        find "$source/" -mindepth 1 -maxdepth 1 -exec cp -sn -t "$directory/bin" {} + 2>/dev/null || true
done
for program in $("$(dirname "$0")/setup.sh" list-optional); do
    rm -f "$directory/bin/${program%:*}"
done
PATH=$directory/bin TOOLS=$directory/tools "$@"
