/* MPI_T: listings, control and performance variables, and events; also outside MPI's lifetime.
 * test: ranks=2 threaded env=TUTTI_VECTORS=baseline env=TUTTI_PRETEND_HOSTS=0 */
#include "check.h"

#include <pthread.h>
#include <unistd.h>

enum { NAME_SIZE = 128, MAX_ITEMS = 1024, LARGE_BYTES = 1 << 20 };

static int rank;
static MPI_T_pvar_session session;

static void count_members(int (*list)(int, int, int *), int category, int count, int *times_seen)
{
    int members[MAX_ITEMS];
    CHECK_SUCCESS(list(category, MAX_ITEMS, members));
    for (int i = 0; i < count; i++)
        times_seen[members[i]]++;
}

static void check_each_once(int (*get_count)(int *), const int *times_seen)
{
    int count;
    CHECK_SUCCESS(get_count(&count));
    for (int i = 0; i < MAX_ITEMS; i++)
        CHECK_EQUAL(times_seen[i], i < count);
}

static void test_categories(void)
{
    int count, seen[4][MAX_ITEMS] = {[3][0] = 1};
    MPI_T_category_get_num(&count);
    for (int i = 0; i < count; i++) {
        char name[NAME_SIZE];
        int length = NAME_SIZE, found, cvars, pvars, events, categories;
        MPI_T_category_get_info(i, name, &length, NULL, NULL, &cvars, &pvars, &categories);
        MPI_T_category_get_num_events(i, &events);
        MPI_T_category_get_index(name, &found);
        CHECK(found == i && length == (int)strlen(name) + 1);
        count_members(MPI_T_category_get_cvars, i, cvars, seen[0]);
        count_members(MPI_T_category_get_pvars, i, pvars, seen[1]);
        count_members(MPI_T_category_get_events, i, events, seen[2]);
        count_members(MPI_T_category_get_categories, i, categories, seen[3]);
    }
    check_each_once(MPI_T_cvar_get_num, seen[0]);
    check_each_once(MPI_T_pvar_get_num, seen[1]);
    check_each_once(MPI_T_event_get_num, seen[2]);
    check_each_once(MPI_T_category_get_num, seen[3]);
    CHECK_EQUAL(MPI_T_category_get_num_events(count, &count), MPI_T_ERR_INVALID_INDEX);
    CHECK_EQUAL(MPI_T_category_get_index("absent", &count), MPI_T_ERR_INVALID_NAME);
}

static MPI_T_cvar_handle allocate_cvar_handle(const char *name, MPI_T_enum *enumeration)
{
    int index, count;
    MPI_T_cvar_handle handle;
    CHECK_SUCCESS(MPI_T_cvar_get_index(name, &index));
    CHECK_SUCCESS(
        MPI_T_cvar_get_info(index, NULL, NULL, NULL, NULL, enumeration, NULL, NULL, NULL, NULL));
    CHECK_SUCCESS(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count));
    return handle;
}

static void test_cvars(void)
{
    MPI_T_enum enumeration;
    MPI_T_cvar_handle vectors = allocate_cvar_handle("TUTTI_VECTORS", &enumeration);
    char item_name[NAME_SIZE];
    int value, length = NAME_SIZE, off = 0;
    MPI_T_cvar_read(vectors, &value);
    MPI_T_enum_get_item(enumeration, value, &value, item_name, &length);
    CHECK_TEXT(item_name, "baseline");
    CHECK_EQUAL(MPI_T_cvar_write(vectors, &value), MPI_T_ERR_CVAR_SET_NEVER);
    MPI_T_cvar_handle_free(&vectors);
    CHECK_EQUAL(MPI_T_cvar_read(vectors, &value), MPI_T_ERR_INVALID_HANDLE);
    CHECK_SUCCESS(MPI_T_cvar_write(allocate_cvar_handle("TUTTI_KERNEL_COPY", NULL), &off));
}

static MPI_T_pvar_handle allocate_pvar_handle(const char *name, int class)
{
    int index, count;
    MPI_T_pvar_handle handle;
    CHECK_SUCCESS(MPI_T_pvar_get_index(name, class, &index));
    CHECK_SUCCESS(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    return handle;
}

static unsigned long long read_pvar(MPI_T_pvar_handle handle)
{
    unsigned long long value;
    CHECK_SUCCESS(MPI_T_pvar_read(session, handle, &value));
    return value;
}

static void exchange_bytes(MPI_Comm comm, int tag, int bytes)
{
    static char sent[LARGE_BYTES], received[LARGE_BYTES];
    int size, comm_rank;
    MPI_Comm_size(comm, &size);
    MPI_Comm_rank(comm, &comm_rank);
    MPI_Sendrecv(sent, bytes, MPI_BYTE, size - 1 - comm_rank, tag, received, bytes, MPI_BYTE,
                 size - 1 - comm_rank, tag, comm, MPI_STATUS_IGNORE);
}

static void test_counters(void)
{
    MPI_T_pvar_handle sends = allocate_pvar_handle("eager_sends", MPI_T_PVAR_CLASS_COUNTER);
    MPI_T_pvar_handle large = allocate_pvar_handle("rendezvous_bytes", MPI_T_PVAR_CLASS_AGGREGATE);
    MPI_T_pvar_handle shared =
        allocate_pvar_handle("shared_memory_bytes", MPI_T_PVAR_CLASS_AGGREGATE);
    MPI_T_pvar_handle kernel =
        allocate_pvar_handle("kernel_copy_bytes", MPI_T_PVAR_CLASS_AGGREGATE);
    exchange_bytes(MPI_COMM_WORLD, 0, 8);
    MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES);
    exchange_bytes(MPI_COMM_WORLD, 0, 8);
    exchange_bytes(MPI_COMM_WORLD, 0, 100);
    exchange_bytes(MPI_COMM_WORLD, 0, LARGE_BYTES);
    MPI_T_pvar_stop(session, MPI_T_PVAR_ALL_HANDLES);
    exchange_bytes(MPI_COMM_WORLD, 0, 8);
    CHECK_EQUAL(read_pvar(large), LARGE_BYTES);
    CHECK_EQUAL(read_pvar(shared), LARGE_BYTES + 108);
    CHECK_EQUAL(read_pvar(kernel), 0);

    unsigned long long value;
    MPI_T_pvar_readreset(session, sends, &value);
    CHECK(value == 2 && read_pvar(sends) == 0);
    MPI_T_pvar_write(session, sends, &value);
    CHECK_EQUAL(read_pvar(sends), 2);

    MPI_T_pvar_session other;
    MPI_T_pvar_session_create(&other);
    CHECK_EQUAL(MPI_T_pvar_reset(other, sends), MPI_T_ERR_INVALID_HANDLE);
    MPI_T_pvar_session_free(&other);
    CHECK_EQUAL(MPI_T_pvar_reset(other, sends), MPI_T_ERR_INVALID_SESSION);
}

/* Rank 1 delays its sends until rank 0 has slept. */
static void test_time_asleep(void)
{
    MPI_T_pvar_handle asleep = allocate_pvar_handle("time_asleep", MPI_T_PVAR_CLASS_TIMER);
    MPI_T_pvar_start(session, asleep);
    for (int slept = 0; !slept; MPI_Bcast(&slept, 1, MPI_INT, 0, MPI_COMM_WORLD)) {
        usleep(rank * 20000);
        exchange_bytes(MPI_COMM_WORLD, 0, 0);
        slept = read_pvar(asleep) > 0;
    }
}

static void test_depths(MPI_T_pvar_handle unexpected)
{
    enum { COUNT = 300 };
    MPI_T_pvar_handle posted = allocate_pvar_handle("posted_queue_depth", MPI_T_PVAR_CLASS_LEVEL);
    CHECK_EQUAL(MPI_T_pvar_start(session, posted), MPI_T_ERR_PVAR_NO_STARTSTOP);
    CHECK_EQUAL(MPI_T_pvar_reset(session, posted), MPI_T_ERR_PVAR_NO_WRITE);
    MPI_Request requests[COUNT];
    for (int i = 0; i < COUNT; i++)
        MPI_Irecv(NULL, 0, MPI_INT, 0, i, MPI_COMM_SELF, &requests[i]);
    for (int i = 0; i < 3; i++)
        MPI_Send(NULL, 0, MPI_INT, 0, COUNT + i, MPI_COMM_SELF);
    MPI_Probe(0, COUNT + 2, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    CHECK_EQUAL(read_pvar(posted), COUNT);
    CHECK_EQUAL(read_pvar(unexpected), 3);
    for (int i = 0; i < COUNT; i++)
        MPI_Send(NULL, 0, MPI_INT, 0, i, MPI_COMM_SELF);
    MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    CHECK_EQUAL(read_pvar(posted), 0);
}

/* Callbacks run one at a time, so this needs no lock. */
struct event_counts {
    MPI_Count events, dropped, last_timestamp;
    int freed;
    struct {
        int rank, tag;
        int64_t bytes;
    } last;
};

static void on_event(MPI_T_event_instance event, MPI_T_event_registration registration,
                     MPI_T_cb_safety safety, void *state)
{
    (void)registration;
    struct event_counts *counts = state;
    MPI_Count time;
    int tag, source;
    MPI_T_event_get_timestamp(event, &time);
    MPI_T_event_get_source(event, &source);
    MPI_T_event_copy(event, &counts->last);
    MPI_T_event_read(event, 1, &tag);
    CHECK(safety == MPI_T_CB_REQUIRE_NONE && source == 0 && !counts->freed);
    CHECK(time >= counts->last_timestamp && tag == counts->last.tag);
    counts->last_timestamp = time;
    counts->events++;
}

static void on_drop(MPI_Count count, MPI_T_event_registration registration, int source,
                    MPI_T_cb_safety safety, void *state)
{
    (void)registration, (void)source, (void)safety;
    ((struct event_counts *)state)->dropped += count;
}

static void on_free(MPI_T_event_registration registration, MPI_T_cb_safety safety, void *state)
{
    (void)registration, (void)safety;
    ((struct event_counts *)state)->freed++;
}

static MPI_T_event_registration register_callbacks(const char *name, struct event_counts *counts)
{
    int index;
    MPI_T_event_registration handle;
    CHECK_SUCCESS(MPI_T_event_get_index(name, &index));
    CHECK_SUCCESS(MPI_T_event_handle_alloc(index, NULL, MPI_INFO_NULL, &handle));
    MPI_T_event_register_callback(handle, MPI_T_CB_REQUIRE_NONE, MPI_INFO_NULL, counts, on_event);
    MPI_T_event_set_dropped_handler(handle, on_drop);
    return handle;
}

static void test_events(void)
{
    struct event_counts counts = {0};
    MPI_T_event_registration handle = register_callbacks("match", &counts);
    MPI_T_source_get_timestamp(0, &counts.last_timestamp);
    exchange_bytes(MPI_COMM_WORLD, 42, 24);
    for (int flag; counts.events == 0;)
        MPI_Iprobe(0, 9999, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    CHECK(counts.last.rank == !rank && counts.last.tag == 42 && counts.last.bytes == 24);
    MPI_T_event_handle_free(handle, &counts, on_free);
    exchange_bytes(MPI_COMM_WORLD, 0, 0);
    CHECK(counts.events == 1 && counts.freed == 1);
    CHECK_EQUAL(MPI_T_event_handle_free(handle, NULL, NULL), MPI_T_ERR_INVALID_HANDLE);
}

enum { SEND_COUNT = 6000 };

static void *send_to_self(void *comm)
{
    for (int i = 0; i < SEND_COUNT; i++)
        MPI_Send(NULL, 0, MPI_INT, 0, 0, comm);
    return NULL;
}

static void test_dropped_events_are_counted(void)
{
    struct event_counts counts = {0};
    MPI_Comm other;
    pthread_t thread;
    MPI_Comm_dup(MPI_COMM_SELF, &other);
    MPI_T_event_registration handle = register_callbacks("eager_send", &counts);
    pthread_create(&thread, NULL, send_to_self, other);
    send_to_self(MPI_COMM_SELF);
    pthread_join(thread, NULL);
    MPI_T_event_handle_free(handle, &counts, on_free);
    CHECK_EQUAL(counts.events + counts.dropped, 2 * SEND_COUNT);
}

int main(void)
{
    int provided;
    CHECK_EQUAL(MPI_T_cvar_get_num(&provided), MPI_T_ERR_NOT_INITIALIZED);
    MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided);
    test_categories();
    test_cvars();
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle unexpected =
        allocate_pvar_handle("unexpected_queue_depth", MPI_T_PVAR_CLASS_LEVEL);
    CHECK_EQUAL(read_pvar(unexpected), 0);

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    /* Rank 1 sends nothing until rank 0 has counted its queues. */
    if (rank == 0)
        test_depths(unexpected);
    MPI_Bcast(&provided, 1, MPI_INT, 0, MPI_COMM_WORLD);
    test_counters();
    test_time_asleep();
    test_events();
    test_dropped_events_are_counted();
    static struct event_counts unfreed_counts;
    register_callbacks("eager_send", &unfreed_counts);
    exchange_bytes(MPI_COMM_WORLD, 0, 0);
    MPI_Finalize();

    CHECK(unfreed_counts.events > 0 && read_pvar(unexpected) == 0);
    test_categories();
    CHECK_SUCCESS(MPI_T_finalize());
    CHECK_EQUAL(MPI_T_finalize(), MPI_T_ERR_NOT_INITIALIZED);
}
