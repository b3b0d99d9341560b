#!/usr/bin/env bash
# fuzz.sh TARGET.c SOURCE...: builds a libFuzzer target with the sources under test, and runs it from
# an empty corpus with TEST_SEED. Whatever else it needs comes from the build in TEST_PREFIX.
# TEST_FUZZ_RUNS sets the length of the run. Paths are relative to the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$TEST_PREFIX/fuzz/$(basename "$1" .c)
mkdir -p "$work"
flags=(-std=gnu11 -O1 -g1 -D_GNU_SOURCE= -Isrc -I"$TEST_PREFIX/include"
    -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
objects=()
for source; do
    objects+=("$work/${source//\//-}.o")
    $(command -v ccache) clang "${flags[@]}" -c "$source" -o "${objects[-1]}"
done
clang "${flags[@]}" "${objects[@]}" "$TEST_PREFIX/libinternals.a" -Wl,--gc-sections -o "$work/fuzzer"
"$work/fuzzer" -seed="${TEST_SEED:-1}" -runs="${TEST_FUZZ_RUNS:-10000}" -max_len=2048 -len_control=0 \
    -artifact_prefix="$work/"
