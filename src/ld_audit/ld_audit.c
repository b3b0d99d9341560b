/* The loader's hooks; see rtld-audit(7). */
#include "ld_audit/ld_audit.h"

#include "ld_audit/raw_syscall.h"

#define HOOK __attribute__((visibility("default")))

/* Each soname and its replacement, relative to this library's directory. */
static const struct {
    char name[NAME_SIZE], file[NAME_SIZE];
} replacements[] = {{"libmpi_abi.so.1", "../libmpi_abi.so.1"}, REPLACEMENTS};

static char **arguments, **environment;
static char library_directory[PATH_SIZE];
static bool is_startup_complete;

/* Finds this library's directory in the colon-separated LD_AUDIT list. */
static __attribute__((constructor)) void init_audit_library(int argc, char **argv, char **envp)
{
    (void)argc;
    arguments = argv;
    environment = envp;
    size_t length = 0;
    const char *next = audit_get_variable(environment, "LD_AUDIT=");
    for (; next && *next && !audit_skip_prefix(next, SWAP_FILE) && length < PATH_SIZE - 1; next++) {
        library_directory[length] = *next;
        length = *next == ':' ? 0 : length + 1;
    }
    library_directory[length] = '\0';
}

static const char *get_basename(const char *path)
{
    const char *base_name = path;
    for (; *path; path++)
        base_name = *path == '/' ? path + 1 : base_name;
    return base_name;
}

/* Returns NULL unless this installation has a replacement for `name`. */
static char *find_replacement(const char *name)
{
    static char path[PATH_SIZE];
    for (size_t i = 0; i < ARRAY_LENGTH(replacements); i++) {
        const char *rest = audit_skip_prefix(name, replacements[i].name);
        if (!rest || *rest)
            continue;
        *path = '\0';
        audit_append_string(path, library_directory);
        audit_append_string(path, replacements[i].file);
        return raw_syscall(SYS_faccessat, AT_FDCWD, (long)path, R_OK, 0) == 0 ? path : NULL;
    }
    return NULL;
}

HOOK unsigned la_version(unsigned version) { return (unsigned)min64(version, LAV_CURRENT); }

/* Called with the requested name, then with each candidate path. A file with another name, such as
 * libmpi.so, is matched by its soname. */
HOOK char *la_objsearch(const char *name, uintptr_t *cookie, unsigned flag)
{
    (void)cookie, (void)flag;
    const char *base_name = get_basename(name);
    char soname[NAME_SIZE];
    if (!audit_skip_prefix(base_name, "libmpi"))
        return (char *)name;
    char *path = find_replacement(base_name);
    if (!path && base_name != name && elf_get_soname(name, soname))
        path = find_replacement(soname);
    return path ? path : (char *)name;
}

HOOK unsigned la_objopen(struct link_map *map, Lmid_t lmid, uintptr_t *cookie)
{
    (void)cookie;
    if (!is_startup_complete && lmid == LM_ID_BASE)
        static_tls_reserve(map, arguments, environment);
    return 0;
}

/* A namespace's cookie is its first object, which in the main namespace has an empty name. */
HOOK void la_activity(uintptr_t *cookie, unsigned flag)
{
    is_startup_complete |=
        flag == LA_ACT_CONSISTENT && !*((const struct link_map *)*cookie)->l_name;
}
