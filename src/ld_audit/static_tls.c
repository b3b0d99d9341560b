/* Reserves static TLS in an audited process by re-executing it with a glibc tunable. */
#include "ld_audit/ld_audit.h"
#include "ld_audit/raw_syscall.h"

/* The TLS that libc and a few small libraries use, and glibc's default surplus for dlopen(). */
enum { DEFAULT_TLS_BYTES = 640, SURPLUS_TLS_BYTES = 512 };

#define TUNABLES "GLIBC_TUNABLES="
#define TUNABLE "glibc.rtld.optional_static_tls="

static bool needs_static_tls(const struct link_map *library)
{
#ifdef __x86_64__
    for (const Elf64_Dyn *entry = library->l_ld; entry && entry->d_tag; entry++)
        if (entry->d_tag == DT_FLAGS)
            return entry->d_un.d_val & DF_STATIC_TLS;
    return false;
#else
    return library->l_ld; /* other architectures may omit DF_STATIC_TLS */
#endif
}

/* The last occurrence of the tunable takes effect. */
static size_t parse_tls_tunable(const char *tunables)
{
    size_t bytes = 0;
    for (; *tunables; tunables++) {
        const char *digit = audit_skip_prefix(tunables, TUNABLE);
        for (bytes = digit ? 0 : bytes; digit && *digit >= '0' && *digit <= '9'; digit++)
            bytes = bytes * 10 + (size_t)(*digit - '0');
    }
    return bytes;
}

static void append_number(char path[PATH_SIZE], size_t number)
{
    char digits[24], *first = &digits[sizeof digits - 1];
    for (*first = '\0'; number; number /= 10)
        *--first = (char)('0' + number % 10);
    audit_append_string(path, first);
}

/* Returns only on failure. */
static void reexec_process(char **arguments, char **environment, char *tunables_variable)
{
    static char program[PATH_SIZE];
    size_t count = 0, kept_count = 0;
    while (environment[count])
        count++;
    /* If ld.so was run as a command, it is the executable and its own arguments are lost. */
    for (const Elf64_auxv_t *auxv_entry = (void *)&environment[count + 1]; auxv_entry->a_type;
         auxv_entry++)
        if (auxv_entry->a_type == AT_BASE && !auxv_entry->a_un.a_val)
            return;
    char *new_environment[count + 2];
    for (size_t i = 0; i < count; i++)
        if (!audit_skip_prefix(environment[i], TUNABLES))
            new_environment[kept_count++] = environment[i];
    new_environment[kept_count++] = tunables_variable;
    new_environment[kept_count] = NULL;
    if (raw_syscall(SYS_readlinkat, AT_FDCWD, (long)"/proc/self/exe", (long)program,
                    PATH_SIZE - 1) > 0)
        raw_syscall(SYS_execve, (long)program, (long)arguments, (long)new_environment, 0);
}

void static_tls_reserve(const struct link_map *library, char **arguments, char **environment)
{
    static size_t needed_bytes;
    static char tunables_variable[PATH_SIZE];
    if (!*library->l_name || !needs_static_tls(library))
        return;
    needed_bytes += elf_get_tls_size(library->l_name);
    const char *tunables = audit_get_variable(environment, TUNABLES);
    if (needed_bytes <= DEFAULT_TLS_BYTES ||
        (tunables && needed_bytes <= parse_tls_tunable(tunables)))
        return;
    *tunables_variable = '\0';
    audit_append_string(tunables_variable, TUNABLES);
    if (tunables) {
        audit_append_string(tunables_variable, tunables);
        audit_append_string(tunables_variable, ":");
    }
    audit_append_string(tunables_variable, TUNABLE);
    append_number(tunables_variable, needed_bytes + DEFAULT_TLS_BYTES + SURPLUS_TLS_BYTES);
    if (parse_tls_tunable(tunables_variable) >= needed_bytes)
        reexec_process(arguments, environment, tunables_variable);
}
