#include "bootstrap/bootstrap.h"
#include "core/attribute.h"
#include "core/cvar.h"
#include "core/name.h"
#include "os/process/process.h"
#include "os/process/self.h"
#include "runtime/api.h"

#include <stdio.h>

static void put_info_string(void *info, const char *key, const char *value)
{
    info_set_format(info, key, "%s", value);
}

static void fill_environment_info(struct info *info)
{
    char string[HOST_NAME_SIZE];
    bootstrap_get_env_info(put_info_string, info);
    host_get_name(string);
    put_info_string(info, "host", string);
    self_get_architecture(string, sizeof string);
    put_info_string(info, "arch", string);
    const struct cvar *handler = cvar_find(&cvars.initial_errhandler);
    put_info_string(info, "mpi_initial_errhandler", handler->value_names[cvar_get_value(handler)]);
    const char *kinds = cvar_get_string(cvar_find(&cvars.memory_kinds));
    if (*kinds)
        put_info_string(info, "mpi_memory_alloc_kinds", kinds);
}

int environment_create_info(struct info **info)
{
    *info = info_new();
    fill_environment_info(*info);
    return MPI_SUCCESS;
}

void environment_init(void)
{
    fill_environment_info(info_get_env());
    attribute_predefine(MPI_TAG_UB, INT_MAX);
    attribute_predefine(MPI_IO, MPI_ANY_SOURCE);
    attribute_predefine(MPI_HOST, MPI_PROC_NULL);
    attribute_predefine(MPI_WTIME_IS_GLOBAL, job.host_count == 1);
    attribute_predefine(MPI_APPNUM, job.app_number);
    attribute_predefine(MPI_UNIVERSE_SIZE, job.universe_size);
}

int environment_get_version(int *major, int *minor)
{
    *major = MPI_VERSION;
    *minor = MPI_SUBVERSION;
    return MPI_SUCCESS;
}

int environment_get_library_version(char *string, int *length)
{
    *length = snprintf(string, MPI_MAX_LIBRARY_VERSION_STRING, "Tutti %s (MPI %d.%d)",
                       TUTTI_VERSION, MPI_VERSION, MPI_SUBVERSION);
    return MPI_SUCCESS;
}

int environment_get_processor_name(char *name, int *length)
{
    char host[HOST_NAME_SIZE];
    host_get_name(host);
    *length = string_copy_truncated(name, MPI_MAX_PROCESSOR_NAME, host);
    return MPI_SUCCESS;
}

double environment_get_wtime(void) { return (double)clock_now_ns() * (1.0 / SECOND); }
double environment_get_wtick(void) { return (double)clock_resolution_ns() / SECOND; }
