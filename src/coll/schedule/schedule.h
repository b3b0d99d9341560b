/* A schedule is one rank's part of a collective, as steps over packed byte streams. It is immutable
 * once built and reference counted under the VCI lock.
 *
 * Steps run in order. A send never waits for its receiver; a receive waits for its data. A schedule
 * does not specify the transport, so messages and shared memory give bitwise identical results.
 * Large data is split into segments, and the steps are repeated in one iteration per segment. */
#pragma once

#include "coll/schedule/node_map.h"

enum coll_kind {
    COLL_BARRIER,
    COLL_BROADCAST,
    COLL_GATHER,
    COLL_GATHERV,
    COLL_SCATTER,
    COLL_SCATTERV,
    COLL_ALLGATHER,
    COLL_ALLGATHERV,
    COLL_ALLTOALL,
    COLL_ALLTOALLV, /* and MPI_Alltoallw */
    COLL_REDUCE,
    COLL_ALLREDUCE,
    COLL_REDUCE_SCATTER_BLOCK,
    COLL_REDUCE_SCATTER,
    COLL_SCAN,
    COLL_EXSCAN,
    COLL_NEIGHBOR_ALLGATHER, /* and its v form */
    COLL_NEIGHBOR_ALLTOALL,  /* and its v and w forms */
    COLL_HOST_BROADCAST,     /* from the first rank of each host to the others there */
    COLL_KIND_COUNT
};

/* All that a schedule depends on besides the node map. */
struct schedule_key {
    int64_t bytes;        /* of one rank's block, where all are equal */
    int64_t unit_bytes;   /* of a reduction element, or of an intercomm allgather's sent block */
    const int64_t *sizes; /* block bytes by rank: COLL_ALLGATHERV, COLL_REDUCE_SCATTER */
    int root;
    uint8_t kind;
    bool in_place;
    bool is_noncommutative;
};

static inline int64_t get_block_bytes(const struct schedule_key *key, int rank)
{
    return key->sizes ? key->sizes[rank] : key->bytes;
}

/* Indices into a call's buffers. Blocks with their own displacements have one buffer each from
 * BUFFER_FIRST_BLOCK on: first the received blocks, then the sent ones. */
enum { BUFFER_SCRATCH, BUFFER_SEND, BUFFER_RECEIVE, BUFFER_FIRST_BLOCK };

/* Each iteration advances `offset` by one segment, except in BUFFER_SCRATCH. */
struct buffer_ref {
    int64_t offset;
    int buffer_index;
};

enum step_kind {
    STEP_SEND,    /* `source` to `peer` */
    STEP_RECEIVE, /* from `peer` into `destination` */
    STEP_COPY     /* `source` into `destination`; if it reduces, `source` is scratch */
};

/* Whether a receive or copy reduces its data with `operand`, and on which side the data is. */
enum reduce_mode { REDUCE_NONE, REDUCE_DATA_ON_LEFT, REDUCE_DATA_ON_RIGHT };

enum {
    WHOLE_BUFFER = -1, /* as a step's `bytes`; skips the transfer if the buffer is empty */
    REMOTE_GROUP = -1, /* as a step's `slot`: `peer` is in the remote group */
    COLL_SLOT_COUNT = 32,
    FLAG_INLINE_BYTES = 240,             /* data stored in the flag itself */
    SLOT_BYTES_PER_ITERATION = 512 * KiB /* per rank, over all slots */
};

struct step {
    uint8_t kind, reduce_mode;
    bool is_overwritten;    /* a later step may modify the data before `peer` has it */
    bool has_single_reader; /* no other send uses `slot` */
    int peer;
    /* An intranode transfer may use the sender's shared-memory `slot`; `local_peer` is the peer's
     * index on the host, or -1 to force a message. Sends of one iteration with the same slot have
     * the same data. */
    int local_peer, slot;
    int64_t bytes;           /* maximum per iteration */
    int64_t remaining_bytes; /* from the first iteration's offset to the end of the data */
    struct buffer_ref source, destination, operand;
};

struct schedule {
    struct schedule_key key;
    struct step *steps;
    int step_count;
    int reference_count;
    int64_t iteration_count, segment_bytes, scratch_bytes;
    /* For mismatch detection. Schedules with equal kinds and pattern hashes make the same
     * transfers; with equal length hashes too, they agree on the size of each. */
    uint32_t pattern_hash, length_hash;
    bool is_synchronizing; /* no rank completes an iteration before all have started it */
    bool allows_fast_path; /* see fast_path.h */
    int size_count;
    int64_t sizes[]; /* storage for `key.sizes` */
};

/* A pure function of its arguments. The returned schedule has one reference. */
struct schedule *schedule_build(const struct schedule_key *key, const struct node_map *node_map);
void schedule_release(struct schedule *schedule);

/* The bytes that `step` moves in the iteration that starts at `segment_offset`. */
static inline int64_t step_get_segment_bytes(const struct step *step, int64_t segment_offset)
{
    return min64(step->bytes, max64(step->remaining_bytes - segment_offset, 0));
}

static inline int64_t buffer_ref_get_offset(struct buffer_ref ref, int64_t segment_offset)
{
    return ref.offset + (ref.buffer_index == BUFFER_SCRATCH ? 0 : segment_offset);
}
