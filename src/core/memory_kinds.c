#include "core/memory_kinds.h"

#include "core/cvar.h"
#include "core/session.h"

#include <stdio.h>
#include <string.h>

static const char kinds_key[] = "mpi_memory_alloc_kinds";
static const char assertion_key[] = "mpi_assert_memory_alloc_kinds";

static bool token_equals(const char *string, size_t length, const char *expected)
{
    return length == strlen(expected) && memcmp(string, expected, length) == 0;
}

bool memory_kinds_include_cuda(void) { return cvar_get_value(cvar_find(&cvars.gpu)) != GPU_OFF; }

/* `kind` is a name and its restrictors, terminated by a comma, a space or NUL. */
static bool is_supported(const char *kind)
{
    static const char *const restrictors[][4] = {
        {"alloc_mem", "win_allocate", "win_allocate_shared"}, {"host", "device", "managed"}};
    size_t length = strcspn(kind, ":, ");
    bool is_cuda = token_equals(kind, length, "cuda") && memory_kinds_include_cuda();
    if (!is_cuda && !token_equals(kind, length, "mpi"))
        return token_equals(kind, strcspn(kind, ", "), "system");
    while (kind[length] == ':') {
        kind += length + 1;
        length = strcspn(kind, ":, ");
        const char *const *known = restrictors[is_cuda];
        while (*known && !token_equals(kind, length, *known))
            known++;
        if (!*known)
            return false;
    }
    return true;
}

/* Advances `*kind` and `*length` to the next kind. Returns false at the end. */
static bool advance_to_next_kind(const char **kind, size_t *length)
{
    *kind += *length;
    *kind += strspn(*kind, ", ");
    *length = strcspn(*kind, ", ");
    return *length > 0;
}

char *memory_kinds_negotiate(struct info *hints)
{
    char requested[MPI_MAX_INFO_VAL + 1] = "cuda", supported[MPI_MAX_INFO_VAL + 1] = "mpi,system";
    info_lookup(hints, kinds_key, requested);
    size_t length = 0;
    for (const char *kind = requested; advance_to_next_kind(&kind, &length);) {
        size_t used_length = strlen(supported);
        bool is_new = !token_equals(kind, length, "mpi") && !token_equals(kind, length, "system");
        if (is_new && is_supported(kind) && used_length + 1 + length < sizeof supported)
            snprintf(supported + used_length, sizeof supported - used_length, ",%.*s", (int)length,
                     kind);
    }
    return duplicate_string(supported);
}

void memory_kinds_fill_info(struct info *info_used, const struct session *session,
                            struct info *hints)
{
    info_set_format(info_used, kinds_key, "%s", session->memory_kinds);
    char asserted[MPI_MAX_INFO_VAL + 1];
    if (!info_lookup(hints, assertion_key, asserted))
        return;
    size_t length = 0;
    for (const char *kind = asserted; advance_to_next_kind(&kind, &length);)
        if (!is_supported(kind))
            return;
    info_set_format(info_used, kinds_key, "%s", asserted);
    info_set_format(info_used, assertion_key, "%s", asserted);
}
