/* Parser for PMI server replies. PMI-1 sends lines of space-separated "key=value" fields; PMI-2
 * sends a six-character length followed by "key=value;" fields. */
#pragma once

#include "control/codec.h"

enum { MAX_PMI_MESSAGE_SIZE = 4 * KiB, PMI_LENGTH_SIZE = 6 };

struct pmi_reply {
    char text[MAX_PMI_MESSAGE_SIZE];
    char separator;
};

/* Parses and consumes the first reply in `in`. */
enum parse_result pmi_reply_parse(struct byte_buffer *in, int version, struct pmi_reply *reply);

/* Copies the value of `key`. Returns false if it is missing or does not fit in `capacity`. */
bool pmi_reply_get_string(const struct pmi_reply *reply, const char *key, char *value,
                          size_t capacity);
int pmi_reply_get_int(const struct pmi_reply *reply, const char *key, int default_value);
