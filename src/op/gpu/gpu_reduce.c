#include "op/gpu/gpu_reduce.h"

#include <stdlib.h>

/* The PTX types of a number format in memory and, possibly wider, in a register. */
static const struct ptx_format {
    const char *memory_type, *register_type;
    int bytes;
} formats[NUMBER_FORMAT_COUNT] = {
    [NUMBER_INT8] = {"s8", "s32", 1},   [NUMBER_UINT8] = {"u8", "u32", 1},
    [NUMBER_INT16] = {"s16", "s32", 2}, [NUMBER_UINT16] = {"u16", "u32", 2},
    [NUMBER_INT32] = {"s32", "s32", 4}, [NUMBER_UINT32] = {"u32", "u32", 4},
    [NUMBER_INT64] = {"s64", "s64", 8}, [NUMBER_UINT64] = {"u64", "u64", 8},
    [NUMBER_FLOAT] = {"f32", "f32", 4}, [NUMBER_DOUBLE] = {"f64", "f64", 8},
    [NUMBER_HALF] = {"b16", "f32", 2}};

/* Templates that compute `a` from `a` and `b`. T expands to the register type, B to the untyped
 * type of that width, R to a sum's rounding mode, M to a product's mode, and S to the memory type.
 * PTX's own min and max would treat NaN differently from the host. */
#define LOGICAL(name) \
    "setp.ne.T p, a, 0;\nsetp.ne.T q, b, 0;\n" name ".pred p, p, q;\nselp.T a, 1, 0, p;\n"
static const char *const statements[OP_MIN_LOCATION] = {
    [OP_SUM] = "addR.T a, a, b;\n",
    [OP_PRODUCT] = "mulM.T a, a, b;\n",
    [OP_MIN] = "setp.lt.T p, a, b;\nselp.T a, a, b, p;\n",
    [OP_MAX] = "setp.gt.T p, a, b;\nselp.T a, a, b, p;\n",
    [OP_BIT_AND] = "and.B a, a, b;\n",
    [OP_BIT_OR] = "or.B a, a, b;\n",
    [OP_BIT_XOR] = "xor.B a, a, b;\n",
    [OP_AND] = LOGICAL("and"),
    [OP_OR] = LOGICAL("or"),
    [OP_XOR] = LOGICAL("xor")};

/* The kernel arguments are `out`, `left`, `right` and the element size. */
static const char prologue[] = ".reg .u64 out, left, right;\n"
                               ".reg .T a, b;\n"
                               ".reg .b16 half;\n"
                               ".reg .pred p, q;\n"
                               "mad.lo.u64 out, item, arg3, arg0;\n"
                               "mad.lo.u64 left, item, arg3, arg1;\n"
                               "mad.lo.u64 right, item, arg3, arg2;\n";
static const char *const loads[] = {"ld.global.S a, [left];\nld.global.S b, [right];\n",
                                    "ld.global.S half, [left];\ncvt.f32.f16 a, half;\n"
                                    "ld.global.S half, [right];\ncvt.f32.f16 b, half;\n"};
static const char *const stores[] = {"st.global.S [out], a;\n",
                                     "cvt.rn.f16.f32 half, a;\nst.global.S [out], half;\n"};

static char *expand_template(char *cursor, const char *pattern, const struct ptx_format *format)
{
    bool is_real = format->register_type[0] == 'f';
    for (; *pattern; pattern++) {
        const char *replacement = *pattern == 'T'   ? format->register_type
                                  : *pattern == 'S' ? format->memory_type
                                  : *pattern == 'B' ? (format->bytes == 8 ? "b64" : "b32")
                                  : *pattern == 'R' ? (is_real ? ".rn" : "")
                                  : *pattern == 'M' ? (is_real ? ".rn" : ".lo")
                                                    : (char[]){*pattern, '\0'};
        while (*replacement)
            *cursor++ = *replacement++;
    }
    *cursor = '\0';
    return cursor;
}

void *reduction_get_gpu_kernel(const struct reduction *reduction, struct gpu_stream *stream,
                               uintptr_t addresses)
{
    enum op_kind operation = reduction->op->kind;
    const struct datatype *element = reduction->type->element_type;
    if (operation >= OP_MIN_LOCATION || element->category == CATEGORY_LOGICAL ||
        (element->category == CATEGORY_COMPLEX && operation != OP_SUM))
        return NULL;
    const struct ptx_format *format = &formats[element->number_format];
    if (!format->bytes || addresses % format->bytes != 0)
        return NULL;
    bool is_half = element->number_format == NUMBER_HALF;
    const char *parts[] = {prologue, loads[is_half], statements[operation], stores[is_half]};
    char body[MAX_KERNEL_SOURCE], *end = body;
    for (size_t i = 0; i < ARRAY_LENGTH(parts); i++)
        end = expand_template(end, parts[i], format);
    return gpu_get_kernel(stream, body);
}

void reduction_enqueue_gpu_kernel(const struct reduction *reduction, struct gpu_stream *stream,
                                  void *kernel, char *out, const char *left, const char *right,
                                  int64_t bytes)
{
    int size = formats[reduction->type->element_type->number_format].bytes;
    gpu_launch_kernel(
        stream, kernel, bytes / size,
        (uint64_t[MAX_KERNEL_ARGUMENTS]){(uintptr_t)out, (uintptr_t)left, (uintptr_t)right, size});
}

static char *get_address(struct reduction_operand operand)
{
    return operand.buffer->base + operand.offset;
}

static bool is_contiguous_on_gpu(struct reduction_operand operand, const struct gpu *gpu)
{
    return operand.buffer->gpu == gpu && buffer_is_contiguous(operand.buffer);
}

/* Returns false if no kernel applies. One operand may be staged through pinned memory. */
static bool apply_on_gpu(const struct reduction *reduction, struct gpu_stream *stream,
                         struct reduction_operand out, struct reduction_operand left,
                         struct reduction_operand right, int64_t bytes)
{
    bool is_left_staged = !is_contiguous_on_gpu(left, stream->gpu),
         is_right_staged = !is_contiguous_on_gpu(right, stream->gpu);
    uintptr_t addresses = (uintptr_t)get_address(out) |
                          (is_left_staged ? 0 : (uintptr_t)get_address(left)) |
                          (is_right_staged ? 0 : (uintptr_t)get_address(right));
    void *kernel = is_left_staged && is_right_staged
                       ? NULL
                       : reduction_get_gpu_kernel(reduction, stream, addresses);
    struct reduction_operand staged = is_left_staged ? left : right;
    int64_t step = is_left_staged || is_right_staged ? GPU_CHUNK_BYTES : bytes;
    for (int64_t done = 0; kernel && done < bytes && !stream->error; done += step) {
        int64_t length = min64(step, bytes - done);
        if (is_left_staged || is_right_staged)
            stream->error =
                buffer_pack(staged.buffer, staged.offset + done, length, stream->pinned);
        reduction_enqueue_gpu_kernel(reduction, stream, kernel, get_address(out) + done,
                                     is_left_staged ? stream->pinned : get_address(left) + done,
                                     is_right_staged ? stream->pinned : get_address(right) + done,
                                     length);
        gpu_stream_synchronize(stream);
    }
    return kernel != NULL;
}

/* Sets `*data` to the operand's bytes: in place if possible, otherwise copied to `staging`. */
static int get_host_operand(struct reduction_operand operand, int64_t done, int64_t bytes,
                            char *staging, const char **data)
{
    bool is_host_contiguous = buffer_is_host_contiguous(operand.buffer);
    *data = is_host_contiguous ? get_address(operand) + done : staging;
    return is_host_contiguous ? MPI_SUCCESS
                              : buffer_pack(operand.buffer, operand.offset + done, bytes, staging);
}

static int apply_on_host(const struct reduction *reduction, struct reduction_operand out,
                         struct reduction_operand left, struct reduction_operand right,
                         int64_t bytes)
{
    int64_t step = min64(bytes, round_up(4 * (int64_t)GPU_CHUNK_BYTES, reduction->unit_bytes));
    char *staging = malloc(2 * (size_t)step);
    int error = staging ? MPI_SUCCESS : error_no_memory(2 * step, "the operands of a reduction");
    for (int64_t done = 0; done < bytes && !error; done += step) {
        int64_t length = min64(step, bytes - done);
        const char *a, *b;
        if (!(error = get_host_operand(left, done, length, staging + step, &a)) &&
            !(error = get_host_operand(right, done, length, staging, &b)) &&
            !(error = reduction_apply(reduction, staging, a, b, length)))
            error = buffer_unpack(out.buffer, out.offset + done, length, staging);
    }
    free(staging);
    return error;
}

int reduction_apply_with_gpu(const struct reduction *reduction, struct reduction_operand out,
                             struct reduction_operand left, struct reduction_operand right,
                             int64_t bytes)
{
    if (out.buffer->gpu && buffer_is_contiguous(out.buffer) && gpu_should_use_direct(bytes)) {
        struct gpu_stream *stream;
        TRY(gpu_stream_acquire(out.buffer->gpu, &stream));
        bool is_done = apply_on_gpu(reduction, stream, out, left, right, bytes);
        int error = gpu_stream_release(stream);
        if (is_done || error)
            return error;
    }
    return apply_on_host(reduction, out, left, right, bytes);
}
