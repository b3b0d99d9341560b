# A quick seeded run of the fuzzer for host lists, PMI replies and the launcher's frames.
# test: unsanitized timeout=120
set -euo pipefail
export TEST_FUZZ_CORPUS=$TEST_HELPERS/corpus
rm -rf "$TEST_FUZZ_CORPUS"
mkdir -p "$TEST_FUZZ_CORPUS"
python3 - "$TEST_FUZZ_CORPUS" <<'END'
import struct, sys
pack_ints = lambda *values: struct.pack(f"<{len(values)}q", *values)
pack_blob = lambda data: pack_ints(len(data)) + data
strings = pack_ints(1) + pack_blob(b"a\0")
launch = pack_ints(7, 7, 2, 2, 0, 3, 5, 1, 0, 0, 0, 0) + pack_blob(bytes(32)) + pack_ints(0, 2)
launch += strings + pack_ints(2) + strings + strings + pack_blob(b"/\0")
config = pack_ints(1, 1) + pack_blob(b"2\0") + pack_ints(*[1, 0] * 40)
seeds = [b"\0a,b:4,[::2]:2", b"\1a slots = 2 # x\r\nb:3 user=me\n", b"\2n[01-03,7],g\0" b"4(x4),2",
         b"\3cmd=get_result rc=0 value=x\n", b"\4" b"13    rc=0;value=x;", b"\5" + launch, b"\5" + config,
         b"\6" + struct.pack("<6i", len(launch), 0, 0, 0, 0, 0) + launch + b"\n"]
for number, seed in enumerate(seeds):
    open(f"{sys.argv[1]}/{number}", "wb").write(seed)
END
exec "$(dirname "$0")/../fuzz.sh" tests/programs/fuzz/parsers.c src/util/byte_buffer.c \
    src/bootstrap/pmi/pmi_reply.c \
    src/control/app_context.c \
    src/control/codec.c \
    src/util/string_list.c \
    src/programs/mpiexec/options/host_list_parser.c \
    src/programs/mpiexec/options/hosts.c \
    src/programs/mpiexec/job_spec.c
