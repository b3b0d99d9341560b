/* RMA operations that involve GPU memory. Buffers that the target's path cannot access are staged
 * through host memory. */
#pragma once

#include "rma/window.h"

static inline bool rma_operation_uses_gpu(const struct rma_operation *operation)
{
    return operation->operands.gpu || operation->result.gpu || operation->target.gpu;
}

/* Calls win_issue_on_path() with host copies of the buffers that it cannot access. */
int rma_gpu_issue(struct win *win, struct rma_target *target, const struct rma_operation *operation,
                  struct request *request);

/* If any segment of `fragment` is in GPU memory, copies packed `data` to (`is_write`) or from the
 * segments and returns true. A failure aborts the job, since no call could return it. */
bool fragment_try_copy_gpu(const struct op_fragment *fragment, bool is_write, char *data);
