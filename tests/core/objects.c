/* Infos, error codes and handlers, attributes, sessions' queries and the environment.
 * test: ranks=2 threaded arg=a arg=b env=TUTTI_INITIAL_ERRHANDLER=mpi_errors_return env=TUTTI_PRETEND_HOSTS=0 */
#include "check.h"

#include <pthread.h>

/* NULL if the key is not set. Valid until this thread's next call. */
static const char *get_info_value(MPI_Info info, const char *key)
{
    static _Thread_local char value[MPI_MAX_INFO_VAL + 1];
    int length = sizeof value, flag;
    CHECK_SUCCESS(MPI_Info_get_string(info, key, &length, value, &flag));
    return flag ? value : NULL;
}

static MPI_Info create_info(const char *key, const char *value)
{
    MPI_Info info;
    MPI_Info_create(&info);
    CHECK_SUCCESS(MPI_Info_set(info, key, value));
    return info;
}

static const char *get_error_string(int code)
{
    static char text[MPI_MAX_ERROR_STRING];
    int length;
    CHECK_SUCCESS(MPI_Error_string(code, text, &length));
    CHECK_EQUAL(length, strlen(text));
    return text;
}

static void test_info(void)
{
    MPI_Info info = create_info("a", "1"), copy;
    MPI_Info_set(info, "b", "2");
    MPI_Info_set(info, "c", "three");
    MPI_Info_set(info, "a", "4");
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "b");
    CHECK_ERROR(MPI_Info_delete(info, "b"), MPI_ERR_INFO_NOKEY);
    CHECK_TEXT(get_info_value(copy, "b"), "2");
    CHECK_TEXT(get_info_value(info, "a"), "4");

    char text[MPI_MAX_INFO_VAL + 2];
    int length = 3, flag;
    MPI_Info_get_nthkey(info, 1, text);
    CHECK_TEXT(text, "c");
    CHECK_ERROR(MPI_Info_get_nthkey(info, 2, text), MPI_ERR_ARG);
    MPI_Info_get_string(info, "c", &length, text, &flag);
    CHECK(length == 6 && strcmp(text, "th") == 0);
    MPI_Info_get(info, "c", 3, text, &flag);
    CHECK_TEXT(text, "thr");
    MPI_Info_get_valuelen(info, "c", &length, &flag);
    CHECK_EQUAL(length, 5);

    memset(text, 'x', sizeof text);
    text[MPI_MAX_INFO_VAL + 1] = '\0';
    CHECK_ERROR(MPI_Info_set(info, "long", text), MPI_ERR_INFO_VALUE);
    CHECK_SUCCESS(MPI_Info_set(info, "long", text + 1));
    CHECK_TEXT(get_info_value(info, "long"), text + 1);
    text[MPI_MAX_INFO_KEY] = '\0';
    CHECK_ERROR(MPI_Info_set(info, text, ""), MPI_ERR_INFO_KEY);
    CHECK_SUCCESS(MPI_Info_set(info, text + 1, ""));

    MPI_Info stale = info;
    MPI_Info_free(&info);
    MPI_Info_free(&copy);
    MPI_Info_create_env(0, NULL, &info);
    CHECK_TEXT(get_info_value(info, "argv"), "a b");
    CHECK_ERROR(MPI_Info_set(stale, "a", "1"), MPI_ERR_INFO);
    MPI_Info_free(&info);
}

static void test_many_handles(void)
{
    enum { COUNT = 5000 };
    static MPI_Info infos[COUNT];
    char number[16];
    for (int i = 0; i < COUNT; i++) {
        snprintf(number, sizeof number, "%d", i);
        infos[i] = create_info("number", number);
    }
    for (int i = 0; i < COUNT; i++) {
        MPI_Info same = MPI_Info_fromint(MPI_Info_toint(infos[i]));
        CHECK_EQUAL(strtol(get_info_value(same, "number"), NULL, 10), i);
        MPI_Info_free(&infos[i]);
    }
}

static int predefined(int keyval)
{
    int *value, flag;
    MPI_Comm_get_attr(MPI_COMM_WORLD, keyval, &value, &flag);
    CHECK(flag);
    return *value;
}

static void test_codes(void)
{
    int class, code, found;
    for (class = MPI_SUCCESS; class <= MPI_ERR_ABI; class ++) {
        CHECK_ERROR(class, class);
        CHECK(*get_error_string(class));
    }
    CHECK_ERROR(MPI_T_ERR_PVAR_NO_ATOMIC, MPI_T_ERR_PVAR_NO_ATOMIC);
    CHECK_ERROR(MPI_Error_class(-1, &found), MPI_ERR_ARG);

    int first = MPI_Info_delete(MPI_INFO_ENV, "absent");
    CHECK_TEXT(get_error_string(first), "MPI_Info_delete: the key \"absent\" is not set");
    for (int i = 0; i < 1000; i++)
        CHECK(MPI_Error_class(-1, &found) <= MPI_ERR_LASTCODE);
    CHECK_TEXT(get_error_string(first), "MPI_Info_delete: the key \"absent\" is not set");

    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    CHECK_EQUAL(predefined(MPI_LASTUSEDCODE), class);
    CHECK_ERROR(code, class);
    CHECK_TEXT(get_error_string(code), "");
    MPI_Add_error_string(code, "100% wrong");
    CHECK_TEXT(get_error_string(code), "100% wrong");
    CHECK_ERROR(MPI_Add_error_string(MPI_ERR_IO, "mine"), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Add_error_code(code, &found), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Remove_error_class(class), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Remove_error_code(code), MPI_ERR_ARG);
    CHECK_SUCCESS(MPI_Remove_error_string(code));
    CHECK_SUCCESS(MPI_Remove_error_code(code));
    MPI_Add_error_string(class, "a class");
    CHECK_ERROR(MPI_Remove_error_class(class), MPI_ERR_ARG);
    CHECK_SUCCESS(MPI_Remove_error_string(class));
    CHECK_SUCCESS(MPI_Remove_error_class(class));
    CHECK_ERROR(MPI_Remove_error_class(class), MPI_ERR_ARG);
    CHECK_EQUAL(predefined(MPI_LASTUSEDCODE), MPI_ERR_LASTCODE);
}

static void *raised_on;
static void record_comm_error(MPI_Comm *comm, int *code, ...) { raised_on = *code ? *comm : NULL; }
static void record_session_error(MPI_Session *session, int *code, ...)
{
    raised_on = *code ? *session : NULL;
}

static void clear_error_code(MPI_Comm *comm, int *code, ...)
{
    (void)comm;
    *code = MPI_SUCCESS;
}

static void test_handlers(void)
{
    MPI_Errhandler handler;
    MPI_Comm parent, child;
    MPI_Comm_create_errhandler(record_comm_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    CHECK_ERROR(MPI_Free_mem(&child), MPI_ERR_BASE);
    CHECK(raised_on == MPI_COMM_WORLD);
    MPI_Comm_dup(MPI_COMM_WORLD, &parent);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_dup(parent, &child);
    MPI_Comm_free(&parent);
    CHECK_ERROR(MPI_Send(NULL, 0, MPI_INT, 0, -5, child), MPI_ERR_TAG);
    CHECK(raised_on == child);
    CHECK_ERROR(MPI_Free_mem(&child), MPI_ERR_BASE);
    CHECK(raised_on == MPI_COMM_SELF);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_create_errhandler(clear_error_code, &handler);
    MPI_Comm_set_errhandler(child, handler);
    MPI_Errhandler_free(&handler);
    CHECK_SUCCESS(MPI_Send(NULL, 0, MPI_INT, 0, -5, child));
    MPI_Comm_set_errhandler(child, MPI_ERRORS_RETURN);

    MPI_Session_create_errhandler(record_session_error, &handler);
    CHECK_ERROR(MPI_Comm_set_errhandler(child, handler), MPI_ERR_ERRHANDLER);
    MPI_Comm_free(&child);
    MPI_Session session;
    MPI_Group group;
    MPI_Info hints = create_info("thread_level", "some");
    CHECK_ERROR(MPI_Session_init(hints, handler, &session), MPI_ERR_INFO_VALUE);
    CHECK(raised_on == MPI_SESSION_NULL);
    MPI_Session_init(MPI_INFO_NULL, handler, &session);
    CHECK_ERROR(MPI_Group_from_session_pset(session, "mpi://WORD", &group), MPI_ERR_ARG);
    CHECK(raised_on == session);
    MPI_Session_finalize(&session);
    MPI_Errhandler_free(&handler);
    MPI_Info_free(&hints);
}

static char deleted[16];
static int callback_error;

static int copy_next(MPI_Comm comm, int keyval, void *state, void *value, void *copy, int *flag)
{
    (void)comm, (void)keyval, (void)state;
    *(char **)copy = (char *)value + 1;
    *flag = 1;
    return callback_error;
}

static int record_deletion(MPI_Comm comm, int keyval, void *value, void *state)
{
    (void)comm, (void)keyval, (void)state;
    if (!callback_error)
        deleted[strlen(deleted)] = *(char *)value;
    return callback_error;
}

static void test_attributes(void)
{
    int copied, shared, dropped, for_types, flag;
    char *value;
    MPI_Comm comm, copy;
    MPI_Comm_create_keyval(copy_next, record_deletion, &copied, NULL);
    MPI_Keyval_create(MPI_DUP_FN, record_deletion, &shared, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, record_deletion, &dropped, NULL);
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, &for_types, NULL);
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    MPI_Comm_set_attr(comm, shared, "x");
    MPI_Comm_set_attr(comm, copied, "ab");
    MPI_Comm_set_attr(comm, dropped, "d");
    MPI_Attr_put(comm, shared, "s");
    CHECK_ERROR(MPI_Comm_set_attr(comm, for_types, NULL), MPI_ERR_KEYVAL);
    CHECK_ERROR(MPI_Comm_set_attr(comm, MPI_TAG_UB, NULL), MPI_ERR_KEYVAL);
    CHECK_ERROR(MPI_Comm_free_keyval(&for_types), MPI_ERR_KEYVAL);

    callback_error = MPI_ERR_QUOTA;
    CHECK_ERROR(MPI_Comm_dup(comm, &copy), MPI_ERR_QUOTA);
    CHECK_ERROR(MPI_Comm_delete_attr(comm, shared), MPI_ERR_QUOTA);
    CHECK_ERROR(MPI_Comm_free(&comm), MPI_ERR_QUOTA);
    MPI_Attr_get(comm, shared, &value, &flag);
    CHECK(flag && *value == 's');
    callback_error = MPI_SUCCESS;

    int stale = copied;
    MPI_Comm_free_keyval(&copied);
    MPI_Comm_dup(comm, &copy);
    MPI_Comm_free(&comm);
    MPI_Comm_free(&copy);
    CHECK_TEXT(deleted, "xsdasb");
    CHECK_ERROR(MPI_Comm_get_attr(MPI_COMM_SELF, stale, &value, &flag), MPI_ERR_KEYVAL);
}

static void test_many_keys(void)
{
    enum { COUNT = 2000 };
    static int keyvals[COUNT];
    char key[MPI_MAX_INFO_KEY];
    MPI_Info info;
    MPI_Comm comm;
    MPI_Info_create(&info);
    for (int i = 0; i < COUNT; i++) {
        snprintf(key, sizeof key, "%d", i);
        MPI_Info_set(info, key, key);
        MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &keyvals[i], NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, keyvals[i], &keyvals[i]);
    }
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    for (int i = 0, *value, flag; i < COUNT; i++) {
        MPI_Info_get_nthkey(info, COUNT - 1 - i, key);
        CHECK_EQUAL(strtol(key, NULL, 10), COUNT - 1 - i);
        MPI_Comm_delete_attr(MPI_COMM_SELF, keyvals[i]);
        MPI_Comm_get_attr(comm, keyvals[i], &value, &flag);
        CHECK(flag && value == &keyvals[i]);
    }
    for (int i = 0; i < COUNT; i++) {
        MPI_Info_get_nthkey(info, 0, key);
        CHECK_EQUAL(strtol(get_info_value(info, key), NULL, 10), (COUNT - i) % COUNT);
        MPI_Info_delete(info, key);
    }
    MPI_Comm_free(&comm);
    MPI_Info_free(&info);
}

static void test_session_queries(void)
{
    MPI_Session session;
    MPI_Info hints = create_info("mpi_memory_alloc_kinds", "rocm,mpi:alloc_mem,system"), used;
    MPI_Info_set(hints, "thread_level", "MPI_THREAD_FUNNELED");
    MPI_Session_init(hints, MPI_ERRORS_RETURN, &session);
    MPI_Session_get_info(session, &used);
    CHECK_TEXT(get_info_value(used, "thread_level"), "MPI_THREAD_FUNNELED");
    CHECK_TEXT(get_info_value(used, "mpi_memory_alloc_kinds"), "mpi,system,mpi:alloc_mem");
    MPI_Info_free(&used);

    char name[32];
    int sets, length = sizeof name;
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &sets);
    CHECK_ERROR(MPI_Session_get_nth_pset(session, MPI_INFO_NULL, sets, &length, name), MPI_ERR_ARG);
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &length, name);
    MPI_Session_get_pset_info(session, name, &used);
    CHECK_TEXT(get_info_value(used, "mpi_size"), "2");
    MPI_Info_free(&used);

    MPI_Group group;
    MPI_Group_from_session_pset(session, "mpi://self", &group);
    for (int supported = 0; supported < 2; supported++) {
        MPI_Comm comm;
        const char *key = "mpi_assert_memory_alloc_kinds";
        MPI_Info_set(hints, key, supported ? "system,mpi:win_allocate" : "system,rocm");
        MPI_Comm_create_from_group(group, "kinds", hints, MPI_ERRORS_RETURN, &comm);
        MPI_Comm_get_info(comm, &used);
        CHECK_TEXT(get_info_value(used, "mpi_memory_alloc_kinds"),
                   supported ? "system,mpi:win_allocate" : "mpi,system,mpi:alloc_mem");
        CHECK_EQUAL(get_info_value(used, key) != NULL, supported);
        MPI_Info_set(used, "mpi_assert_no_any_tag", "true");
        MPI_Comm_set_info(comm, used);
        MPI_Info_set(used, "mpi_assert_no_any_tag", "perhaps");
        MPI_Comm_set_info(comm, used);
        MPI_Info_free(&used);
        MPI_Comm_get_info(comm, &used);
        CHECK_TEXT(get_info_value(used, "mpi_assert_no_any_tag"), "true");
        MPI_Info_free(&used);
    }
    MPI_Session_finalize(&session);
    MPI_Info_free(&hints);
}

static void test_memory(void)
{
    enum { COUNT = 100 };
    char *blocks[COUNT];
    MPI_Info hints = create_info("mpi_minimum_memory_alignment", "4096");
    for (int i = 0; i < COUNT; i++) {
        MPI_Alloc_mem(i, i % 2 ? hints : MPI_INFO_NULL, &blocks[i]);
        CHECK_EQUAL((uintptr_t)blocks[i] % (i % 2 ? 4096 : 64), 0);
        memset(blocks[i], 1, (size_t)i);
    }
    for (int i = 0; i < COUNT; i++)
        CHECK_SUCCESS(MPI_Free_mem(blocks[i]));
    CHECK_ERROR(MPI_Free_mem(blocks[0]), MPI_ERR_BASE);
    MPI_Info_set(hints, "mpi_minimum_memory_alignment", "100");
    CHECK_ERROR(MPI_Alloc_mem(1, hints, blocks), MPI_ERR_INFO_VALUE);
    MPI_Info_free(&hints);
}

static void test_environment(const char *program)
{
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int major, minor, length;
    MPI_Get_version(&major, &minor);
    CHECK(major == 5 && minor == 0);
    MPI_Abi_get_version(&major, &minor);
    CHECK(major == 1 && minor == 0);
    MPI_Get_library_version(text, &length);
    CHECK(strncmp(text, "Tutti ", 6) == 0 && length == (int)strlen(text));
    MPI_Get_processor_name(text, &length);
    CHECK_TEXT(get_info_value(MPI_INFO_ENV, "host"), text);
    CHECK_TEXT(get_info_value(MPI_INFO_ENV, "command"), program);
    CHECK_TEXT(get_info_value(MPI_INFO_ENV, "maxprocs"), "2");
    CHECK_EQUAL(predefined(MPI_TAG_UB), INT32_MAX);
    CHECK(predefined(MPI_APPNUM) == 0 && predefined(MPI_UNIVERSE_SIZE) >= 2);
    CHECK_SUCCESS(MPI_Pcontrol(1, "ignored"));

    double sent = MPI_Wtime();
    MPI_Bcast(&sent, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    CHECK(predefined(MPI_WTIME_IS_GLOBAL) && MPI_Wtime() >= sent && MPI_Wtick() > 0);
}

static void test_fortran_properties(void)
{
    MPI_Info info, mine = create_info("mpi_integer_size", "3");
    MPI_Abi_get_info(&info);
    CHECK_TEXT(get_info_value(info, "mpi_count_size"), "8");
    MPI_Info_free(&info);
    CHECK_ERROR(MPI_Abi_set_fortran_info(mine), MPI_ERR_ABI);
    MPI_Abi_get_fortran_info(&info);
    CHECK(info == MPI_INFO_NULL);
    MPI_Info_set(mine, "mpi_integer_size", "8");
    MPI_Info_set(mine, "mpi_real_size", "8");
    CHECK_SUCCESS(MPI_Abi_set_fortran_info(mine));
    CHECK_ERROR(MPI_Abi_set_fortran_info(mine), MPI_ERR_ABI);
    MPI_Abi_get_fortran_info(&info);
    CHECK_TEXT(get_info_value(info, "mpi_integer_size"), "8");
    int64_t pair[] = {INT64_C(1) << 40, 7}, best[] = {1, 3};
    MPI_Reduce_local(pair, best, 1, MPI_2INTEGER, MPI_MAXLOC);
    CHECK(best[0] == pair[0] && best[1] == 7);
    double complex_sum[] = {1, 2};
    MPI_Allreduce(MPI_IN_PLACE, complex_sum, 1, MPI_COMPLEX, MPI_SUM, MPI_COMM_WORLD);
    CHECK(complex_sum[0] == 2 && complex_sum[1] == 4);

    int yes = -1, no = 0, is_set;
    int64_t wide_yes, wide_no;
    MPI_Abi_get_fortran_booleans(8, &wide_yes, &wide_no, &is_set);
    CHECK(!is_set);
    CHECK_SUCCESS(MPI_Abi_set_fortran_booleans(4, &yes, &no));
    CHECK_ERROR(MPI_Abi_set_fortran_booleans(4, &no, &yes), MPI_ERR_ABI);
    MPI_Abi_get_fortran_booleans(8, &wide_yes, &wide_no, &is_set);
    CHECK(is_set && wide_yes == -1 && wide_no == 0);
    int logicals[] = {no, no};
    MPI_Reduce_local((int[]){yes, no}, logicals, 2, MPI_LOGICAL, MPI_LOR);
    CHECK(logicals[0] == yes && logicals[1] == no);
}

static void *create_and_free_objects(void *name)
{
    for (int round = 0; round < 500; round++) {
        int keyval, code, flag;
        void *value;
        MPI_Errhandler handler;
        MPI_Info info = create_info("owner", name);
        MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &keyval, NULL);
        MPI_Comm_set_attr(MPI_COMM_WORLD, keyval, name);
        MPI_Comm_create_errhandler(record_comm_error, &handler);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
        MPI_Errhandler_free(&handler);
        MPI_Add_error_code(MPI_ERR_IO, &code);
        CHECK_ERROR(MPI_Info_delete(info, "absent"), MPI_ERR_INFO_NOKEY);
        CHECK_SUCCESS(MPI_Remove_error_code(code));
        MPI_Comm_get_attr(MPI_COMM_WORLD, keyval, &value, &flag);
        CHECK(flag && value == name);
        CHECK_TEXT(get_info_value(info, "owner"), name);
        MPI_Comm_delete_attr(MPI_COMM_WORLD, keyval);
        MPI_Comm_free_keyval(&keyval);
        MPI_Info_free(&info);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    int provided;
    test_many_handles();
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    test_fortran_properties();
    test_info();
    test_codes();
    test_handlers();
    test_attributes();
    test_session_queries();
    test_memory();
    test_environment(argv[0]);
    test_many_keys();

    pthread_t thread;
    pthread_create(&thread, NULL, create_and_free_objects, "second");
    create_and_free_objects("first");
    pthread_join(thread, NULL);
    MPI_Finalize();
    test_many_handles();
}
