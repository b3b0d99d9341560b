/* Helpers for NUL-terminated strings, and the one hash function for strings and byte ranges. */
#pragma once

#include "util/compiler.h"

/* Deterministic: every process computes the same hash. */
uint64_t hash_bytes(const void *bytes, size_t size);
uint64_t hash_string(const char *string);

/* Truncates `string` to fit in `capacity` bytes with its NUL. Returns the length copied. */
int string_copy_truncated(char *destination, int capacity, const char *string);

bool string_equals_ignore_case(const char *a, const char *b);
bool string_starts_with(const char *string, const char *prefix);

/* Returns true if all of `string` is a decimal integer from `min_value` to `max_value`. */
bool string_parse_int(const char *string, int min_value, int max_value, int *number);

/* For "did you mean" messages. Initialize with {.input = word} and add each valid candidate, which
 * must outlive the result. `best_match` is then the closest by
 * case-insensitive edit distance, or NULL if none is close. */
struct suggestion {
    const char *input, *best_match;
    int distance;
};

void suggestion_add_candidate(struct suggestion *suggestion, const char *candidate);
