#include "os/io/descriptor_posix.h"

#include <fcntl.h>
#include <unistd.h>

int descriptor_close(int descriptor)
{
    int saved_errno = errno;
    if (descriptor >= 0)
        close(descriptor);
    errno = saved_errno;
    return -1;
}

int descriptor_avoid_standard(int descriptor)
{
    if (descriptor < 0 || descriptor > STDERR_FILENO)
        return descriptor;
    int duplicate = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    descriptor_close(descriptor);
    return duplicate;
}

void descriptors_reserve_standard(void)
{
    int descriptor;
    do
        descriptor = open("/dev/null", O_PATH | O_CLOEXEC);
    while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    descriptor_close(descriptor);
}
