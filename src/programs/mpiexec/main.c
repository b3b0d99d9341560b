/* The entry point of mpiexec, which runs as the controller, a relay of the tree, or an agent. */
#include "core/error.h"
#include "os/io/ipc_stream.h"
#include "os/process/subprocess.h"
#include "programs/mpiexec/agent/agent.h"
#include "programs/mpiexec/controller/controller.h"

#include <string.h>

int main(int argc, char **argv)
{
    ipc_stream_ensure_stdio();
    bool has_client = argc == 3 && !strcmp(argv[1], CLIENT_FLAG);
    if (has_client)
        subprocess_detach_from_parent();
    subprocess_init();
    if (argc == 2 && !strcmp(argv[1], RELAY_FLAG))
        return relay_run();
    int fd, host;
    if (argc == 4 && !strcmp(argv[1], AGENT_FLAG) && string_parse_int(argv[2], 0, INT_MAX, &fd) &&
        string_parse_int(argv[3], 0, MAX_HOSTS, &host))
        agent_run(fd, host, true);
    if (has_client)
        options_init_for_client(argv[2]);
    else
        options_parse(argv + 1);
    require_success(cvars_load());
    options_resolve();
    return controller_run();
}
