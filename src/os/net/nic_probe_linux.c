#include "os/net/nic_probe.h"

#include "os/process/process.h"

#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static bool has_glob_match(const char *pattern)
{
    glob_t matches;
    bool matched = !glob(pattern, GLOB_NOSORT, NULL, &matches);
    globfree(&matches);
    return matched;
}

static bool file_contains(const char *directory, const char *name, const char *string)
{
    char *content = read_whole_file(NULL, "%s/%s", directory, name);
    bool is_found = content && strstr(content, string);
    free(content);
    return is_found;
}

/* Checks /dev first: a container sees the host's NICs in /sys even if it cannot use them. */
enum nic_kind nic_probe(void)
{
    if (has_glob_match("/dev/cxi[0-9]*"))
        return NIC_OTHER;
    glob_t ports;
    if (!has_glob_match("/dev/infiniband/uverbs*") ||
        glob("/sys/class/infiniband/*/ports/*", 0, NULL, &ports))
        return NIC_NONE;
    enum nic_kind kind = NIC_NONE;
    for (size_t i = 0; i < ports.gl_pathc && kind != NIC_OTHER; i++) {
        const char *port = ports.gl_pathv[i], *device = "../../device/uevent";
        if (file_contains(port, "state", "4: ACTIVE"))
            kind = file_contains(port, device, "DRIVER=efa") ||
                           file_contains(port, device, "DRIVER=hfi1")
                       ? NIC_OTHER
                       : NIC_VERBS;
    }
    globfree(&ports);
    return kind;
}

int call_preserving_signal_handlers(int (*function)(void *context), void *context)
{
    struct sigaction handlers[NSIG];
    bool is_saved[NSIG];
    stack_t stack;
    sigaltstack(NULL, &stack);
    for (int signal_number = 1; signal_number < NSIG; signal_number++)
        is_saved[signal_number] = !sigaction(signal_number, NULL, &handlers[signal_number]);
    int result = function(context);
    /* Reinstalling a handler could discard a pending signal, so restore only those that changed. */
    for (int signal_number = 1; signal_number < NSIG; signal_number++) {
        struct sigaction current;
        if (is_saved[signal_number] && !sigaction(signal_number, NULL, &current) &&
            current.sa_handler != handlers[signal_number].sa_handler)
            sigaction(signal_number, &handlers[signal_number], NULL);
    }
    sigaltstack(&stack, NULL);
    return result;
}
