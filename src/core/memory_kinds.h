/* The mpi_memory_alloc_kinds and mpi_assert_memory_alloc_kinds info keys: negotiated when a session
 * starts, and reported by the get_info functions of its objects. */
#pragma once

#include "core/info.h"

/* Returns true if CUDA buffers are enabled. Usable before the runtime is initialized. */
bool memory_kinds_include_cuda(void);

/* Returns the kinds that a session supports given the request in `hints`. The caller frees it. */
char *memory_kinds_negotiate(struct info *hints);

/* Sets the memory kinds of `session` in `info_used`. If the object's creation `hints` assert only
 * supported kinds, sets both keys to the asserted kinds instead. */
void memory_kinds_fill_info(struct info *info_used, const struct session *session,
                            struct info *hints);
