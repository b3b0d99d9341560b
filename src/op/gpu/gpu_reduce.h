/* Reductions on GPU memory, with a fallback to the host where no kernel applies. The GPU kernels
 * are bitwise identical to the host's, except for the bits of a NaN. */
#pragma once

#include "op/op.h"

/* Returns the GPU kernel for `reduction`; NULL if there is none, or if `addresses`, the bitwise OR
 * of the operands' addresses, is misaligned for it. */
void *reduction_get_gpu_kernel(const struct reduction *reduction, struct gpu_stream *stream,
                               uintptr_t addresses);

/* Enqueues `kernel` on `stream`, with the semantics of a reduce_kernel. */
void reduction_enqueue_gpu_kernel(const struct reduction *reduction, struct gpu_stream *stream,
                                  void *kernel, char *out, const char *left, const char *right,
                                  int64_t bytes);

/* A position in a buffer's packed stream. */
struct reduction_operand {
    const struct buffer *buffer;
    int64_t offset;
};

/* reduction_apply() for operands in any memory, at least one of them on a GPU. A user-defined
 * function is given copies in host memory. */
int reduction_apply_with_gpu(const struct reduction *reduction, struct reduction_operand out,
                             struct reduction_operand left, struct reduction_operand right,
                             int64_t bytes);
