/* Messages between hosts: every protocol path, and the release of network resources.
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=0 timeout=20
 * test: ranks=2,5 env=TUTTI_PRETEND_HOSTS=2 env=TUTTI_NETWORK=tcp timeout=20
 * test: ranks=6 env=TUTTI_PRETEND_HOSTS=6 env=TUTTI_NETWORK=tcp env=TUTTI_INTERFACE=lo timeout=20
 * test: ranks=3 env=TUTTI_PRETEND_HOSTS=3 env=TUTTI_NETWORK=tcp env=TUTTI_NET_OUTPUT_QUEUE_BYTES=1 env=TUTTI_NET_ZERO_COPY_BYTES=1K env=TUTTI_NET_READ_BUFFER_BYTES=1K env=TUTTI_TCP_DIRECT_POLL_STREAMS=0
 * test: ranks=3 env=TUTTI_PRETEND_HOSTS=3 env=TUTTI_NETWORK=ucx env=UCX_TLS=tcp env=UCX_NET_DEVICES=lo linux
 * test: ranks=3 env=TUTTI_PRETEND_HOSTS=3 env=TUTTI_NETWORK=libfabric env=FI_PROVIDER=tcp env=FI_TCP_IFACE=lo linux
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=2 env=TUTTI_NETWORK=ucx env=UCX_TLS=tcp env=UCX_NET_DEVICES=lo env=TUTTI_FABRIC_POSTED_RECEIVES=1 env=TUTTI_FABRIC_PENDING_SENDS=8 env=TUTTI_FABRIC_CACHED_BUFFERS=0 linux */
#include "session.h"
#include "system.h"

#include <signal.h>
#if defined(__linux__)
#include <dirent.h>
#include <link.h>
#include <netinet/in.h>
#endif

enum { MAX_BYTES = 9 << 20, COMM_COUNT = 9 };

static int rank, size;
static unsigned char *send_buffer, *receive_buffer;

static unsigned char get_pattern_byte(int64_t index, int salt)
{
    return (index * 7 + index / 4093 + salt);
}

static void fill_pattern(unsigned char *bytes, int count, int salt)
{
    for (int i = 0; i < count; i++)
        bytes[i] = get_pattern_byte(i, salt);
}

static void verify_pattern(const unsigned char *bytes, int count, int stride, int salt)
{
    for (int i = 0; i < count; i++)
        if (bytes[(size_t)i * stride] != get_pattern_byte(i, salt))
            FAIL("byte %d of %d is wrong", i, count);
}

#if defined(__linux__)
static int count_descriptors(bool only_network)
{
    DIR *directory = opendir("/proc/self/fd");
    int count = 0;
    for (struct dirent *entry; (entry = readdir(directory));) {
        struct sockaddr_in6 address = {0};
        if (entry->d_name[0] != '.')
            getsockname((int)strtol(entry->d_name, NULL, 10), (struct sockaddr *)&address,
                        &(socklen_t){sizeof address});
        count += !only_network || address.sin6_family == AF_INET || address.sin6_family == AF_INET6;
    }
    closedir(directory);
    return count;
}

static int is_network_library(struct dl_phdr_info *library, size_t info_size, void *unused)
{
    (void)info_size, (void)unused;
    return strstr(library->dlpi_name, "libucp") || strstr(library->dlpi_name, "libfabric.so");
}
#endif

enum variant {
    POSTED_FIRST,
    UNEXPECTED,
    TRUNCATED,
    STRIDED_IN,
    STRIDED_OUT,
    SYNCHRONOUS,
    VARIANT_COUNT
};

/* Each rank sends to the next. */
static void send_to_next(MPI_Comm comm, int bytes, enum variant variant)
{
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, salt = bytes + (int)variant;
    int capacity = variant == TRUNCATED ? bytes / 3 : bytes, stride = variant == STRIDED_IN ? 2 : 1;
    MPI_Datatype strided_type;
    MPI_Type_create_resized(MPI_BYTE, 0, 2, &strided_type);
    MPI_Type_commit(&strided_type);
    for (int i = 0; i < bytes; i++)
        send_buffer[variant == STRIDED_OUT ? 2 * i : i] = get_pattern_byte(i, salt);
    receive_buffer[(size_t)capacity * stride] = 99;

    MPI_Request send, receive;
    MPI_Datatype receive_type = variant == STRIDED_IN ? strided_type : MPI_BYTE;
    if (variant != UNEXPECTED) {
        MPI_Irecv(receive_buffer, capacity, receive_type, previous, 0, comm, &receive);
        MPI_Barrier(comm);
    }
    (variant == SYNCHRONOUS ? MPI_Issend : MPI_Isend)(
        send_buffer, bytes, variant == STRIDED_OUT ? strided_type : MPI_BYTE, next, 0, comm, &send);
    if (variant == UNEXPECTED) {
        MPI_Probe(previous, 0, comm, MPI_STATUS_IGNORE);
        MPI_Irecv(receive_buffer, capacity, receive_type, previous, 0, comm, &receive);
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    memset(send_buffer, 0, bytes); /* the buffer is reusable */
    CHECK_ERROR(MPI_Wait(&receive, MPI_STATUS_IGNORE), capacity < bytes ? MPI_ERR_TRUNCATE : 0);
    verify_pattern(receive_buffer, capacity, stride, salt);
    CHECK_EQUAL(receive_buffer[(size_t)capacity * stride], 99);
    MPI_Type_free(&strided_type);
}

static void test_sizes(MPI_Comm comm)
{
    static const int sizes[] = {0, 1, 41, 7936, 16383, 16384, 40896, 40897, 65537, 524288, 524289};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        for (enum variant variant = 0; variant < VARIANT_COUNT; variant++)
            send_to_next(comm, sizes[i], variant);
    send_to_next(comm, MAX_BYTES, POSTED_FIRST);
}

/* All ranks connect simultaneously, on every VCI, and wait in another order than they sent. */
static void test_all_vcis(void)
{
    enum { BYTES = 100000 };
    MPI_Comm comms[COMM_COUNT];
    MPI_Request *requests = calloc(2 * (size_t)size * COMM_COUNT, sizeof(MPI_Request));
    int count = 0;
    for (int i = 0; i < COMM_COUNT; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
        fill_pattern(send_buffer + (size_t)i * BYTES, BYTES, i);
    }
    for (int i = 0; i < COMM_COUNT * size; i++) {
        int comm = i / size, peer = i % size;
        MPI_Irecv(receive_buffer + (size_t)i * BYTES, BYTES, MPI_BYTE, peer, 0, comms[comm],
                  &requests[count++]);
        MPI_Isend(send_buffer + (size_t)comm * BYTES, BYTES, MPI_BYTE, peer, 0, comms[comm],
                  &requests[count++]);
    }
    while (count > 0)
        MPI_Wait(&requests[--count], MPI_STATUS_IGNORE);
    for (int i = 0; i < COMM_COUNT * size; i++)
        verify_pattern(receive_buffer + (size_t)i * BYTES, BYTES, 1, i / size);
    for (int i = 0; i < COMM_COUNT; i++)
        MPI_Comm_free(&comms[i]);
    free(requests);
}

/* The sender stays outside MPI until the receiver signals that the messages have arrived. */
static void test_prompt_sends(int count, bool blocking)
{
    int last = size - 1, pid = getpid();
    MPI_Request requests[100];
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < count; i++) {
        if (rank == last)
            MPI_Recv(&pid, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else if (rank == 0 && blocking)
            MPI_Send(&pid, 1, MPI_INT, last, 0, MPI_COMM_WORLD);
        else if (rank == 0)
            MPI_Isend(&pid, 1, MPI_INT, last, 0, MPI_COMM_WORLD, &requests[i]);
    }
    if (rank == last)
        notify_process(pid);
    if (rank == 0) {
        wait_for_notification();
        MPI_Waitall(blocking ? 0 : count, requests, MPI_STATUSES_IGNORE);
    }
}

/* Ranks reinitialize at different times, so some send to a peer that is not running MPI. */
static void test_restarts(void)
{
    for (int round = 0; round < 4; round++) {
        MPI_Session session;
        usleep((rank + round) % 2 * 20000);
        MPI_Comm comm = open_session(&session, MPI_ERRORS_RETURN);
        send_to_next(comm, round % 2 ? 100000 : 8, UNEXPECTED);
        MPI_Comm_free(&comm);
        MPI_Session_finalize(&session);
    }
}

/* Rank 0 exits with input unread and output in flight, which closing a socket would destroy. */
static void test_early_exit(void)
{
    enum { MESSAGE_COUNT = 60, BYTES = 4000 };
    MPI_Session session;
    MPI_Comm comm = open_session(&session, MPI_ERRORS_RETURN);
    MPI_Barrier(comm);
    fill_pattern(send_buffer, BYTES, 5);
    for (int i = 0; rank == 0 && i < MESSAGE_COUNT; i++)
        MPI_Send(send_buffer, BYTES, MPI_BYTE, size - 1, 0, comm);
    if (rank == size - 1) {
        MPI_Request unmatched;
        usleep(50000);
        MPI_Isend(send_buffer, 1, MPI_BYTE, 0, 1, comm, &unmatched);
        MPI_Request_free(&unmatched);
        usleep(50000);
        for (int i = 0; i < MESSAGE_COUNT; i++) {
            CHECK_SUCCESS(MPI_Recv(receive_buffer, BYTES, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE));
            verify_pattern(receive_buffer, BYTES, 1, 5);
        }
    }
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
}

static void handle_fault(int number) { _Exit(number); }

int main(void)
{
    init_notifications();
    signal(SIGSEGV, handle_fault);
    send_buffer = malloc(MAX_BYTES);
    receive_buffer = malloc(MAX_BYTES + 1);
#if defined(__linux__)
    const char *network = getenv("TUTTI_NETWORK");
    const char *hosts = getenv("TUTTI_PRETEND_HOSTS");
    bool has_hosts = hosts && strcmp(hosts, "0") != 0;
    bool has_library = has_hosts && network && strcmp(network, "tcp") != 0;
    int files = count_descriptors(false), sockets = count_descriptors(true);
#endif

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK(signal(SIGSEGV, SIG_DFL) == handle_fault);
    test_all_vcis();
    MPI_Barrier(MPI_COMM_WORLD);
    test_sizes(MPI_COMM_WORLD);
#if defined(__linux__)
    CHECK_EQUAL(dl_iterate_phdr(is_network_library, NULL), has_library);
    CHECK(has_library || count_descriptors(true) - sockets <= (has_hosts ? size : 0));
#endif
    test_prompt_sends(3, false);
    test_prompt_sends(100, true);
    MPI_Finalize();
#if defined(__linux__)
    if (!has_library)
        CHECK_EQUAL(count_descriptors(false), files);
#endif

    usleep(20000); /* a peer that is still finalizing would keep the connection that we make */
    test_restarts();
    test_early_exit();
    free(send_buffer);
    free(receive_buffer);
}
