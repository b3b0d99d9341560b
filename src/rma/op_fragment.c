#include "rma/op_fragment.h"

#include "datatype/pack_kernels.h"
#include "os/memory/cma.h"
#include "rma/gpu/staging.h"

static bool is_accumulate(const struct op_fragment *fragment)
{
    return fragment->action == RMA_ACCUMULATE || fragment->action == RMA_GET_ACCUMULATE;
}

/* Fragments are applied one at a time, so an atomic read or write is an ordinary get or put. */
static void encode_action(struct op_fragment *fragment, const struct rma_operation *operation)
{
    fragment->action = operation->action;
    fragment->op = fragment->element = 0;
    if (!is_accumulate(fragment))
        return;
    const struct op *op = operation->reduction.op;
    const struct datatype *element = operation->reduction.type->element_type;
    if (op->kind == OP_NO_OP)
        fragment->action = RMA_GET;
    fragment->op = (uint8_t)op->object.handle;
    fragment->element = op->kind >= OP_REPLACE ? handle_to_bits(MPI_BYTE) : element->object.handle;
}

static int64_t get_element_bytes(const struct rma_operation *operation)
{
    return operation->action <= RMA_GET ? 1 : operation->reduction.unit_bytes;
}

static int64_t round_down(int64_t bytes, int64_t element_bytes)
{
    return bytes - bytes % element_bytes;
}

/* Lists as many segments as fit, rounded down to whole elements, and returns their total bytes. */
static int64_t list_segments(struct op_fragment *fragment, const struct buffer *target,
                             int64_t offset, int64_t max_bytes, int64_t element_bytes)
{
    int count = datatype_get_segments(target->layout, offset, max_bytes, fragment->segments,
                                      MAX_FRAGMENT_SEGMENTS);
    int64_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += fragment->segments[i].length;
    bytes = round_down(bytes, element_bytes);
    fragment->segment_count = 0;
    for (int64_t remaining_bytes = bytes; remaining_bytes > 0;) {
        struct datatype_segment *segment = &fragment->segments[fragment->segment_count++];
        segment->displacement += (intptr_t)target->base;
        segment->length = min64(segment->length, remaining_bytes);
        remaining_bytes -= segment->length;
    }
    return bytes;
}

void fragment_init(struct op_fragment *fragment, const struct rma_operation *operation,
                   int64_t offset, int64_t max_bytes)
{
    int64_t element_bytes = get_element_bytes(operation);
    int64_t bytes = operation->end - offset;
    if (bytes > max_bytes)
        bytes = round_down(max_bytes, element_bytes);
    encode_action(fragment, operation);
    if (buffer_is_host_contiguous(&operation->target)) {
        fragment->segment_count = 1;
        fragment->segments[0] =
            (struct datatype_segment){(intptr_t)operation->target.base + offset, bytes};
    } else {
        bytes = list_segments(fragment, &operation->target, offset, bytes, element_bytes);
    }
    fragment->bytes = (int32_t)bytes;
    fragment->stride = 0;
}

bool fragment_try_init_strided(struct op_fragment *fragment, const struct rma_operation *operation,
                               int64_t offset, int64_t max_bytes)
{
    enum { MIN_STRIDED_SEGMENTS = 16 }; /* with fewer, an explicit list is cheaper */
    struct strided_segments pattern =
        datatype_get_strided_segments(operation->target.layout, offset);
    if (pattern.count < MIN_STRIDED_SEGMENTS || pattern.stride < pattern.length ||
        pattern.stride > INT32_MAX || pattern.length % get_element_bytes(operation) != 0)
        return false;
    int64_t count =
        min64(pattern.count, min64(max_bytes, operation->end - offset) / pattern.length);
    if (count < MIN_STRIDED_SEGMENTS)
        return false;
    fragment_init(fragment, operation, offset, pattern.length);
    fragment->bytes = (int32_t)(count * pattern.length);
    fragment->stride = (int32_t)pattern.stride;
    return true;
}

void fragment_pack_operands(const struct op_fragment *fragment,
                            const struct rma_operation *operation, int64_t offset, char *data)
{
    if (fragment->action != RMA_GET)
        buffer_pack(&operation->operands, offset, fragment->bytes, data);
    if (fragment->action == RMA_COMPARE_AND_SWAP)
        copy_bytes(data + fragment->bytes, operation->compare, fragment->bytes);
}

static void *find_predefined(struct object_pool *pool, uintptr_t handle)
{
    return handle < FIRST_POOLED_HANDLE ? object_find(pool, (void *)handle) : NULL;
}

static bool find_reduction(const struct op_fragment *fragment, struct reduction *reduction)
{
    struct op *op = find_predefined(&op_pool, fragment->op);
    struct datatype *element = find_predefined(&datatype_pool, fragment->element);
    return op && element && reduction_prepare_accumulate(reduction, op, element) == MPI_SUCCESS &&
           fragment->bytes % reduction->unit_bytes == 0;
}

bool fragment_is_valid(const struct op_fragment *fragment)
{
    if (fragment->action > RMA_COMPARE_AND_SWAP ||
        fragment->segment_count > MAX_FRAGMENT_SEGMENTS || fragment->bytes <= 0 ||
        fragment->bytes > MAX_FRAGMENT_BYTES ||
        fragment_get_operand_bytes(fragment) > MAX_FRAGMENT_BYTES)
        return false;
    int64_t remaining_bytes = fragment->bytes;
    for (int i = 0; i < fragment->segment_count; remaining_bytes -= fragment->segments[i++].length)
        if (fragment->segments[i].length <= 0 || fragment->segments[i].length > remaining_bytes)
            return false;
    return fragment->stride
               ? fragment->segment_count == 1 && remaining_bytes % fragment->segments->length == 0
               : remaining_bytes == 0;
}

static NOINLINE bool copy_by_cma(const struct op_fragment *fragment, int pid, bool is_write,
                                 char *data)
{
    struct cma_iovec iovecs[MAX_FRAGMENT_SEGMENTS];
    for (int i = 0; i < fragment->segment_count; i++)
        iovecs[i] = (struct cma_iovec){segment_get_address(&fragment->segments[i]),
                                       (size_t)fragment->segments[i].length};
    return cma_copy_iovecs(pid, is_write, iovecs, fragment->segment_count,
                           (struct cma_iovec){data, (size_t)fragment->bytes});
}

ALWAYS_INLINE bool copy_segments(const struct op_fragment *fragment, int pid, bool is_write,
                                 char *data)
{
    if (pid)
        return copy_by_cma(fragment, pid, is_write, data);
    if (gpu_may_be_in_use() && fragment_try_copy_gpu(fragment, is_write, data))
        return true;
    for (int i = 0; i < fragment->segment_count; data += fragment->segments[i++].length) {
        char *target_address = segment_get_address(&fragment->segments[i]);
        copy_bytes(is_write ? target_address : data, is_write ? data : target_address,
                   fragment->segments[i].length);
    }
    return true;
}

static NOINLINE bool copy_strided(const struct op_fragment *fragment, int pid, bool is_write,
                                  char *data)
{
    struct datatype_segment segment = fragment->segments[0];
    int64_t count = fragment->bytes / segment.length;
    if (!pid && !gpu_may_be_in_use()) {
        pack_copy_strided((struct strided_segments){segment.length, fragment->stride, count},
                          segment_get_address(&segment), data, !is_write);
        return true;
    }
    for (struct op_fragment list; count > 0; count -= list.segment_count, data += list.bytes) {
        list.segment_count = (uint16_t)min64(count, MAX_FRAGMENT_SEGMENTS);
        list.bytes = (int32_t)(list.segment_count * segment.length);
        for (int i = 0; i < list.segment_count; i++, segment.displacement += fragment->stride)
            list.segments[i] = segment;
        if (!copy_segments(&list, pid, is_write, data))
            return false;
    }
    return true;
}

/* Copies packed `data` to (`is_write`) or from the fragment's segments. */
ALWAYS_INLINE bool copy_fragment(const struct op_fragment *fragment, int pid, bool is_write,
                                 char *data)
{
    return unlikely(fragment->stride) ? copy_strided(fragment, pid, is_write, data)
                                      : copy_segments(fragment, pid, is_write, data);
}

static bool apply_atomic(const struct op_fragment *fragment, char *data, int pid)
{
    alignas(CACHE_LINE) char old_value[MAX_FRAGMENT_BYTES], new_value[MAX_FRAGMENT_BYTES];
    struct reduction reduction;
    if (is_accumulate(fragment) && !find_reduction(fragment, &reduction))
        return false;
    if (fragment->action == RMA_ACCUMULATE && fragment_is_contiguous(fragment) && !pid &&
        !gpu_may_be_in_use()) {
        char *target_address = segment_get_address(fragment->segments);
        reduction.kernel(target_address, data, target_address, fragment->bytes);
        return true;
    }
    if (!copy_fragment(fragment, pid, false, old_value))
        return false;
    if (is_accumulate(fragment)) {
        reduction.kernel(new_value, data, old_value, fragment->bytes);
        if (!copy_fragment(fragment, pid, true, new_value))
            return false;
    } else if (memcmp(old_value, data + fragment->bytes, fragment->bytes) == 0 &&
               !copy_fragment(fragment, pid, true, data)) {
        return false;
    }
    if (rma_action_has_result(fragment->action))
        copy_bytes(data, old_value, fragment->bytes);
    return true;
}

bool fragment_apply(const struct op_fragment *fragment, char *data, int pid)
{
    if (fragment->action <= RMA_GET)
        return copy_fragment(fragment, pid, fragment->action == RMA_PUT, data);
    return apply_atomic(fragment, data, pid);
}
