#include "bootstrap/pmi/pmi_reply.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum parse_result pmi_reply_parse(struct byte_buffer *in, int version, struct pmi_reply *reply)
{
    size_t buffered_bytes = byte_buffer_size(in), prefix_size = 0, suffix_size = 0, size;
    if (buffered_bytes < (version == 1 ? 1 : PMI_LENGTH_SIZE))
        return PARSE_INCOMPLETE;
    const char *front = byte_buffer_front(in);
    if (version == 1) {
        const char *end = memchr(front, '\n', buffered_bytes);
        size = end ? (size_t)(end - front) : buffered_bytes;
        suffix_size = 1;
    } else {
        char digits[PMI_LENGTH_SIZE + 1] = "";
        memcpy(digits, front, PMI_LENGTH_SIZE);
        size = (size_t)strtol(digits, NULL, 10);
        prefix_size = PMI_LENGTH_SIZE;
    }
    if (!size || size >= sizeof reply->text)
        return PARSE_INVALID;
    if (buffered_bytes < prefix_size + size + suffix_size)
        return PARSE_INCOMPLETE;
    memcpy(reply->text, front + prefix_size, size);
    reply->text[size] = '\0';
    reply->separator = version == 1 ? ' ' : ';';
    byte_buffer_consume(in, prefix_size + size + suffix_size);
    return PARSE_OK;
}

bool pmi_reply_get_string(const struct pmi_reply *reply, const char *key, char *value,
                          size_t capacity)
{
    size_t key_length = strlen(key);
    for (const char *field = reply->text; *field; field += *field == reply->separator) {
        size_t length = strcspn(field, (const char[]){reply->separator, '\0'});
        if (!strncmp(field, key, key_length) && field[key_length] == '=') {
            length -= key_length + 1;
            if (length >= capacity)
                return false;
            memcpy(value, field + key_length + 1, length);
            value[length] = '\0';
            return true;
        }
        field += length;
    }
    return false;
}

int pmi_reply_get_int(const struct pmi_reply *reply, const char *key, int default_value)
{
    char string[16], *end;
    if (!pmi_reply_get_string(reply, key, string, sizeof string))
        return default_value;
    long long number = strtoll(string, &end, 10);
    return end == string || *end || number < INT_MIN || number > INT_MAX ? default_value
                                                                         : (int)number;
}
