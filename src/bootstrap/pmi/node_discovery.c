/* Node discovery under PMI and PMIx. Ranks are on one node only if they can actually share memory,
 * so each tries to listen on a local socket named after the job and the host. The rank that
 * succeeds is the node leader, and the ranks that can connect to it receive its shared segment. */
#include "bootstrap/pmi/kvs_bootstrap.h"
#include "os/io/ipc_stream.h"
#include "os/memory/shm_segment.h"
#include "os/process/process.h"
#include "os/topology/cpu_topology.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A follower's request to its leader, and the reply, which carries the two segment fds. */
struct node_join_request {
    int rank;
    struct cpu_set cpus;
};

struct node_join_reply {
    int local_size, local_rank, host_count;
    int pid; /* in the leader's PID namespace */
    bool is_oversubscribed, is_cpu_quota_limited;
};

struct node_member {
    int rank, fd, pid;
};

/* The leader's state. `members` includes the leader itself, with fd NO_FD. */
struct node_leader {
    struct node_member *members;
    int member_count, capacity;
    struct cpu_set cpus;
    int listener;
};

static int make_errno_error(const char *action)
{
    return error_new(MPI_ERR_OTHER, "cannot %s: %s", action, strerror(errno));
}

static int accept_connections(struct node_leader *leader)
{
    for (int fd, pid; (fd = ipc_stream_accept(leader->listener, &pid)) != NO_FD;) {
        ARRAY_RESERVE(leader->members, leader->capacity, leader->member_count + 1);
        leader->members[leader->member_count++] = (struct node_member){.fd = fd, .pid = pid};
    }
    return errno == EAGAIN ? MPI_SUCCESS : make_errno_error("accept the ranks of this host");
}

/* Completes a fence that kvs->fence_begin() started. The leader passes its state and accepts
 * connections meanwhile: a follower enters the fence only after connect() returns, and connect()
 * blocks while the listen backlog (net.core.somaxconn) is full. */
static int wait_for_fence(struct node_leader *leader)
{
    struct poll_entry entries[] = {{.fd = job.fence_fd}, {.fd = leader ? leader->listener : NO_FD}};
    for (bool is_complete = false;;) {
        TRY(kvs->fence_test(&is_complete));
        if (leader)
            TRY(accept_connections(leader));
        if (is_complete)
            return MPI_SUCCESS;
        ipc_stream_wait_any(entries, ARRAY_LENGTH(entries), job.fence_fd == NO_FD ? 1 : 100);
    }
}

static int compare_members(const void *a, const void *b)
{
    return ((const struct node_member *)a)->rank - ((const struct node_member *)b)->rank;
}

/* All followers sent their request before the fence, so a connection without one is dropped. */
static void read_join_requests(struct node_leader *leader)
{
    for (struct node_member *member = leader->members + leader->member_count;
         --member > leader->members;) {
        struct node_join_request request;
        if (ipc_stream_read(member->fd, &request, sizeof request) != sizeof request ||
            request.rank < 0 || request.rank >= job.size) {
            ipc_stream_close(member->fd);
            *member = leader->members[--leader->member_count];
            continue;
        }
        member->rank = request.rank;
        for (size_t i = 0; i < ARRAY_LENGTH(request.cpus.words); i++)
            leader->cpus.words[i] |= request.cpus.words[i];
    }
    qsort(leader->members, (size_t)leader->member_count, sizeof *leader->members, compare_members);
}

/* Each node's rank list is put by its lowest rank, so scanning in rank order finds every node. */
static int read_rank_map(struct rank_map_entry *rank_map, int *host_count)
{
    for (int rank = 0; rank < job.size; rank++)
        rank_map[rank].host = -1;
    int error = MPI_SUCCESS;
    for (int lowest_rank = 0; lowest_rank < job.size && !error; lowest_rank++) {
        if (rank_map[lowest_rank].host >= 0)
            continue;
        struct byte_buffer blob = {0};
        error = kvs_get_blob("host", lowest_rank, &blob);
        for (int index = 0, rank; byte_buffer_size(&blob) >= sizeof rank; index++) {
            memcpy(&rank, byte_buffer_front(&blob), sizeof rank);
            byte_buffer_consume(&blob, sizeof rank);
            if (rank >= 0 && rank < job.size)
                rank_map[rank] = (struct rank_map_entry){.host = *host_count, .local_rank = index};
        }
        byte_buffer_free(&blob);
        ++*host_count;
    }
    return error;
}

static int create_shm_segments(const struct node_leader *leader, int fds[2], int *host_count)
{
    int64_t size = node_state_get_size(leader->member_count);
    struct node_state *node_state = shm_segment_create_mapped(&fds[0], size);
    if (!node_state)
        return make_errno_error("create shared memory");
    store_relaxed(&node_state->exit_count, 1); /* no agent reports exits, so waits must poll */
    for (int i = 0; i < leader->member_count; i++)
        node_state->ranks[i].rank = leader->members[i].rank;
    shm_segment_unmap(node_state, size);
    *host_count = leader->member_count == job.size;
    if (*host_count)
        return MPI_SUCCESS;
    struct rank_map_entry *map = shm_segment_create_mapped(&fds[1], rank_map_get_size(job.size));
    if (!map)
        return make_errno_error("create shared memory");
    int error = read_rank_map(map, host_count);
    shm_segment_unmap(map, rank_map_get_size(job.size));
    return error;
}

/* Takes ownership of `fds`. */
static int apply_join_reply(struct node_join_reply reply, const int fds[MAX_PASSED_FDS])
{
    job.local_size = reply.local_size;
    job.local_rank = reply.local_rank;
    job.host_count = reply.host_count;
    job.is_oversubscribed = reply.is_oversubscribed;
    job.is_cpu_quota_limited = reply.is_cpu_quota_limited;
    bootstrap_state.has_private_pid_namespace = reply.pid != process_get_pid();
    return bootstrap_adopt_segments(fds);
}

/* Collective. PMIx keys a value by the rank that puts it, so the node's lowest rank must put the
 * list itself. Frees `ranks`. */
static int publish_node_ranks(int *ranks, int count)
{
    int error = ranks[0] == job.rank && count < job.size
                    ? kvs_put_blob("host", ranks, (size_t)count * sizeof *ranks)
                    : MPI_SUCCESS;
    free(ranks);
    return error || count == job.size ? error : kvs->fence();
}

static int run_leader(struct node_leader *leader)
{
    TRY(kvs->fence_begin());
    TRY(wait_for_fence(leader));
    read_join_requests(leader);
    const struct node_member *members = leader->members;
    int count = leader->member_count, *ranks = allocate((size_t)count, sizeof *ranks);
    for (int i = 0; i < count; i++)
        ranks[i] = members[i].rank;
    for (int i = 0; i < count; i++)
        if (members[i].fd != NO_FD &&
            ipc_stream_send_all(members[i].fd, &count, sizeof count, NULL))
            ipc_stream_send_all(members[i].fd, ranks, (size_t)count * sizeof *ranks, NULL);
    TRY(publish_node_ranks(ranks, count));
    struct node_join_reply reply = {.local_size = count}, local_reply = reply;
    int fds[MAX_PASSED_FDS] = {NO_FD, NO_FD};
    TRY(create_shm_segments(leader, fds, &reply.host_count));
    int cpu_count = cpu_set_count(&leader->cpus), quota = cpu_get_quota();
    reply.is_cpu_quota_limited = count > quota && quota < cpu_count;
    reply.is_oversubscribed = count > cpu_count || reply.is_cpu_quota_limited;
    for (int i = 0; i < count; i++) {
        reply.local_rank = i;
        reply.pid = members[i].pid;
        if (members[i].fd == NO_FD)
            local_reply = reply;
        else
            ipc_stream_send_all(members[i].fd, &reply, sizeof reply, fds);
    }
    return apply_join_reply(local_reply, fds);
}

static int run_follower(int leader_fd)
{
    struct node_join_request request = {.rank = job.rank};
    cpu_get_affinity(&request.cpus);
    ipc_stream_send_all(leader_fd, &request, sizeof request, NULL);
    TRY(kvs->fence_begin());
    ipc_stream_wait_readable(leader_fd); /* avoids polling: the leader writes after the fence */
    TRY(wait_for_fence(NULL));
    int count = 0, fds[MAX_PASSED_FDS];
    bool is_received = ipc_stream_receive_all(leader_fd, &count, sizeof count, NULL) && count > 0 &&
                       count <= job.size;
    int *ranks = allocate(is_received ? (size_t)count : 1, sizeof *ranks);
    if (is_received &&
        ipc_stream_receive_all(leader_fd, ranks, (size_t)count * sizeof *ranks, NULL))
        TRY(publish_node_ranks(ranks, count));
    else
        free(ranks);
    struct node_join_reply reply;
    if (!is_received || !ipc_stream_receive_all(leader_fd, &reply, sizeof reply, fds))
        return error_new(MPI_ERR_OTHER, "another rank on this host failed during startup");
    return apply_join_reply(reply, fds);
}

int node_discovery_run(void)
{
    char host[HOST_NAME_SIZE], name[32];
    host_get_name(host);
    snprintf(name, sizeof name, "tutti-%016" PRIx64, hash_mix64(job.id + hash_string(host)));
    int listener = ipc_stream_listen(name);
    if (listener == NO_FD && errno != EADDRINUSE)
        return make_errno_error("create a local socket");
    /* Retry: the leader binds the name shortly before it listens. */
    for (int64_t deadline_ns = clock_now_ns() + (int64_t)60 * SECOND; listener == NO_FD;) {
        int leader_fd = ipc_stream_connect(name);
        if (leader_fd != NO_FD) {
            int error = run_follower(leader_fd);
            ipc_stream_close(leader_fd);
            return error;
        }
        if (errno != ECONNREFUSED || clock_now_ns() > deadline_ns)
            return make_errno_error("reach the other ranks on this host");
        thread_yield();
    }
    struct node_leader leader = {allocate(1, sizeof *leader.members), 1, 1, .listener = listener};
    *leader.members = (struct node_member){job.rank, NO_FD, process_get_pid()};
    cpu_get_affinity(&leader.cpus);
    int error = run_leader(&leader);
    for (int i = 0; i < leader.member_count; i++)
        ipc_stream_close(leader.members[i].fd);
    free(leader.members);
    ipc_stream_close(listener);
    return error;
}
