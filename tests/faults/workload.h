/* A workload that uses most of MPI, and checks all the data that it transfers. */
#pragma once

#include "check.h"

#include <stdbool.h>

enum { MAX_RANKS = 64, BURST_LENGTH = 200 };

/* One thread's state. Its peers on the other ranks draw the same random numbers. */
struct worker {
    MPI_Comm comm;
    int rank, size;
    uint64_t random;
    int log2_capacity; /* Each buffer has 2^log2_capacity ints. */
    int *send_buffer, *receive_buffer;
    const char *tag; /* Names the thread's files, and its groups. */
};

static struct worker make_worker(const struct worker *parent, MPI_Comm comm)
{
    struct worker worker = *parent;
    worker.comm = comm;
    worker.random = ~parent->random;
    MPI_Comm_rank(comm, &worker.rank);
    MPI_Comm_size(comm, &worker.size);
    return worker;
}

static int draw_random(struct worker *w, int limit) { return random_below(&w->random, limit); }

/* Every order of magnitude is as likely as any other, and `part_count` of these fit in a buffer. */
static int draw_count(struct worker *w, int part_count)
{
    return draw_random(w, 2 << draw_random(w, w->log2_capacity)) / part_count;
}

static int make_value(int salt, int rank, int index) { return salt + 1009 * rank + index; }

static void fill_values(int *data, int count, int salt, int rank)
{
    for (int i = 0; i < count; i++)
        data[i] = make_value(salt, rank, i);
}

#define CHECK_FILLED(data, count, salt, rank)           \
    for (int element = 0; element < (count); element++) \
    CHECK_EQUAL((data)[element], make_value(salt, rank, element))

/* A cyclic shift: every rank has data for the rank at a random distance. */
struct shift {
    int to, from, count, salt;
};

static struct shift draw_shift(struct worker *w, int part_count)
{
    int distance = draw_random(w, w->size);
    struct shift s = {(w->rank + distance) % w->size, (w->rank + w->size - distance) % w->size,
                      draw_count(w, part_count), 0};
    s.salt = draw_random(w, 1 << 20);
    fill_values(w->send_buffer, s.count * part_count, s.salt, w->rank);
    return s;
}

static void test_pt2pt(struct worker *w, int variant)
{
    struct shift s = draw_shift(w, 1);
    MPI_Request pair[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Message message;
    void *buffer;
    int done = 0;
    switch (variant) {
    case 0:
        MPI_Sendrecv(w->send_buffer, s.count, MPI_INT, s.to, 0, w->receive_buffer, s.count, MPI_INT,
                     s.from, 0, w->comm, MPI_STATUS_IGNORE);
        break;
    case 1:
        MPI_Issend(w->send_buffer, s.count, MPI_INT, s.to, 0, w->comm, &pair[0]);
        MPI_Mprobe(s.from, 0, w->comm, &message, MPI_STATUS_IGNORE);
        MPI_Imrecv(w->receive_buffer, s.count, MPI_INT, &message, &pair[1]);
        while (!done)
            MPI_Testall(2, pair, &done, MPI_STATUSES_IGNORE);
        break;
    case 2:
        MPI_Comm_attach_buffer(w->comm, MPI_BUFFER_AUTOMATIC, 0);
        MPI_Bsend(w->send_buffer, s.count, MPI_INT, s.to, 0, w->comm);
        MPI_Recv(w->receive_buffer, s.count, MPI_INT, s.from, 0, w->comm, MPI_STATUS_IGNORE);
        MPI_Comm_detach_buffer(w->comm, &buffer, &done);
        break;
    case 3:
        MPI_Send_init(w->send_buffer, s.count, MPI_INT, s.to, 0, w->comm, &pair[0]);
        MPI_Recv_init(w->receive_buffer, s.count, MPI_INT, s.from, 0, w->comm, &pair[1]);
        MPI_Startall(2, pair);
        break;
    default:
        s.count -= s.count % 4;
        MPI_Psend_init(w->send_buffer, 4, s.count / 4, MPI_INT, s.to, 0, w->comm, MPI_INFO_NULL,
                       &pair[0]);
        MPI_Precv_init(w->receive_buffer, 2, s.count / 2, MPI_INT, s.from, 0, w->comm,
                       MPI_INFO_NULL, &pair[1]);
        MPI_Startall(2, pair);
        MPI_Pready_list(4, (int[]){2, 0, 3, 1}, pair[0]);
    }
    MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
    CHECK_FILLED(w->receive_buffer, s.count, s.salt, s.from);
    for (int i = 0; i < 2; i++)
        if (pair[i] != MPI_REQUEST_NULL)
            MPI_Request_free(&pair[i]);
}

/* Many unexpected messages, received in order or in reverse. */
static void test_unexpected_burst(struct worker *w, int reversed)
{
    struct shift s = draw_shift(w, BURST_LENGTH);
    MPI_Request sends[BURST_LENGTH], unmatched;
    MPI_Status status;
    MPI_Irecv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, BURST_LENGTH + 1, w->comm, &unmatched);
    for (int i = 0; i < BURST_LENGTH; i++)
        MPI_Isend(w->send_buffer + i * s.count, s.count, MPI_INT, s.to, i + 1, w->comm, &sends[i]);
    for (int i = 0; i < BURST_LENGTH; i++) {
        int part = reversed ? BURST_LENGTH - 1 - i : i;
        MPI_Recv(w->receive_buffer + part * s.count, s.count, MPI_INT, s.from,
                 reversed ? part + 1 : MPI_ANY_TAG, w->comm, &status);
        CHECK_EQUAL(status.MPI_TAG, part + 1);
    }
    MPI_Cancel(&unmatched);
    MPI_Wait(&unmatched, MPI_STATUS_IGNORE);
    MPI_Waitall(BURST_LENGTH, sends, MPI_STATUSES_IGNORE);
    CHECK_FILLED(w->receive_buffer, BURST_LENGTH * s.count, s.salt, s.from);
}

static void check_sums(const int *sums, int count, int salt, int ranks)
{
    for (int i = 0; i < count; i++)
        CHECK_EQUAL(sums[i], ranks * (make_value(salt, 0, i) + make_value(salt, ranks - 1, i)) / 2);
}

static void test_collectives(struct worker *w, int variant)
{
    struct shift s = draw_shift(w, w->size);
    int root = draw_random(w, w->size), total_count = s.count * w->size;
    MPI_Request request;
    switch (variant) {
    case 0:
        MPI_Allreduce(w->send_buffer, w->receive_buffer, total_count, MPI_INT, MPI_SUM, w->comm);
        check_sums(w->receive_buffer, total_count, s.salt, w->size);
        break;
    case 1:
        MPI_Bcast(w->send_buffer, total_count, MPI_INT, root, w->comm);
        CHECK_FILLED(w->send_buffer, total_count, s.salt, root);
        break;
    case 2:
        MPI_Alltoall(w->send_buffer, s.count, MPI_INT, w->receive_buffer, s.count, MPI_INT,
                     w->comm);
        for (int rank = 0; rank < w->size; rank++)
            CHECK_FILLED(w->receive_buffer + rank * s.count, s.count, s.salt + w->rank * s.count,
                         rank);
        break;
    case 3:
        MPI_Iallgather(w->send_buffer, s.count, MPI_INT, w->receive_buffer, s.count, MPI_INT,
                       w->comm, &request);
        MPI_Barrier(w->comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int rank = 0; rank < w->size; rank++)
            CHECK_FILLED(w->receive_buffer + rank * s.count, s.count, s.salt, rank);
        break;
    case 4:
        MPI_Reduce_scatter_block(w->send_buffer, w->receive_buffer, s.count, MPI_INT, MPI_SUM,
                                 w->comm);
        check_sums(w->receive_buffer, s.count, s.salt + w->rank * s.count, w->size);
        break;
    default:
        MPI_Scan_init(w->send_buffer, w->receive_buffer, s.count, MPI_INT, MPI_SUM, w->comm,
                      MPI_INFO_NULL, &request);
        for (int iteration = 0; iteration < 2; iteration++) {
            fill_values(w->send_buffer, s.count, s.salt + iteration, w->rank);
            MPI_Start(&request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            check_sums(w->receive_buffer, s.count, s.salt + iteration, w->rank + 1);
        }
        MPI_Request_free(&request);
    }
}

/* Sends every other block of a few ints, described in one of three ways. */
static void test_datatypes(struct worker *w, int variant)
{
    struct shift s = draw_shift(w, 2);
    int block_length = 1 + draw_random(w, 9), block_count = s.count / block_length, repeats = 1;
    MPI_Datatype type, part;
    MPI_Type_contiguous(block_length, MPI_INT, &part);
    if (variant == 0) {
        MPI_Type_vector(block_count, 1, 2, part, &type);
    } else if (variant == 1) {
        for (int i = 0; i < block_count; i++)
            w->receive_buffer[i] = 2 * i;
        MPI_Type_create_indexed_block(block_count, 1, w->receive_buffer, part, &type);
    } else {
        MPI_Type_create_resized(part, 0, (MPI_Aint)sizeof(int) * 2 * block_length, &type);
        repeats = block_count;
    }
    MPI_Type_free(&part);
    MPI_Type_commit(&type);
    MPI_Request request;
    MPI_Isend(w->send_buffer, repeats, type, s.to, 0, w->comm, &request);
    MPI_Type_free(&type);
    MPI_Recv(w->receive_buffer, block_count * block_length, MPI_INT, s.from, 0, w->comm,
             MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < block_count; i++)
        CHECK_FILLED(w->receive_buffer + i * block_length, block_length,
                     s.salt + 2 * i * block_length, s.from);
}

static void use_and_free_comm(struct worker *w, MPI_Comm comm)
{
    struct worker inner = make_worker(w, comm);
    for (int steps = 1 + draw_random(w, 4); steps > 0; steps--) {
        test_collectives(&inner, draw_random(&inner, 6));
        test_pt2pt(&inner, draw_random(&inner, 5));
    }
    MPI_Comm_free(&comm);
}

static void test_communicators(struct worker *w, int variant)
{
    MPI_Comm comm, half, intercomm;
    MPI_Request request;
    switch (variant) {
    case 0:
        MPI_Comm_idup(w->comm, &comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        break;
    case 1:
        MPI_Comm_split(w->comm, w->rank % (1 + draw_random(w, 3)), -w->rank, &comm);
        break;
    case 2:
        MPI_Cart_create(w->comm, 1, &w->size, (int[]){1}, 1, &comm);
        break;
    default:
        MPI_Comm_split(w->comm, w->rank % 2, 0, &half);
        MPI_Intercomm_create(half, 0, w->comm, 1 - w->rank % 2, 0, &intercomm);
        MPI_Intercomm_merge(intercomm, w->rank % 2, &comm);
        MPI_Comm_free(&intercomm);
        MPI_Comm_free(&half);
    }
    use_and_free_comm(w, comm);
}

static void test_sessions(struct worker *w, int variant)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE");
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, variant ? "mpi://SELF" : "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, w->tag, info, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    MPI_Info_free(&info);
    use_and_free_comm(w, comm);
    MPI_Session_finalize(&session);
}

/* Puts between fences, gets under a lock, and has every rank add to a counter after the data. */
static void test_windows(struct worker *w, int variant)
{
    struct shift s = draw_shift(w, 2);
    MPI_Aint bytes = (MPI_Aint)sizeof(int) * (s.count + 1), displacements[MAX_RANKS] = {0};
    int *memory = w->receive_buffer, one = 1, old_value;
    MPI_Win win;
    if (variant == 0) {
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, w->comm, &memory, &win);
    } else if (variant == 1) {
        MPI_Win_create(memory, bytes, 1, MPI_INFO_NULL, w->comm, &win);
    } else {
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory);
        MPI_Win_create_dynamic(MPI_INFO_NULL, w->comm, &win);
        MPI_Win_attach(win, memory, bytes);
        MPI_Get_address(memory, &displacements[w->rank]);
        MPI_Allgather(MPI_IN_PLACE, 1, MPI_AINT, displacements, 1, MPI_AINT, w->comm);
    }
    memory[s.count] = 0;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    MPI_Put(w->send_buffer, s.count, MPI_INT, s.to, displacements[s.to], s.count, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK_FILLED(memory, s.count, s.salt, s.from);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, s.to, 0, win);
    MPI_Get(w->send_buffer + s.count, s.count, MPI_INT, s.to, displacements[s.to], s.count, MPI_INT,
            win);
    MPI_Win_unlock(s.to, win);
    CHECK_FILLED(w->send_buffer + s.count, s.count, s.salt, w->rank);
    MPI_Win_lock_all(0, win);
    for (int rank = 0; rank < w->size; rank++)
        MPI_Fetch_and_op(&one, &old_value, MPI_INT, rank,
                         displacements[rank] + bytes - (MPI_Aint)sizeof(int), MPI_SUM, win);
    MPI_Win_unlock_all(win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK_EQUAL(memory[s.count], w->size);
    MPI_Win_free(&win);
    if (variant == 2)
        MPI_Free_mem(memory);
}

/* Writes the ranks' data interleaved, or in turn through the shared pointer, and reads a peer's. */
static void test_files(struct worker *w, int ordered)
{
    struct shift s = draw_shift(w, 4);
    int block_length = ordered ? s.count + 1 : 1 + draw_random(w, 64),
        count = ordered ? block_length : s.count;
    MPI_Offset stride = (MPI_Offset)sizeof(int) * block_length;
    MPI_Datatype part, view;
    MPI_File file;
    MPI_Request request;
    fill_values(w->send_buffer, count, s.salt, w->rank);
    MPI_Type_contiguous(block_length, MPI_INT, &part);
    MPI_Type_create_resized(part, 0, stride * w->size, &view);
    MPI_Type_commit(&view);
    MPI_File_open(w->comm, w->tag, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                  MPI_INFO_NULL, &file);
    if (ordered) {
        MPI_File_write_ordered(file, w->send_buffer, count, MPI_INT, MPI_STATUS_IGNORE);
    } else {
        MPI_File_set_view(file, stride * w->rank, MPI_INT, view, "native", MPI_INFO_NULL);
        MPI_File_write_all(file, w->send_buffer, count, MPI_INT, MPI_STATUS_IGNORE);
    }
    MPI_File_set_atomicity(file, 1);
    MPI_Barrier(w->comm);
    MPI_File_set_view(file, stride * s.from, MPI_INT, view, "native", MPI_INFO_NULL);
    MPI_File_iread_all(file, w->receive_buffer, count, MPI_INT, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_FILLED(w->receive_buffer, count, s.salt, s.from);
    MPI_File_close(&file);
    MPI_Type_free(&view);
    MPI_Type_free(&part);
}

static const struct {
    void (*run)(struct worker *, int variant);
    int variant_count;
} tests[] = {
    {test_pt2pt, 5},         {test_unexpected_burst, 2}, {test_collectives, 6}, {test_datatypes, 3},
    {test_communicators, 4}, {test_sessions, 2},         {test_windows, 3},     {test_files, 2}};

/* Runs every variant of every test once, starting at a random test. */
static void run_workload(struct worker *w)
{
    int count = sizeof tests / sizeof *tests, first = draw_random(w, count);
    for (int i = first; i < first + count; i++)
        for (int variant = 0; variant < tests[i % count].variant_count; variant++)
            tests[i % count].run(w, variant);
}
