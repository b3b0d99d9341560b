#include "io/two_phase/two_phase.h"

#include "coll/coll.h"
#include "core/cvar.h"
#include "io/two_phase/aggregator.h"
#include "pt2pt/message.h"

#include <stdlib.h>

enum file_tag { FILE_TAG_EXTENTS = ROOT_WINDOW_TAG_COUNT, FILE_TAG_DATA };

static const int64_t OFFSET_DONE = INT64_MAX, OFFSET_ABORT = -1;

/* Exchanged all-to-all at the start of a round. */
struct round_header {
    int64_t next_offset; /* of the sender's first byte after this round, or an OFFSET_ value */
    int32_t extent_count, bytes;
};

struct request_array {
    struct request **items;
    int count, capacity;
};

struct two_phase {
    struct io_transfer *transfer;
    struct comm *comm;
    enum io_progress (*stage)(struct two_phase *state);
    int64_t block_size, budget_bytes;
    int *aggregators, aggregator_count;
    int aggregator_index; /* in `aggregators`, or -1 */

    int64_t round_end, next_start;                        /* file offsets */
    struct round_header *sent_headers, *received_headers; /* by rank */
    struct request *header_alltoall;

    /* This rank's requests of the round, in file order, from `transfer->transferred_bytes`. */
    struct aggregator_request *requests, *local_request;
    int request_count;
    struct extent_list extents;
    struct byte_buffer staging;
    struct request_array sends;

    /* An aggregator serves the ranks in batches. */
    struct aggregator_block block;
    struct aggregator_request *batch;
    int batch_count, next_client;
    struct byte_buffer batch_memory;
    struct request_array batch_messages;
};

/* Selects the first rank of each host, then the second, and so on. */
static void select_aggregators(struct two_phase *state)
{
    const struct comm *comm = state->comm;
    int *local_indices = allocate((size_t)comm->size, sizeof(int)), *host_sizes = NULL,
        capacity = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        int host = peer_get_host(group_get_peer(comm->local_group, rank));
        ARRAY_RESERVE(host_sizes, capacity, host + 1);
        local_indices[rank] = host_sizes[host]++;
    }
    state->aggregator_index = -1;
    for (int local_index = 0, count = 0; count < state->aggregator_count; local_index++) {
        for (int rank = 0; rank < comm->size && count < state->aggregator_count; rank++) {
            if (local_indices[rank] != local_index)
                continue;
            if (rank == comm->rank)
                state->aggregator_index = count;
            state->aggregators[count++] = rank;
        }
    }
    free(host_sizes);
    free(local_indices);
}

static struct two_phase *two_phase_create(const struct file *file)
{
    struct two_phase *state = allocate(1, sizeof *state);
    size_t rank_count = (size_t)file->comm->size, count = (size_t)file->hints[HINT_AGGREGATORS];
    state->comm = file->comm;
    state->block_size = file->hints[HINT_BLOCK_SIZE];
    state->budget_bytes = CVAR_VALUE(io_buffered_blocks) * state->block_size;
    state->aggregator_count = (int)count;
    state->aggregators = allocate(count, sizeof(int));
    select_aggregators(state);
    state->sent_headers = allocate(2 * rank_count, sizeof(struct round_header));
    state->received_headers = state->sent_headers + rank_count;
    state->requests = allocate(count, sizeof(struct aggregator_request));
    if (state->aggregator_index >= 0)
        state->batch = allocate(rank_count, sizeof(struct aggregator_request));
    return state;
}

void two_phase_free(struct two_phase *state)
{
    if (!state)
        return;
    free(state->aggregators);
    free(state->sent_headers);
    free(state->requests);
    free(state->batch);
    free(state->sends.items);
    free(state->batch_messages.items);
    free(state->extents.items);
    free(state->staging.data);
    free(state->batch_memory.data);
    free(state->block.buffer.data);
    free(state->block.valid_bitmap.data);
    free(state);
}

static bool is_writing(const struct two_phase *state) { return state->transfer->stream.is_write; }

static void append_request(struct request_array *requests, struct request *request)
{
    ARRAY_RESERVE(requests->items, requests->capacity, requests->count + 1);
    requests->items[requests->count++] = request;
}

static void post_send(struct two_phase *state, struct request_array *requests, const void *data,
                      int64_t bytes, int rank, enum file_tag tag)
{
    struct buffer buffer = buffer_from_bytes(data, bytes);
    append_request(requests,
                   message_send(state->comm, CONTEXT_SERVICE, &buffer, rank, tag, SEND_STANDARD));
}

static struct request *post_receive(struct two_phase *state, void *data, int64_t bytes, int rank,
                                    enum file_tag tag)
{
    struct buffer buffer = buffer_from_bytes(data, bytes);
    return message_receive(state->comm, CONTEXT_SERVICE, &buffer, rank, tag);
}

static bool try_reap_all(struct two_phase *state, struct request_array *requests)
{
    while (requests->count > 0 &&
           io_try_reap_request(&requests->items[requests->count - 1], &state->transfer->error))
        requests->count--;
    return requests->count == 0;
}

/* Builds the round's requests, returns their bytes, and sets `*next` to the offset of the remaining
 * data. A rank that exceeds its budget defers the rest of the round's blocks to the next round. */
static int64_t build_round_requests(struct two_phase *state, int64_t *next)
{
    const struct io_transfer *transfer = state->transfer;
    const struct file_view *view = &transfer->file->view;
    int64_t bytes = 0, remaining_bytes = transfer->stream.size - transfer->transferred_bytes;
    while (!io_transfer_is_complete(transfer) && bytes < remaining_bytes) {
        int64_t position = transfer->start + transfer->transferred_bytes + bytes;
        *next = view_get_file_offset(view, position);
        if (*next >= state->round_end ||
            bytes + extent_array_get_bytes(state->extents.count) >= state->budget_bytes)
            return bytes;
        int64_t block_index = *next / state->block_size;
        struct aggregator_request *request = &state->requests[state->request_count++];
        *request =
            aggregator_request_build(&state->extents, view, position, remaining_bytes - bytes,
                                     block_index * state->block_size, state->block_size);
        request->rank = state->aggregators[block_index % state->aggregator_count];
        bytes += request->bytes;
    }
    *next = OFFSET_DONE;
    return bytes;
}

static void prepare_round(struct two_phase *state)
{
    struct io_transfer *transfer = state->transfer;
    int64_t next = 0;
    state->request_count = state->extents.count = state->next_client = 0;
    int64_t bytes = build_round_requests(state, &next);
    char *data = io_stream_get_direct_address(&transfer->stream, transfer->transferred_bytes);
    if (!data && bytes > 0) {
        data = byte_buffer_reserve(&state->staging, bytes);
        if (is_writing(state))
            transfer->error =
                io_stream_copy(&transfer->stream, transfer->transferred_bytes, bytes, data);
    }
    for (int rank = 0; rank < state->comm->size; rank++)
        state->sent_headers[rank] =
            (struct round_header){.next_offset = transfer->error ? OFFSET_ABORT : next};
    struct strided_extent *extents = state->extents.items;
    for (int i = 0; i < state->request_count; i++) {
        struct aggregator_request *request = &state->requests[i];
        request->extents = extents;
        request->data = data;
        extents += request->extent_count;
        data += request->bytes;
        state->sent_headers[request->rank].extent_count = request->extent_count;
        state->sent_headers[request->rank].bytes = (int32_t)request->bytes;
    }
}

/* The stages of a round, in order. */
static enum io_progress begin_round(struct two_phase *state);
static enum io_progress send_requests(struct two_phase *state);
static enum io_progress begin_batch(struct two_phase *state);
static enum io_progress serve_batch(struct two_phase *state);
static enum io_progress end_round(struct two_phase *state);

static enum io_progress set_stage(struct two_phase *state,
                                  enum io_progress (*stage)(struct two_phase *))
{
    state->stage = stage;
    return PROGRESS_SOME;
}

static void run_unlocked(struct two_phase *state, void (*work)(struct two_phase *))
{
    struct lock *lock = &state->comm->vci->lock;
    int depth = lock_suspend(lock);
    work(state);
    lock_resume(lock, depth);
}

static enum io_progress begin_round(struct two_phase *state)
{
    int64_t count = state->aggregator_count, first_block = state->next_start / state->block_size;
    state->round_end = (first_block + count) * state->block_size;
    state->block.offset =
        (first_block + (state->aggregator_index - first_block % count + count) % count) *
        state->block_size;
    run_unlocked(state, prepare_round);
    int error =
        coll_start_alltoall_bytes(state->comm, state->sent_headers, sizeof(struct round_header),
                                  state->received_headers, &state->header_alltoall);
    io_transfer_record_error(state->transfer, error);
    return error ? PROGRESS_DONE : set_stage(state, send_requests);
}

static _Noreturn void abort_on_malformed(int rank)
{
    error_fatal("malformed two-phase I/O message from file rank %d", rank);
}

static bool is_valid_header(const struct round_header *header, int64_t block_size)
{
    return (header->next_offset == OFFSET_DONE ||
            (header->next_offset >= OFFSET_ABORT && header->next_offset < MAX_FILE_OFFSET)) &&
           header->extent_count >= 0 && header->extent_count <= header->bytes &&
           header->bytes <= block_size;
}

static enum io_progress send_requests(struct two_phase *state)
{
    int error = MPI_SUCCESS;
    if (!io_try_reap_request(&state->header_alltoall, &error))
        return PROGRESS_NONE;
    io_transfer_record_error(state->transfer, error);
    state->next_start = OFFSET_DONE;
    for (int rank = 0; rank < state->comm->size && !error; rank++) {
        if (!is_valid_header(&state->received_headers[rank], state->block_size))
            abort_on_malformed(rank);
        state->next_start = min64(state->next_start, state->received_headers[rank].next_offset);
    }
    if (error || state->next_start == OFFSET_ABORT)
        return PROGRESS_DONE;

    for (int i = 0; i < state->request_count; i++) {
        struct aggregator_request *request = &state->requests[i];
        if (request->rank == state->comm->rank) {
            state->local_request = request;
            continue;
        }
        post_send(state, &state->sends, request->extents,
                  extent_array_get_bytes(request->extent_count), request->rank, FILE_TAG_EXTENTS);
        if (is_writing(state))
            post_send(state, &state->sends, request->data, request->bytes, request->rank,
                      FILE_TAG_DATA);
        else
            request->receive =
                post_receive(state, request->data, request->bytes, request->rank, FILE_TAG_DATA);
    }
    return set_stage(state, begin_batch);
}

static int64_t get_request_buffer_bytes(const struct aggregator_request *request)
{
    return round_up(extent_array_get_bytes(request->extent_count) + request->bytes, CACHE_LINE);
}

/* Returns the memory that the batch needs. */
static int64_t select_batch(struct two_phase *state)
{
    int64_t bytes = 0;
    state->batch_count = 0;
    while (state->next_client < state->comm->size && bytes < state->budget_bytes) {
        int rank = state->next_client++;
        const struct round_header *header = &state->received_headers[rank];
        struct aggregator_request request = {rank, header->extent_count, .bytes = header->bytes};
        if (request.bytes == 0)
            continue;
        bool is_local = rank == state->comm->rank;
        state->batch[state->batch_count++] = is_local ? *state->local_request : request;
        bytes += is_local ? 0 : get_request_buffer_bytes(&request);
    }
    return bytes;
}

static enum io_progress begin_batch(struct two_phase *state)
{
    struct request_array *messages = &state->batch_messages;
    if (!try_reap_all(state, messages))
        return PROGRESS_NONE;
    char *memory = byte_buffer_reserve(&state->batch_memory, select_batch(state));
    for (int i = 0; i < state->batch_count; i++) {
        struct aggregator_request *request = &state->batch[i];
        if (request->rank == state->comm->rank)
            continue;
        int64_t extent_bytes = extent_array_get_bytes(request->extent_count);
        request->extents = (struct strided_extent *)memory;
        request->data = memory + extent_bytes;
        memory += get_request_buffer_bytes(request);
        append_request(messages, post_receive(state, request->extents, extent_bytes, request->rank,
                                              FILE_TAG_EXTENTS));
        if (is_writing(state))
            append_request(messages, post_receive(state, request->data, request->bytes,
                                                  request->rank, FILE_TAG_DATA));
    }
    return set_stage(state, state->batch_count > 0 ? serve_batch : end_round);
}

/* After an error the batch may be incomplete, so the file is not accessed. */
static void access_block(struct two_phase *state)
{
    struct io_transfer *transfer = state->transfer;
    struct file *file = transfer->file;
    if (transfer->error) {
        transfer->failed_offset = min64(transfer->failed_offset, state->block.offset);
        for (int i = 0; i < state->batch_count; i++)
            state->batch[i].bytes = 0;
    } else if (is_writing(state)) {
        int system_error = aggregator_write_block(&state->block, &file->disk, state->batch,
                                                  state->batch_count, &transfer->failed_offset);
        transfer->error = file_make_error("write", file->name, system_error);
    } else {
        int system_error =
            aggregator_read_block(&state->block, &file->disk, state->batch, state->batch_count);
        transfer->error = file_make_error("read", file->name, system_error);
    }
}

static bool batch_has_arrived(struct two_phase *state)
{
    struct request_array *receives = &state->batch_messages;
    for (; receives->count > 0; receives->count--) {
        struct request **last = &receives->items[receives->count - 1];
        if (!request_is_complete(*last))
            return false;
        if (!(*last)->error && (*last)->transferred_bytes != (*last)->buffer.bytes)
            abort_on_malformed((*last)->source);
        io_try_reap_request(last, &state->transfer->error);
    }
    for (int i = 0; i < state->batch_count && !state->transfer->error; i++)
        if (!aggregator_request_is_valid(&state->batch[i], state->block_size))
            abort_on_malformed(state->batch[i].rank);
    return true;
}

static enum io_progress serve_batch(struct two_phase *state)
{
    if (!batch_has_arrived(state))
        return PROGRESS_NONE;
    run_unlocked(state, access_block);
    for (int i = 0; i < state->batch_count && !is_writing(state); i++) {
        const struct aggregator_request *request = &state->batch[i];
        if (request->rank == state->comm->rank)
            state->local_request->bytes = request->bytes;
        else
            post_send(state, &state->batch_messages, request->data, request->bytes, request->rank,
                      FILE_TAG_DATA);
    }
    return set_stage(state, begin_batch);
}

/* Counts the requests as transferred, up to the first short read. */
static void update_transferred_bytes(struct two_phase *state)
{
    struct io_transfer *transfer = state->transfer;
    bool is_staged = !is_writing(state) && !io_stream_get_direct_address(&transfer->stream, 0);
    for (int i = 0; i < state->request_count && !transfer->is_at_eof; i++) {
        const struct aggregator_request *request = &state->requests[i];
        int error = is_staged ? io_stream_copy(&transfer->stream, transfer->transferred_bytes,
                                               request->bytes, request->data)
                              : MPI_SUCCESS;
        io_transfer_record_error(transfer, error);
        transfer->transferred_bytes += error ? 0 : request->bytes;
        transfer->is_at_eof = error || request->bytes < state->sent_headers[request->rank].bytes;
    }
}

static enum io_progress end_round(struct two_phase *state)
{
    for (int i = 0; i < state->request_count; i++) {
        struct aggregator_request *request = &state->requests[i];
        if (request->receive && request_is_complete(request->receive))
            request->bytes = request->receive->transferred_bytes;
        if (!io_try_reap_request(&request->receive, &state->transfer->error))
            return PROGRESS_NONE;
    }
    if (!try_reap_all(state, &state->sends))
        return PROGRESS_NONE;
    run_unlocked(state, update_transferred_bytes);
    return state->next_start == OFFSET_DONE ? PROGRESS_DONE : set_stage(state, begin_round);
}

/* If `pattern` has no offsets, the first round determines them. */
void two_phase_start(struct io_transfer *transfer, const struct access_pattern *pattern)
{
    struct file *file = transfer->file;
    if (!file->two_phase)
        file->two_phase = two_phase_create(file);
    file->two_phase->transfer = transfer;
    file->two_phase->next_start = pattern->start;
    transfer->failed_offset = INT64_MAX;
    file->two_phase->stage = begin_round;
}

enum io_progress two_phase_progress(struct two_phase *state) { return state->stage(state); }

int two_phase_get_awaited_peer(const struct two_phase *state)
{
    const struct request_array *requests =
        state->batch_messages.count ? &state->batch_messages : &state->sends;
    if (state->header_alltoall)
        return io_get_awaited_peer(state->header_alltoall);
    return requests->count ? io_get_awaited_peer(requests->items[requests->count - 1]) : NO_PEER;
}
