# A quick seeded run of the fuzzer for network input.
# test: unsanitized timeout=120
exec "$(dirname "$0")/../fuzz.sh" tests/transport/fuzz/wire.c \
    src/transport/stream/connect.c \
    src/transport/stream/fabric.c \
    src/transport/stream/handshake.c \
    src/transport/stream/input.c \
    src/transport/stream/net_endpoint.c \
    src/transport/transport.c \
    src/transport/stream/stream_transport.c \
    src/transport/stream/output.c
