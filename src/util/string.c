#include "util/string.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

uint64_t hash_bytes(const void *bytes, size_t size)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < size; i++)
        hash = hash_mix64(hash + ((const uint8_t *)bytes)[i]);
    return hash;
}

uint64_t hash_string(const char *string) { return hash_bytes(string, strlen(string)); }

int string_copy_truncated(char *destination, int capacity, const char *string)
{
    size_t length = (size_t)min64((int64_t)strlen(string), capacity - 1);
    memcpy(destination, string, length);
    destination[length] = '\0';
    return (int)length;
}

static bool chars_equal_ignore_case(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

bool string_equals_ignore_case(const char *a, const char *b)
{
    while (*a && chars_equal_ignore_case(*a, *b))
        a++, b++;
    return !*a && !*b;
}

bool string_starts_with(const char *string, const char *prefix)
{
    return !strncmp(string, prefix, strlen(prefix));
}

bool string_parse_int(const char *string, int min_value, int max_value, int *number)
{
    char *end;
    long long value = strtoll(string, &end, 10);
    if (!isdigit((unsigned char)*string) || *end || value < min_value || value > max_value)
        return false;
    *number = (int)value;
    return true;
}

enum { MAX_WORD_LENGTH = 63 };

/* Counts the insertions, deletions, substitutions and adjacent transpositions from `a` to `b`. */
static int compute_edit_distance(const char *a, int a_length, const char *b, int b_length)
{
    int cost[MAX_WORD_LENGTH + 1][MAX_WORD_LENGTH + 1];
    int64_t min_cost = 0;
    for (int i = 0; i <= a_length; i++) {
        for (int j = 0; j <= b_length; j++) {
            min_cost = i + j;
            if (i && j)
                min_cost = min64(min64(cost[i - 1][j], cost[i][j - 1]) + 1,
                                 cost[i - 1][j - 1] + !chars_equal_ignore_case(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && chars_equal_ignore_case(a[i - 1], b[j - 2]) &&
                chars_equal_ignore_case(a[i - 2], b[j - 1]))
                min_cost = min64(min_cost, cost[i - 2][j - 2] + 1);
            cost[i][j] = (int)min_cost;
        }
    }
    return (int)min_cost;
}

void suggestion_add_candidate(struct suggestion *suggestion, const char *candidate)
{
    int input_length = (int)min64((int64_t)strlen(suggestion->input), MAX_WORD_LENGTH);
    int length = (int)min64((int64_t)strlen(candidate), MAX_WORD_LENGTH);
    int distance = compute_edit_distance(suggestion->input, input_length, candidate, length);
    bool is_close = distance <= max64(1, max64(input_length, length) / 3);
    if (is_close && (!suggestion->best_match || distance < suggestion->distance)) {
        suggestion->best_match = candidate;
        suggestion->distance = distance;
    }
}
