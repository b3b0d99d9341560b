/* Selects the network transport, and sleeps on it together with the doorbell. */
#include "transport/transport.h"

#include "core/cvar.h"
#include "core/error.h"
#include "os/net/socket.h"
#include "os/thread/lock.h"
#include "os/thread/wakeup_socket.h"

#include <errno.h>

#define NETWORK(kind, name, ops) extern const struct transport_ops ops;
#include "core/cvars/transports.def"

static const struct transport_ops *const network_transports[] = {
#define NETWORK(kind, name, ops) &ops,
#include "core/cvars/transports.def"
};

const struct transport_ops *network_transport = &stream_transport;
atomic_bool network_is_open;
static int wakeup_socket, wakeup_socket_id;

int network_init(void)
{
    if (!load_relaxed(&network_is_open))
        network_transport = network_transports[CVAR_VALUE(network)];
    return network_transport->init();
}

int network_activate(void)
{
    wakeup_socket = wakeup_socket_open(&wakeup_socket_id);
    if (wakeup_socket < 0)
        return error_new(MPI_ERR_OTHER, "cannot open a local socket: %s", strerror(errno));
    atomic_store(&network_is_open, true);
    return MPI_SUCCESS;
}

void network_deactivate(void)
{
    if (atomic_exchange(&network_is_open, false))
        socket_close(wakeup_socket);
}

/* One sleeping thread at a time watches the wakeup socket and the network, and wakes the others
 * when it wakes. If they shared the socket, none could drain it while another had yet to see the
 * wakeup. A wakeup that the watcher drains is still visible in `*doorbell`. */
void network_sleep(atomic_int *doorbell, int armed_value, int64_t timeout_ns)
{
    enum { UNARMED_SLEEP_NS = MILLISECOND };
    static atomic_int watch_sequence; /* 2 per finished watch, plus 1 during a watch */
    static atomic_int sleeper_count;
    /* A thread that joins a watch is counted before the watcher ends it. */
    atomic_fetch_add(&sleeper_count, 1);
    int sequence = atomic_fetch_or(&watch_sequence, 1);
    bool is_watcher = !(sequence & 1);
    int wait_fd = network_transport->arm();
    /* A waker that misses this store has already changed the doorbell. */
    atomic_store(&job.node_state->ranks[job.local_rank].wakeup_socket_id, wakeup_socket_id);
    if (is_watcher)
        wakeup_socket_drain(wakeup_socket);
    if (wait_fd != ARM_BUSY && atomic_load(doorbell) == armed_value) {
        int64_t sleep_ns = wait_fd == ARM_NO_FD ? UNARMED_SLEEP_NS : timeout_ns;
        if (is_watcher)
            wakeup_socket_wait(wakeup_socket, wait_fd, job.fence_fd, sleep_ns);
        else
            futex_wait(&watch_sequence, sequence, sleep_ns);
    }
    network_transport->disarm();
    if (is_watcher)
        atomic_fetch_add(&watch_sequence, 1);
    if (atomic_fetch_sub(&sleeper_count, 1) > 1 && is_watcher)
        futex_wake(&watch_sequence, INT_MAX);
}
