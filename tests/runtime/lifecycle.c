/* Initialization and finalization scenarios, one per process. exit_status.sh runs those whose
 * result is an exit status or output.
 * test: arg=cancel_after_session env=TUTTI_NETWORK=tcp ranks=2
 * test: arg=atexit
 * test: arg=atexit ranks=3
 * test: arg=two_libraries ranks=2 threaded
 * test: arg=concurrent_init ranks=2 threaded
 * test: arg=callbacks ranks=2
 * test: arg=failing_callback ranks=2
 * test: arg=freed_requests ranks=2
 * test: arg=sessions
 * test: arg=sessions ranks=3 quick
 * test: arg=threaded_sessions ranks=2 threaded
 * test: arg=process_state unsanitized linux
 * test: arg=process_state ranks=2 unsanitized linux
 * test: arg=children ranks=2 linux */
#include "system.h"

#include <pthread.h>
#include <stdatomic.h>
#if defined(__linux__)
#include <dirent.h>
#include <sys/wait.h>
#endif

static const char *program;

static int query_int(int (*query)(int *))
{
    int result;
    CHECK_SUCCESS(query(&result));
    return result;
}

static int get_rank(MPI_Comm comm)
{
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

static int check_usable(MPI_Comm comm)
{
    int size, one = 1, sum;
    MPI_Comm_size(comm, &size);
    CHECK_SUCCESS(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm));
    CHECK_EQUAL(sum, size);
    return size;
}

static void set_delete_callback(MPI_Comm comm, MPI_Comm_delete_attr_function *function,
                                intptr_t value)
{
    int keyval;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, function, &keyval, NULL);
    MPI_Comm_set_attr(comm, keyval, (void *)value);
    MPI_Comm_free_keyval(&keyval);
}

static void run_in_threads(int count, void *(*function)(void *))
{
    pthread_t threads[8];
    for (intptr_t i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, function, (void *)i);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static void finalize_at_exit(void)
{
    check_usable(MPI_COMM_WORLD);
    CHECK_SUCCESS(MPI_Finalize());
    CHECK(query_int(MPI_Finalized));
}

static void test_atexit(void)
{
    atexit(finalize_at_exit);
    MPI_Init(NULL, NULL);
}

static void *init_library(void *index)
{
    int required = index ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, provided;
    CHECK(!query_int(MPI_Finalized));
    CHECK_SUCCESS(MPI_Init_thread(NULL, NULL, required, &provided));
    CHECK(provided >= required && query_int(MPI_Initialized) && query_int(MPI_Is_thread_main));
    CHECK_EQUAL(get_rank(MPI_COMM_SELF), 0);
    return NULL;
}

static void *finalize_or_poll(void *index)
{
    if (index)
        MPI_Finalize();
    while (!query_int(MPI_Finalized))
        CHECK(query_int(MPI_Initialized) && sched_yield() == 0);
    return NULL;
}

static void test_two_libraries(void)
{
    CHECK(!query_int(MPI_Initialized));
    run_in_threads(4, init_library);
    CHECK(!query_int(MPI_Is_thread_main));
    CHECK_EQUAL(query_int(MPI_Query_thread), MPI_THREAD_MULTIPLE);
    for (int i = 0; i < 2; i++) {
        MPI_Finalize();
        CHECK(!query_int(MPI_Finalized));
        check_usable(MPI_COMM_WORLD);
    }
    run_in_threads(3, finalize_or_poll);
}

/* One thread is in MPI calls at MPI_THREAD_SINGLE while the other calls MPI_Init_thread. */
static void *receive_or_init(void *is_second)
{
    int provided, token = 0;
    if (is_second) {
        MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
        CHECK_EQUAL(provided, MPI_THREAD_MULTIPLE);
    }
    for (int round = 0; round < 500; round++) {
        if (is_second)
            MPI_Ssend(&round, 1, MPI_INT, get_rank(MPI_COMM_WORLD), 0, MPI_COMM_WORLD);
        else
            MPI_Recv(&token, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(is_second || token == round);
    }
    return NULL;
}

static void test_concurrent_init(void)
{
    MPI_Init(NULL, NULL);
    CHECK_EQUAL(query_int(MPI_Query_thread), MPI_THREAD_SINGLE);
    run_in_threads(2, receive_or_init);
    MPI_Finalize();
    MPI_Finalize();
    CHECK(query_int(MPI_Finalized));
}

static int callback_count;

static int check_callback_order(MPI_Comm comm, int keyval, void *position, void *state)
{
    (void)comm, (void)keyval, (void)state;
    CHECK_EQUAL(callback_count++, (intptr_t)position);
    CHECK(!query_int(MPI_Finalized));
    MPI_Init(NULL, NULL);
    check_usable(MPI_COMM_WORLD);
    return MPI_Finalize();
}

static void test_callbacks(void)
{
    MPI_Comm leaked;
    MPI_Init(NULL, NULL);
    MPI_Comm_dup(MPI_COMM_WORLD, &leaked);
    set_delete_callback(leaked, check_callback_order, -1);
    for (int position = 2; position >= 0; position--)
        set_delete_callback(MPI_COMM_SELF, check_callback_order, position);
    set_delete_callback(MPI_COMM_WORLD, check_callback_order, 3);
    MPI_Finalize();
    CHECK(callback_count == 4 && query_int(MPI_Finalized));
}

static int fail_once(MPI_Comm comm, int keyval, void *value, void *state)
{
    (void)comm, (void)keyval, (void)value, (void)state;
    return callback_count++ ? MPI_SUCCESS : MPI_ERR_IO;
}

static void test_failing_callback(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    set_delete_callback(MPI_COMM_SELF, fail_once, 0);
    CHECK_ERROR(MPI_Finalize(), MPI_ERR_IO);
    CHECK(!query_int(MPI_Finalized));
    CHECK_SUCCESS(MPI_Finalize());
}

static int print_size(MPI_Comm comm, int keyval, void *value, void *state)
{
    (void)comm, (void)keyval, (void)value, (void)state;
    printf("finalizing %d ranks\n", check_usable(MPI_COMM_WORLD));
    return MPI_SUCCESS;
}

static void test_unmatched_init(void)
{
    MPI_Init(NULL, NULL);
    MPI_Init(NULL, NULL);
    set_delete_callback(MPI_COMM_SELF, print_size, 0);
    MPI_Finalize();
}

static void test_failure_after_unmatched_init(void)
{
    test_unmatched_init();
    if (get_rank(MPI_COMM_WORLD) == 1)
        exit(7);
    MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void test_freed_requests(void)
{
    enum { BYTES = 4 << 20 };
    static char sent[BYTES], received[BYTES];
    MPI_Request request;
    MPI_Init(NULL, NULL);
    int rank = get_rank(MPI_COMM_WORLD);
    memset(sent, 'a' + rank, BYTES);
    MPI_Isend(sent, BYTES, MPI_CHAR, !rank, 0, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
    MPI_Irecv(received, BYTES, MPI_CHAR, !rank, 0, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
    MPI_Finalize();
    memset(sent, 'a' + !rank, BYTES);
    CHECK(memcmp(sent, received, BYTES) == 0);
}

static MPI_Comm open_session(MPI_Session *session, const char *tag)
{
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return comm;
}

/* The send is freed while active, and the session frees the communicator. */
static void use_sessions(int count, const char *tag, MPI_Datatype pair)
{
    enum { PAIRS = 10000 };
    int *sent = calloc(4 * PAIRS, sizeof *sent), *received = sent + 2 * PAIRS;
    for (int round = 0; round < count; round++) {
        MPI_Session session;
        MPI_Request request;
        MPI_Comm comm = open_session(&session, tag);
        sent[2 * PAIRS - 1] = round;
        MPI_Isend(sent, PAIRS, pair, (get_rank(comm) + 1) % check_usable(comm), 0, comm, &request);
        MPI_Request_free(&request);
        MPI_Recv(received, PAIRS, pair, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
        CHECK_EQUAL(received[2 * PAIRS - 1], round);
        MPI_Session_finalize(&session);
        CHECK(session == MPI_SESSION_NULL);
    }
    free(sent);
}

static void test_sessions(void)
{
    MPI_Session session;
    MPI_Datatype pair;
    open_session(&session, "first");
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_commit(&pair);
    MPI_Session_finalize(&session);
    use_sessions(10, "before", pair);
    CHECK(!query_int(MPI_Initialized) && !query_int(MPI_Finalized));

    MPI_Init(NULL, NULL);
    use_sessions(5, "during", pair);
    MPI_Comm session_comm = open_session(&session, "across");
    MPI_Finalize();
    check_usable(session_comm);
    MPI_Session_finalize(&session);
    use_sessions(10, "after", pair);
    CHECK(query_int(MPI_Finalized));
}

/* The receiver has exited before the sender cancels. */
static void test_cancel_after_session(void)
{
    MPI_Session session;
    MPI_Comm comm = open_session(&session, "cancel");
    pid_t receiver = getpid();
    MPI_Bcast(&receiver, sizeof receiver, MPI_BYTE, 1, comm);
    if (get_rank(comm) == 0) {
        MPI_Request request;
        MPI_Status status;
        int cancelled;
        MPI_Issend(NULL, 0, MPI_INT, 1, 0, comm, &request);
        wait_for_process_exit((int)receiver);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(cancelled);
    }
    MPI_Session_finalize(&session);
}

static void *use_own_sessions(void *index)
{
    const char *tags[] = {"zero", "one", "two"};
    use_sessions(10, tags[(intptr_t)index], MPI_2INT);
    return NULL;
}

static void test_threaded_sessions(void) { run_in_threads(3, use_own_sessions); }

static void ignore_error(MPI_Comm *comm, int *code, ...) { (void)comm, (void)code; }
static void ignore_operands(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)in, (void)inout, (void)count, (void)type;
}

static void test_leaks(void)
{
    static int value;
    MPI_Comm comm;
    MPI_Group group;
    MPI_Datatype type;
    MPI_Op op;
    MPI_Info info;
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Message message;
    int keyval, class, keys;
    void *block;
    MPI_Init(NULL, NULL);
    MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &comm);
    MPI_Comm_dup(comm, &comm);
    check_usable(comm);
    MPI_Comm_set_name(comm, "leaked");
    MPI_Comm_group(comm, &group);
    MPI_Type_vector(1, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(ignore_operands, 1, &op);
    MPI_Info_create(&info);
    MPI_Info_set(info, "key", "value");
    MPI_Comm_create_errhandler(ignore_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, &keyval, NULL);
    MPI_Type_set_attr(type, keyval, NULL);
    set_delete_callback(comm, check_callback_order, -1);
    MPI_Add_error_class(&class);
    MPI_Add_error_string(class, "leaked");
    MPI_Alloc_mem(100, MPI_INFO_NULL, &block);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    MPI_Recv_init(&value, 1, type, 0, 0, comm, &request);
    MPI_Irecv(&value, 1, type, 0, 1, comm, &request);
    for (int tag = 2; tag < 4; tag++)
        MPI_Bsend(&keyval, 1, MPI_INT, get_rank(comm), tag, comm);
    MPI_Mprobe(MPI_ANY_SOURCE, 2, comm, &message, MPI_STATUS_IGNORE);
    MPI_Finalize();

    CHECK_SUCCESS(MPI_Info_get_nkeys(info, &keys));
    CHECK_EQUAL(keys, 1);
    CHECK_SUCCESS(MPI_Errhandler_free(&handler));
    memset(block, 1, 100);
}

static void test_size(void)
{
    MPI_Init(NULL, NULL);
    printf("%d\n", check_usable(MPI_COMM_WORLD));
    MPI_Finalize();
}

#if defined(__linux__)
static int count_entries(const char *path)
{
    int count = 0;
    DIR *directory = opendir(path);
    CHECK(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static int count_shared_mappings(void)
{
    int count = 0;
    char line[4096], access[5];
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    while (fgets(line, sizeof line, maps))
        count += sscanf(line, "%*s %4s", access) == 1 && access[3] == 's';
    fclose(maps);
    return count;
}

/* A hash of the environment, the signal handlers and the signal mask. */
static uint64_t hash_process_state(void)
{
    uint64_t hash = 0;
    for (char **variable = environ; *variable; variable++)
        for (const char *character = *variable; *character; character++)
            hash = random_next(&hash) + (unsigned char)*character;
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        hash = random_next(&hash) + (uintptr_t)action.sa_handler + sigismember(&mask, number);
    }
    return hash;
}

static void test_process_state(void)
{
    uint64_t before = hash_process_state();
    int files = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
    int mappings = count_shared_mappings();
    MPI_Init(NULL, NULL);
    check_usable(MPI_COMM_WORLD);
    CHECK(hash_process_state() == before);
    MPI_Finalize();
    CHECK(hash_process_state() == before);
    CHECK_EQUAL(count_entries("/proc/self/fd"), files);
    CHECK_EQUAL(count_entries("/proc/self/task"), threads);
    CHECK_EQUAL(count_shared_mappings(), mappings);
}

static void check_output(const char *command, const char *expected)
{
    char output[64] = "";
    FILE *child = popen(command, "r");
    CHECK(child && fread(output, 1, sizeof output - 1, child) > 0);
    CHECK_EQUAL(pclose(child), 0);
    CHECK_TEXT(output, expected);
}

static void finalize_unchecked(void) { MPI_Finalize(); }

static void test_children(void)
{
    MPI_Init(NULL, NULL);
    atexit(finalize_unchecked);
    int status;
    pid_t child = fork();
    if (child == 0)
        exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    check_usable(MPI_COMM_WORLD);

    setenv("PROGRAM", program, 1);
    CHECK_EQUAL(WEXITSTATUS(system("exit 5")), 5);
    check_output("\"$PROGRAM\" size", "1\n");
    check_output("mpiexec -n 3 \"$PROGRAM\" size", "3\n3\n3\n");
    CHECK_EQUAL(check_usable(MPI_COMM_WORLD), 2);
}
#endif

static void test_truncation(void)
{
    int values[8] = {0};
    MPI_Init(NULL, NULL);
    if (get_rank(MPI_COMM_WORLD) == 0)
        MPI_Send(values, 8, MPI_INT, 1, 7, MPI_COMM_WORLD);
    else
        MPI_Recv(values, 4, MPI_INT, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
}

static void test_out_of_order(void)
{
    int size;
    CHECK_ERROR(MPI_Finalize(), MPI_ERR_OTHER);
    CHECK(MPI_Comm_size(MPI_COMM_WORLD, &size) != MPI_SUCCESS);
    CHECK_ERROR(MPI_Init_thread(NULL, NULL, 3, &size), MPI_ERR_ARG);
    CHECK_SUCCESS(MPI_Init(NULL, NULL));
    CHECK_ERROR(MPI_Send(NULL, 0, MPI_INT, 99, 0, MPI_COMM_WORLD), MPI_ERR_RANK);
    CHECK_SUCCESS(MPI_Finalize());
    CHECK(MPI_Comm_size(MPI_COMM_WORLD, &size) != MPI_SUCCESS);
    CHECK_ERROR(MPI_Finalize(), MPI_ERR_OTHER);
    CHECK_ERROR(MPI_Init(NULL, NULL), MPI_ERR_OTHER);
}

int main(int argc, char **argv)
{
#define SCENARIO(name)     \
    {                      \
#name, test_##name \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        SCENARIO(atexit),
        SCENARIO(two_libraries),
        SCENARIO(concurrent_init),
        SCENARIO(callbacks),
        SCENARIO(failing_callback),
        SCENARIO(unmatched_init),
        SCENARIO(failure_after_unmatched_init),
        SCENARIO(freed_requests),
        SCENARIO(sessions),
        SCENARIO(cancel_after_session),
        SCENARIO(threaded_sessions),
        SCENARIO(leaks),
        SCENARIO(size),
        SCENARIO(truncation),
        SCENARIO(out_of_order),
#if defined(__linux__)
        SCENARIO(process_state),
        SCENARIO(children),
#endif
    };
    program = argv[0];
    for (size_t i = 0; argc == 2 && i < sizeof scenarios / sizeof *scenarios; i++) {
        if (strcmp(argv[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            return 0;
        }
    }
    FAIL("argv[1] must name a scenario");
}
