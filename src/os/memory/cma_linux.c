#include "os/memory/cma.h"

#include <sys/uio.h>

_Static_assert(sizeof(struct cma_iovec) == sizeof(struct iovec) &&
                   offsetof(struct cma_iovec, length) == offsetof(struct iovec, iov_len),
               "struct cma_iovec must match struct iovec");

bool cma_copy_iovecs(int pid, bool is_write, const struct cma_iovec *remote, int count,
                     struct cma_iovec local_range)
{
    struct iovec local = {local_range.base, local_range.length};
    ssize_t bytes = (is_write ? process_vm_writev
                              : process_vm_readv)(pid, &local, 1, (const void *)remote, count, 0);
    return bytes == (ssize_t)local_range.length;
}
