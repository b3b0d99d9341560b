#include "core/name.h"
#include "op/gpu/gpu_reduce.h"

#include <stdlib.h>

struct object_pool op_pool = {.kind = OBJECT_OP, .object_size = sizeof(struct op)};

static const struct {
    MPI_Op handle;
    const char *name;
} predefined[OP_USER] = {
    [OP_SUM] = {MPI_SUM, "MPI_SUM"},
    [OP_PRODUCT] = {MPI_PROD, "MPI_PROD"},
    [OP_MIN] = {MPI_MIN, "MPI_MIN"},
    [OP_MAX] = {MPI_MAX, "MPI_MAX"},
    [OP_BIT_AND] = {MPI_BAND, "MPI_BAND"},
    [OP_BIT_OR] = {MPI_BOR, "MPI_BOR"},
    [OP_BIT_XOR] = {MPI_BXOR, "MPI_BXOR"},
    [OP_AND] = {MPI_LAND, "MPI_LAND"},
    [OP_OR] = {MPI_LOR, "MPI_LOR"},
    [OP_XOR] = {MPI_LXOR, "MPI_LXOR"},
    [OP_MIN_LOCATION] = {MPI_MINLOC, "MPI_MINLOC"},
    [OP_MAX_LOCATION] = {MPI_MAXLOC, "MPI_MAXLOC"},
    [OP_REPLACE] = {MPI_REPLACE, "MPI_REPLACE"},
    [OP_NO_OP] = {MPI_NO_OP, "MPI_NO_OP"},
};

static struct op predefined_ops[OP_USER];

void ops_init(void)
{
    for (enum op_kind i = 0; i < OP_USER; i++) {
        predefined_ops[i] = (struct op){.is_commutative = i < OP_REPLACE, .kind = i};
        object_predefine(&predefined_ops[i], OBJECT_OP, predefined[i].handle);
    }
}

void ops_finalize(void)
{
    for (enum op_kind i = 0; i < OP_USER; i++)
        object_predefine(NULL, OBJECT_OP, predefined[i].handle);
    pool_reclaim(&op_pool);
}

int op_create(struct callback callback, bool is_commutative, struct op **new_op)
{
    struct op *op = *new_op = object_new(&op_pool);
    op->is_commutative = is_commutative;
    op->kind = OP_USER;
    op->callback = callback;
    return MPI_SUCCESS;
}

int op_free(struct op *op)
{
    if (object_is_predefined(op))
        return error_new(MPI_ERR_OP, "cannot free the predefined %s", predefined[op->kind].name);
    object_free_handle(op);
    return MPI_SUCCESS;
}

static void copy_left(void *out, const void *left, const void *right, int64_t bytes)
{
    (void)right;
    if (out != left)
        copy_bytes(out, left, (size_t)bytes);
}

static void copy_right(void *out, const void *left, const void *right, int64_t bytes)
{
    (void)left;
    copy_left(out, right, NULL, bytes);
}

COLD static int make_type_mismatch_error(const struct op *op, struct datatype *element)
{
    const char *name = predefined[op->kind].name;
    if (!element)
        return error_new(MPI_ERR_OP, "%s needs a datatype that consists of one predefined type",
                         name);
    char type_name[MPI_MAX_OBJECT_NAME];
    int length;
    name_get(&element->name, type_name, &length);
    return error_new(MPI_ERR_OP, "%s is not defined on %s", name, length ? type_name : "this type");
}

static int prepare_predefined(struct reduction *reduction, struct op *op, struct datatype *type)
{
    struct datatype *element = type->element_type;
    *reduction = (struct reduction){NULL, element ? element->size : 1, op, type};
    if (op->kind == OP_REPLACE || type->size == 0)
        reduction->kernel = copy_left;
    else if (op->kind == OP_NO_OP)
        reduction->kernel = copy_right;
    else if (element)
        reduction->kernel = op_select_kernel(op->kind, element);
    return reduction->kernel ? MPI_SUCCESS : make_type_mismatch_error(op, element);
}

int reduction_prepare(struct reduction *reduction, struct op *op, struct datatype *type)
{
    if (likely(op->kind < OP_REPLACE))
        return prepare_predefined(reduction, op, type);
    if (op->kind != OP_USER)
        return error_new(MPI_ERR_OP, "op is %s, which is valid only in one-sided calls",
                         predefined[op->kind].name);
    *reduction = (struct reduction){NULL, max64(type->size, 1), op, type};
    return MPI_SUCCESS;
}

int reduction_prepare_accumulate(struct reduction *reduction, struct op *op, struct datatype *type)
{
    if (op->kind == OP_USER)
        return error_new(MPI_ERR_OP, "op is user-defined, expected a predefined operation");
    return prepare_predefined(reduction, op, type);
}

static char *add_displacement(const void *base, int64_t distance)
{
    return (char *)((uintptr_t)base + (uintptr_t)distance);
}

/* Calls the user-defined function on elements that have the layout of `type`. */
static int call_user_function(const struct op *op, const void *in, void *inout, int64_t count,
                              struct datatype *type)
{
    const struct callback_abi *abi = op->callback.abi;
    MPI_Datatype handle = object_publish(object_retain(type));
    for (int64_t done = 0, step; done < count; done += step) {
        step = min64(count - done, abi->max_count);
        abi->reduce(op->callback.function, add_displacement(in, done * type->extent),
                    add_displacement(inout, done * type->extent), step, handle);
    }
    if (!type->is_permanent)
        return datatype_free(type);
    if (!object_is_predefined(type))
        object_free_handle(type);
    return MPI_SUCCESS;
}

/* A user-defined function may assume what malloc and C structs guarantee: aligned addresses, and
 * accessible padding up to each element's bounds. */
struct operand_scratch {
    int64_t count, low, bytes;
};

static struct operand_scratch get_scratch_layout(const struct datatype *type, int64_t count)
{
    int64_t low = type->true_lower_bound, high = low + type->true_extent;
    /* Bounds far from the data, as with absolute addresses, are not padding. */
    low = max64(low - MiB, min64(low, type->lower_bound));
    high = min64(high + MiB, max64(high, type->lower_bound + type->extent));
    count = min64(count, max64(1, 32 * KiB / max64(llabs(type->extent), 1)));
    /* Overlapping elements must be processed one at a time. */
    if (llabs(type->extent) < type->true_extent)
        count = 1;
    int64_t span = (count - 1) * type->extent;
    low = (low + min64(span, 0)) & -(int64_t)CACHE_LINE;
    return (struct operand_scratch){count, low, round_up(high + max64(span, 0) - low, CACHE_LINE)};
}

static int call_on_copies(const struct reduction *reduction, char *out, const char *left,
                          const char *right, int64_t bytes)
{
    struct datatype *type = reduction->type;
    struct operand_scratch scratch = get_scratch_layout(type, bytes / type->size);
    char *memory = calloc(2, (size_t)scratch.bytes);
    if (!memory)
        return error_no_memory(scratch.bytes, "the operands of a reduction");
    char *in = add_displacement(memory, -scratch.low), *inout = add_displacement(in, scratch.bytes);
    struct buffer in_buffer = buffer_make_host(in, scratch.count, type);
    struct buffer inout_buffer = buffer_make_host(inout, scratch.count, type);
    int error = MPI_SUCCESS;
    for (int64_t done = 0; done < bytes && !error; done += in_buffer.bytes) {
        int64_t length = min64(in_buffer.bytes, bytes - done);
        buffer_unpack(&in_buffer, 0, length, left + done);
        buffer_unpack(&inout_buffer, 0, length, right + done);
        error = call_user_function(reduction->op, in, inout, length / type->size, type);
        buffer_pack(&inout_buffer, 0, length, out + done);
    }
    free(memory);
    return error;
}

int reduction_apply_user_function(const struct reduction *reduction, void *out, const void *left,
                                  const void *right, int64_t bytes)
{
    struct datatype *type = reduction->type;
    if (bytes == 0)
        return MPI_SUCCESS;
    char *in = add_displacement(left, -type->true_lower_bound);
    char *inout = add_displacement(out, -type->true_lower_bound);
    /* A C struct may need more alignment than the members in its datatype. */
    uintptr_t alignment = (uintptr_t)min64(type->size & -type->size, alignof(max_align_t));
    if (!type->is_contiguous || out == left || ((uintptr_t)in | (uintptr_t)inout) % alignment != 0)
        return call_on_copies(reduction, out, left, right, bytes);
    copy_right(out, left, right, bytes);
    return call_user_function(reduction->op, in, inout, bytes / type->size, type);
}

static int64_t get_staging_step(const struct reduction *reduction)
{
    return STAGING_BYTES - STAGING_BYTES % reduction->unit_bytes;
}

void reduction_accumulate(const struct reduction *reduction, const struct buffer *target,
                          int64_t offset, int64_t bytes, const void *operands)
{
    if (reduction->kernel == copy_right || bytes == 0)
        return;
    if (buffer_is_host_contiguous(target)) {
        reduction->kernel(target->base + offset, operands, target->base + offset, bytes);
        return;
    }
    alignas(CACHE_LINE) char staging[STAGING_BYTES];
    for (int64_t done = 0, step = get_staging_step(reduction); done < bytes; done += step) {
        int64_t length = min64(step, bytes - done);
        buffer_pack_slow_path(target, offset + done, length, staging);
        reduction->kernel(staging, (const char *)operands + done, staging, length);
        buffer_unpack_slow_path(target, offset + done, length, staging);
    }
}

int reduce_local(const void *in, void *inout, int64_t count, struct datatype *type, struct op *op)
{
    struct reduction reduction;
    TRY(reduction_prepare(&reduction, op, type));
    if (in == MPI_IN_PLACE || inout == MPI_IN_PLACE)
        return error_new(MPI_ERR_BUFFER, "inbuf and inoutbuf must not be MPI_IN_PLACE");
    if (in == inout && count > 0 && type->size > 0)
        return error_new(MPI_ERR_BUFFER, "inbuf and inoutbuf must differ, but both are %p", in);
    struct buffer operands = buffer_make(in, count, type), target = buffer_make(inout, count, type);
    if (unlikely(operands.gpu || target.gpu)) {
        struct reduction_operand left = {&operands, 0}, right = {&target, 0};
        return reduction_apply_with_gpu(&reduction, right, left, right, target.bytes);
    }
    if (!reduction.kernel)
        return call_user_function(op, in, inout, count, type);
    if (buffer_is_host_contiguous(&operands)) {
        reduction_accumulate(&reduction, &target, 0, target.bytes, operands.base);
        return MPI_SUCCESS;
    }
    alignas(CACHE_LINE) char staging[STAGING_BYTES];
    for (int64_t done = 0, step = get_staging_step(&reduction); done < target.bytes; done += step) {
        int64_t length = min64(step, target.bytes - done);
        buffer_pack_slow_path(&operands, done, length, staging);
        reduction_accumulate(&reduction, &target, done, length, staging);
    }
    return MPI_SUCCESS;
}
