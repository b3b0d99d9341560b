/* Commands and environments in the forms that CreateProcess takes. */
#include "os/io/platform_defaults.h"
#include "os/process/create_process_windows.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool has_suffix(const char *path, const char *suffix)
{
    size_t length = strlen(path);
    return length > strlen(suffix) && !_stricmp(path + length - strlen(suffix), suffix);
}

bool win32_is_batch_file(const char *path)
{
    return has_suffix(path, ".bat") || has_suffix(path, ".cmd");
}

/* Searches the first `length` bytes of `prefix`, possibly 0, relative to `directory`. */
static char *find_in_directory(const char *directory, const char *prefix, int length,
                               const char *name)
{
    static const char *const suffixes[] = {".exe", ".bat", ".cmd", ""};
    if (!directory || path_is_absolute(length ? prefix : name))
        directory = "";
    size_t size = strlen(directory) + (size_t)length + strlen(name) + 8;
    char *path = allocate(size, 1), *match = NULL;
    for (size_t i = 0; !match && i < ARRAY_LENGTH(suffixes); i++) {
        snprintf(path, size, "%s%s%.*s%s%s%s", directory, *directory ? "\\" : "", length, prefix,
                 length ? "\\" : "", name, suffixes[i]);
        wchar_t *wide = win32_utf8_to_wide(path), *full = _wfullpath(NULL, wide, 0);
        if (full &&
            !(GetFileAttributesW(full) & FILE_ATTRIBUTE_DIRECTORY)) /* also set on failure */
            match = win32_wide_to_utf8(full);
        free(full);
        free(wide);
    }
    free(path);
    return match;
}

/* As in cmd.exe, a rank's working directory is searched before PATH. */
char *win32_find_executable(const struct subprocess_spec *spec)
{
    const char *name = *spec->arguments, *directories = "";
    bool has_directory = path_get_basename(name) != name;
    for (char **variable = spec->environment; !has_directory && *variable; variable++)
        if (!_strnicmp(*variable, "PATH=", strlen("PATH=")))
            directories = *variable + strlen("PATH=");
    char *match = has_directory || spec->role == SUBPROCESS_RANK
                      ? find_in_directory(spec->directory, "", 0, name)
                      : NULL;
    while (!match && *(directories += strspn(directories, ";\""))) {
        int length = (int)strcspn(directories, ";\"");
        match = find_in_directory(spec->directory, directories, length, name);
        directories += length;
    }
    errno = ENOENT;
    return match;
}

/* Backslashes are special only before a quote; see "Parsing C command-line arguments". */
static wchar_t *append_quoted_argument(wchar_t *end, const char *string, const wchar_t *special)
{
    wchar_t *argument = win32_utf8_to_wide(string);
    bool is_quoted = !*argument || wcspbrk(argument, special);
    if (is_quoted)
        *end++ = '"';
    for (const wchar_t *cursor = argument; *cursor; *end++ = *cursor++) {
        wchar_t after = cursor[wcsspn(cursor, L"\\")];
        if (is_quoted && (after == '"' || !after))
            *end++ = '\\';
    }
    if (is_quoted)
        *end++ = '"';
    free(argument);
    return end;
}

wchar_t *win32_build_command_line(const char *program, char *const *arguments)
{
    enum { MAX_COMMAND_LINE_LENGTH = 32767 };
    static const wchar_t shell[] = L"cmd.exe /d /v:off /s /c \"";
    bool is_batch = win32_is_batch_file(program);
    size_t length = ARRAY_LENGTH(shell) + 2 * strlen(program) + 1;
    for (char *const *argument = arguments; *argument; argument++) {
        length += 2 * strlen(*argument) + 3;
        errno = EINVAL; /* cmd.exe expands these despite quoting */
        if (is_batch && strpbrk(argument == arguments ? program : *argument, "\"%\r\n"))
            return NULL;
    }
    wchar_t *line = allocate(length, sizeof *line), *end = line;
    if (is_batch)
        end += wcslen(wcscpy(line, shell));
    for (char *const *argument = arguments; *argument; argument++) {
        if (argument > arguments)
            *end++ = ' ';
        end = append_quoted_argument(end, is_batch && argument == arguments ? program : *argument,
                                     is_batch ? L" \t&|<>^(),;=" : L" \t\n\v\"");
    }
    if (is_batch)
        *end++ = '"';
    if (end - line < MAX_COMMAND_LINE_LENGTH)
        return line;
    free(line);
    errno = E2BIG;
    return NULL;
}

/* A name may start with '=', as do those that hold each drive's directory. */
static int compare_names(const wchar_t *first, const wchar_t *second)
{
    return CompareStringOrdinal(first, (int)wcscspn(first + 1, L"=") + 1, second,
                                (int)wcscspn(second + 1, L"=") + 1, true) -
           CSTR_EQUAL;
}

static int compare_variables(const void *first, const void *second)
{
    const wchar_t *a = *(wchar_t *const *)first, *b = *(wchar_t *const *)second;
    int order = compare_names(a, b);
    return order ? order : (a > b) - (a < b);
}

/* Sorted, as Windows requires. Among names that differ only in case, the last takes effect. */
wchar_t *win32_build_environment_block(char *const *environment)
{
    size_t count = 0, length = 2;
    for (; environment[count]; count++)
        length += strlen(environment[count]) + 1;
    wchar_t *block = allocate(2 * length, sizeof *block), *end = block + length;
    wchar_t **variables = allocate(count + 1, sizeof *variables);
    for (size_t i = 0; i < count; i++) {
        wchar_t *wide = win32_utf8_to_wide(environment[i]);
        variables[i] = wcscpy(end, wide);
        end += wcslen(wide) + 1;
        free(wide);
    }
    qsort(variables, count, sizeof *variables, compare_variables);
    end = block;
    for (wchar_t **variable = variables; *variable; variable++)
        if (!variable[1] || compare_names(variable[0], variable[1]))
            end += wcslen(wcscpy(end, *variable)) + 1;
    free(variables);
    return block;
}
