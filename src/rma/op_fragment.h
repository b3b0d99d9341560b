/* RMA operations, and the fragments into which they are split for target memory that is not mapped
 * here. A fragment holds no pointer into the origin, so the target or any process on its host can
 * apply it. */
#pragma once

#include "op/op.h"

enum rma_action { RMA_PUT, RMA_GET, RMA_ACCUMULATE, RMA_GET_ACCUMULATE, RMA_COMPARE_AND_SWAP };

static inline bool rma_action_has_result(enum rma_action action)
{
    return action != RMA_PUT && action != RMA_ACCUMULATE;
}

/* An operation on the bytes [`start`, `end`) of its buffers' packed streams. */
struct rma_operation {
    enum rma_action action;
    int64_t start, end;
    struct buffer operands, result;
    struct buffer target; /* a local address if mapped, otherwise the target's */
    const void *compare;
    struct reduction reduction;
};

/* Whether it is a put or get on contiguous target memory that exceeds `min_bytes` or has a GPU
 * origin buffer. Such an operation is not fragmented. */
static inline bool rma_operation_is_bulk(const struct rma_operation *operation, int64_t min_bytes)
{
    return operation->action <= RMA_GET && buffer_is_host_contiguous(&operation->target) &&
           (operation->end > min_bytes || operation->operands.gpu);
}

enum { MAX_FRAGMENT_BYTES = 16 * KiB, MAX_FRAGMENT_SEGMENTS = 256 };

/* Only the first `segment_count` segments are stored. `bytes` of operands accompany a fragment, or
 * twice that for compare-and-swap; fragment_apply() replaces them with the result. */
struct op_fragment {
    uint8_t action, op; /* `op` is a predefined handle, as is `element` */
    uint16_t segment_count;
    uint32_t element;
    int32_t bytes;
    int32_t stride; /* if nonzero, the one segment repeats at this stride to total `bytes` */
    struct datatype_segment segments[MAX_FRAGMENT_SEGMENTS];
};

static inline char *segment_get_address(const struct datatype_segment *segment)
{
    return (char *)(intptr_t)segment->displacement;
}

static inline bool fragment_is_contiguous(const struct op_fragment *fragment)
{
    return fragment->segment_count == 1 && !fragment->stride;
}

static inline int64_t fragment_get_descriptor_bytes(const struct op_fragment *fragment)
{
    return (int64_t)(offsetof(struct op_fragment, segments) +
                     fragment->segment_count * sizeof(struct datatype_segment));
}

static inline int64_t fragment_get_operand_bytes(const struct op_fragment *fragment)
{
    int64_t operand_count = fragment->action == RMA_COMPARE_AND_SWAP ? 2 : 1;
    return fragment->action == RMA_GET ? 0 : operand_count * fragment->bytes;
}

/* fragment_init() describes at most `max_bytes` of `operation` from `offset`;
 * fragment_pack_operands() packs that fragment's operands into `data`. */
void fragment_init(struct op_fragment *fragment, const struct rma_operation *operation,
                   int64_t offset, int64_t max_bytes);
void fragment_pack_operands(const struct op_fragment *fragment,
                            const struct rma_operation *operation, int64_t offset, char *data);

/* Like fragment_init(), but fails unless many evenly spaced target segments start at `offset`. */
bool fragment_try_init_strided(struct op_fragment *fragment, const struct rma_operation *operation,
                               int64_t offset, int64_t max_bytes);

/* Validates the action, counts and segment lengths of a fragment from another process. */
bool fragment_is_valid(const struct op_fragment *fragment);

/* Applies a valid fragment to this process or, if `pid` is nonzero, to that process by CMA. Returns
 * false if CMA fails or the reduction is invalid. The caller holds the memory's atomic lock. */
bool fragment_apply(const struct op_fragment *fragment, char *data, int pid);
