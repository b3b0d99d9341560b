/* Parsers for --host lists, host files and Slurm node lists. */
#include "core/error.h"
#include "programs/mpiexec/job_spec.h"
#include "programs/mpiexec/options/hosts.h"
#include "util/string.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char whitespace[] = " \t\v\f";

/* Splits the next field off `*rest`, which becomes NULL after the last field. */
static char *split_field(char **rest, const char *separators)
{
    char *field = *rest, *end = field + strcspn(field, separators);
    *rest = *end ? end + 1 : NULL;
    *end = '\0';
    return field;
}

/* Returns the next nonempty token, or NULL. */
static char *split_token(char **rest, const char *separators)
{
    if (*rest)
        *rest += strspn(*rest, separators);
    return *rest && **rest ? split_field(rest, separators) : NULL;
}

/* Returns an error message, or NULL. ssh would parse a name with a leading dash as an option. */
static const char *add_host_slots(struct slot_list *slots, struct host_table *hosts,
                                  const char *name, int count)
{
    if (!*name || *name == '-' || strlen(name) > MAX_HOST_NAME_LENGTH)
        return "not a host name: it is empty, too long, or starts with a dash";
    for (const char *cursor = name; *cursor; cursor++)
        if (!isalnum((unsigned char)*cursor) && !strchr("-._:@%", *cursor))
            return "a host name has only letters, digits and - . _ : @ %";
    if (hosts->count >= MAX_HOSTS || slots->count >= MAX_JOB_SIZE)
        return "more than 1048576 hosts, or more than 4194304 entries";
    slots_add(slots, hosts_add(hosts, name), count);
    return NULL;
}

/* Splits NAME, NAME:COUNT, a bare IPv6 address or [ADDRESS]:COUNT. The count may be NULL. */
static char *split_count(char *token, char **count)
{
    char *colon = strchr(token, ':'), *bracket = *token == '[' ? strchr(token, ']') : NULL;
    *count = NULL;
    if (bracket && (!bracket[1] || bracket[1] == ':')) {
        *count = bracket[1] ? bracket + 2 : NULL;
        *bracket = '\0';
        return token + 1;
    }
    if (colon && !strchr(colon + 1, ':')) {
        *colon = '\0';
        *count = colon + 1;
    }
    return token;
}

static const char bad_count_message[] = "the slot count must be an integer from 0 to 4194304";

int slots_parse_list(struct slot_list *slots, struct host_table *hosts, const char *list)
{
    char *copy = duplicate_string(list), *rest = copy, *count_string;
    const char *error_message = NULL;
    for (char *token; !error_message && (token = split_token(&rest, ", \t\n"));) {
        const char *name = split_count(token, &count_string);
        int count = 1;
        error_message = count_string && !string_parse_int(count_string, 0, MAX_JOB_SIZE, &count)
                            ? bad_count_message
                            : add_host_slots(slots, hosts, name, count);
    }
    free(copy);
    if (!error_message && !slots->count)
        error_message = "it has no slots";
    return error_message
               ? error_new(MPI_ERR_ARG, "invalid host list '%.200s': %s", list, error_message)
               : MPI_SUCCESS;
}

/* Removes whitespace around '=' and before a slot count. */
static void normalize_whitespace(char *line)
{
    char *destination = line;
    for (const char *source = line; *source; source++) {
        const char *next = source + strspn(source, whitespace);
        char before = destination > line ? destination[-1] : ' ';
        if (next == source)
            *destination++ = *source;
        else if (!strchr("=:", *next) && before != '=' &&
                 !(before == ':' && isdigit((unsigned char)*next)))
            *destination++ = ' ';
        source = next == source ? source : next - 1;
    }
    *destination = '\0';
}

static bool is_one_of(const char *token, const char *const *choices, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (string_equals_ignore_case(token, choices[i]))
            return true;
    return false;
}

static const char *parse_hostfile_line(struct slot_list *slots, struct host_table *hosts,
                                       char *line)
{
    static const char *const counts[] = {"slots", "count", "cpu"};
    static const char *const limits[] = {"max_slots", "max-slots"};
    static const char *const users[] = {"user", "username"};
    static const char *const ignored[] = {"ifhn", "binding"};
    normalize_whitespace(line);
    char *token = split_token(&line, " "), *count_string;
    if (!token)
        return NULL;
    const char *name = split_count(token, &count_string), *limit_string = NULL, *user = NULL;
    for (char *value; (value = split_token(&line, " "));) {
        char *key = split_field(&value, "=");
        if (value && is_one_of(key, counts, ARRAY_LENGTH(counts)) && !count_string)
            count_string = value;
        else if (!value && isdigit((unsigned char)*key) && !count_string)
            count_string = key;
        else if (value && is_one_of(key, limits, ARRAY_LENGTH(limits)))
            limit_string = value;
        else if (value && is_one_of(key, users, ARRAY_LENGTH(users)))
            user = value;
        else if (!value || !is_one_of(key, ignored, ARRAY_LENGTH(ignored)))
            return "expected HOST, HOST:COUNT or HOST slots=COUNT";
    }
    int count = 1;
    if ((limit_string && !string_parse_int(limit_string, 0, MAX_JOB_SIZE, &count)) ||
        (count_string && !string_parse_int(count_string, 0, MAX_JOB_SIZE, &count)))
        return bad_count_message;
    char destination[MAX_HOST_NAME_LENGTH + 2];
    snprintf(destination, sizeof destination, "%s%s%s", user ? user : "", user ? "@" : "", name);
    return add_host_slots(slots, hosts, destination, count);
}

int slots_parse_file(struct slot_list *slots, struct host_table *hosts, const char *path,
                     char *content, size_t size)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (strlen(content) != size)
        return error_new(MPI_ERR_ARG, "%s is not plain text; save it as UTF-8, not UTF-16", path);
    char *rest =
        content + (string_starts_with(content, byte_order_mark) ? strlen(byte_order_mark) : 0);
    for (int line_number = 1; rest; line_number++) {
        bool is_crlf = string_starts_with(rest + strcspn(rest, "\r\n"), "\r\n");
        char *line = split_field(&rest, "\r\n"), line_excerpt[100];
        rest = is_crlf ? rest + 1 : rest;
        snprintf(line_excerpt, sizeof line_excerpt, "%s", line);
        const char *error_message = parse_hostfile_line(slots, hosts, split_field(&line, "#"));
        if (error_message)
            return error_new(MPI_ERR_ARG, "%s, line %d: '%s': %s", path, line_number, line_excerpt,
                             error_message);
    }
    return slots->count ? MPI_SUCCESS : error_new(MPI_ERR_ARG, "%s names no host with slots", path);
}

/* Adds each host that `pattern`, up to its end or a comma, expands to after `prefix`. */
static bool expand_slurm_pattern(struct slot_list *slots, struct host_table *hosts,
                                 const char *prefix, const char *pattern)
{
    char name[MAX_HOST_NAME_LENGTH + 1];
    int literal_length = (int)strcspn(pattern, "[,");
    size_t length = (size_t)snprintf(name, sizeof name, "%s%.*s", prefix, literal_length, pattern);
    if (length >= sizeof name - 16)
        return false;
    if (pattern[literal_length] != '[')
        return !add_host_slots(slots, hosts, name, 1);
    const char *closing_bracket = strchr(pattern + literal_length, ']');
    for (char *cursor = (char *)pattern + literal_length;
         closing_bracket && cursor < closing_bracket;) {
        const char *digits = cursor + 1;
        long long first = strtoll(digits, &cursor, 10);
        int width = (int)(cursor - digits);
        long long last = *cursor == '-' ? strtoll(cursor + 1, &cursor, 10) : first;
        if (!isdigit((unsigned char)*digits) || width > 9 || last < first || last > INT_MAX ||
            (*cursor != ',' && cursor != closing_bracket))
            return false;
        for (long long number = first; number <= last; number++) {
            snprintf(name + length, sizeof name - length, "%0*lld", width, number);
            if (!expand_slurm_pattern(slots, hosts, name, closing_bracket + 1))
                return false;
        }
    }
    return closing_bracket;
}

static bool apply_slurm_counts(struct slot_list *slots, const char *counts)
{
    int next = 0;
    for (char *cursor = (char *)counts; *cursor; cursor += *cursor == ',') {
        long long count = strtoll(cursor, &cursor, 10), repeats = 1;
        if (string_starts_with(cursor, "(x")) {
            repeats = strtoll(cursor + 2, &cursor, 10);
            cursor += *cursor == ')';
        }
        if (count < 1 || count > MAX_JOB_SIZE || repeats < 1 || repeats > slots->count - next)
            return false;
        while (repeats--)
            slots->runs[next++].count = (int)count;
    }
    return next == slots->count && next;
}

int slots_parse_slurm(struct slot_list *slots, struct host_table *hosts, const char *nodes,
                      const char *counts)
{
    bool is_valid = true;
    for (const char *cursor = nodes; *cursor && is_valid; cursor += *cursor == ',') {
        is_valid = expand_slurm_pattern(slots, hosts, "", cursor);
        for (bool in_brackets = false; *cursor && (in_brackets || *cursor != ','); cursor++)
            in_brackets = *cursor == '[' || (in_brackets && *cursor != ']');
    }
    if (is_valid && apply_slurm_counts(slots, counts))
        return MPI_SUCCESS;
    return error_new(MPI_ERR_ARG, "cannot read Slurm's allocation: nodes '%.200s', tasks '%.100s'",
                     nodes, counts);
}
