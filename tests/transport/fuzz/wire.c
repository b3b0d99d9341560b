/* A libFuzzer target for the parsers of network input: datagrams, handshake messages and packets.
 * It mocks UCX and the launcher, and has one peer that is connected and one that is not.
 *
 * The input is a sequence of datagrams, each a byte of flags, a byte of size and the bytes. */
#include "transport/stream/fabric.h"
#include "transport/stream/net_endpoint.h"

#include <stdio.h>
#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter" /* the mocks use few of their parameters */

enum { RAW = 1, WITH_BULK = 2, THEN_POLL = 4, WITH_CALLBACKS = 8, REORDERED = 16 };
enum { MAX_POSTED_RECEIVES = 128 };

struct job job = {.id = 7, .size = 3, .host_count = 3, .fence_fd = -1};

static struct posted_receive {
    void *destination;
    struct fabric_operation *operation;
} receives[MAX_POSTED_RECEIVES];
static int receive_count;
static uint64_t stream_id;
static char *payload_buffer;
static volatile char sink;

int bootstrap_modex_put(const void *bytes, size_t size) { return MPI_SUCCESS; }
bool bootstrap_modex_get(int rank, int old_version, struct modex_address *address) { return false; }
bool peer_has_exited(int peer) { return false; }
struct peer_name peer_get_name(int peer) { return (struct peer_name){job.id, peer}; }
int peer_find_by_name(struct peer_name name)
{
    return name.rank == 0 || name.rank == 2 ? (int)name.rank : NO_PEER;
}
const char *peer_describe(int peer, char description[PEER_DESCRIPTION_SIZE])
{
    snprintf(description, PEER_DESCRIPTION_SIZE, "%d", peer);
    return description;
}

static int mock_init(struct modex_address *local_address)
{
    local_address->size = receive_count = 0;
    return MPI_SUCCESS;
}

static bool mock_send(struct fabric_endpoint *endpoint, uint64_t tag, struct socket_iovec data,
                      struct fabric_operation *operation)
{
    if (!stream_id)
        memcpy(&stream_id, data.bytes + sizeof(uint64_t), sizeof stream_id);
    fabric_operation_complete(operation, 0, NULL);
    return true;
}

static bool mock_receive(uint64_t tag, void *destination, int64_t size,
                         struct fabric_operation *operation)
{
    if (tag) {
        memset(destination, 0, size);
        fabric_operation_complete(operation, size, NULL);
    } else {
        receives[receive_count++] = (struct posted_receive){destination, operation};
    }
    return true;
}

static void do_nothing(void) {}
static void mock_connect(struct fabric_endpoint *endpoint, struct socket_iovec address) {}
static void mock_cancel(struct fabric_operation *operation) {}

const struct stream_ops *ucx_get_stream_ops(void)
{
    static const struct fabric_ops ops = {.init = mock_init,
                                          .finalize = do_nothing,
                                          .connect = mock_connect,
                                          .send = mock_send,
                                          .receive = mock_receive,
                                          .cancel = mock_cancel,
                                          .progress = do_nothing};
    return fabric_get_stream_ops(&ops);
}

static char *get_payload_buffer(int vci, struct packet *packet)
{
    if (packet->send_handle % 2 == 0)
        return NULL;
    return payload_buffer = realloc(payload_buffer, packet->length + !packet->length);
}

/* Checks the invariants on which the pt2pt protocol relies. */
static void check_packet(int vci, const struct packet *packet, const char *payload)
{
    if (packet->sender != 1 || packet->kind >= PACKET_KIND_COUNT ||
        packet->kind == PACKET_OPEN_FASTBOX || packet->kind == PACKET_FIN ||
        packet->length > NETWORK_MAX_PAYLOAD ||
        (packet->kind == PACKET_RTS && (packet->rts.address || packet->rts.size < packet->length)))
        abort();
    if (packet->length)
        sink = payload[0] + payload[packet->length - 1];
}

/* Unless it is RAW, a datagram gets a header that addresses the connected peer's stream. */
static void inject_datagram(int flags, const uint8_t *bytes, size_t size, uint32_t sequence)
{
    struct {
        uint64_t destination_id, source_id;
        uint32_t sequence, unused;
        int64_t bulk_bytes;
    } header = {stream_id, 1, flags & REORDERED ? sequence ^ 1 : sequence, 0,
                flags & WITH_BULK ? 16 * KiB : 0};
    size_t header_size = flags & RAW ? 0 : sizeof header;
    struct posted_receive receive = receives[--receive_count];
    memcpy(receive.destination, &header, header_size);
    memcpy((char *)receive.destination + header_size, bytes, size);
    fabric_operation_complete(receive.operation, (int64_t)(header_size + size), NULL);
}

static struct net_endpoint *connect_peer(void)
{
    struct net_endpoint *endpoint = network_get_endpoint(1);
    endpoint->stream = network_stream_ops->connect((struct socket_iovec){"", 0}, 0, &(int){0});
    endpoint->stream->endpoint = endpoint;
    stream_id = 0;
    net_output_enqueue_control(endpoint, PACKET_XON);
    network_transport->flush(endpoint);
    return endpoint;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    if (!job.node_state)
        job.node_state = aligned_alloc(CACHE_LINE_PAIR, node_state_get_size(1));
    memset(job.node_state, 0, node_state_get_size(1));
    cvars.network = NETWORK_UCX;
    cvars.host_timeout = 1000;
    if (network_init())
        abort();
    struct net_endpoint *endpoint = connect_peer();
    struct receive_callbacks callbacks = {0, get_payload_buffer, check_packet};
    uint32_t sequence = 0;
    for (size_t offset = 0; offset + 2 <= size && offset + 2 + input[offset + 1] <= size;
         offset += 2 + input[offset + 1]) {
        int flags = input[offset];
        inject_datagram(flags, input + offset + 2, input[offset + 1], sequence);
        sequence += !(flags & RAW);
        if (flags & THEN_POLL || !receive_count)
            network_transport->poll(flags & WITH_CALLBACKS ? &callbacks : NULL, false);
    }
    for (int pass = 0; pass < 2 * VCI_COUNT; pass++) {
        if (pass == VCI_COUNT && endpoint->stream) {
            endpoint->stream->close_reason = "end of input";
            net_endpoint_disconnect(endpoint);
        }
        callbacks.vci = pass % VCI_COUNT;
        network_transport->poll(&callbacks, false);
    }
    network_transport->finalize();
    if (network_is_open)
        abort();
    return 0;
}
