#include "control/codec.h"

#include "os/io/ipc_stream.h"

#include <string.h>

struct byte_buffer control_new_frame(uint32_t type, struct control_header address,
                                     const int64_t *values, size_t values_size)
{
    struct byte_buffer out = {0};
    address.type = type;
    byte_buffer_append(&out, &address, sizeof address);
    byte_buffer_append(&out, values, values_size);
    return out;
}

void control_put_blob(struct byte_buffer *out, const void *data, size_t size)
{
    control_put_int64s(out, (int64_t)size);
    byte_buffer_append(out, data, size);
}

void control_put_string(struct byte_buffer *out, const char *string)
{
    control_put_blob(out, string, strlen(string) + 1);
}

void control_end_frame(struct byte_buffer *out)
{
    uint32_t size = (uint32_t)(byte_buffer_size(out) - sizeof(struct control_header));
    memcpy(byte_buffer_front(out), &size, sizeof size);
    byte_buffer_append(out, "\n", 1);
}

enum parse_result control_parse_frame(struct byte_buffer *in, struct control_frame *frame)
{
    if (byte_buffer_size(in) < sizeof frame->header)
        return PARSE_INCOMPLETE;
    *frame = (struct control_frame){.payload = byte_buffer_front(in) + sizeof frame->header};
    memcpy(&frame->header, byte_buffer_front(in), sizeof frame->header);
    if (frame->header.size > MAX_CONTROL_FRAME_SIZE)
        return PARSE_INVALID;
    size_t frame_size = sizeof frame->header + frame->header.size + 1;
    if (byte_buffer_size(in) < frame_size)
        return PARSE_INCOMPLETE;
    if (frame->payload[frame->header.size] != '\n')
        return PARSE_INVALID;
    byte_buffer_consume(in, frame_size);
    return PARSE_OK;
}

static int64_t get_remaining_bytes(const struct control_frame *frame)
{
    return (int64_t)(frame->header.size - frame->offset);
}

int64_t control_get_int64(struct control_frame *frame, int64_t min_value, int64_t max_value)
{
    int64_t value;
    if (get_remaining_bytes(frame) >= (int64_t)sizeof value) {
        memcpy(&value, frame->payload + frame->offset, sizeof value);
        frame->offset += sizeof value;
        if (value >= min_value && value <= max_value)
            return value;
    }
    frame->is_malformed = true;
    return min_value;
}

int control_get_int(struct control_frame *frame, int min_value, int max_value)
{
    return (int)control_get_int64(frame, min_value, max_value);
}

const void *control_get_blob(struct control_frame *frame, size_t *size)
{
    *size =
        (size_t)control_get_int64(frame, 0, get_remaining_bytes(frame) - (int64_t)sizeof(int64_t));
    frame->offset += *size;
    return frame->payload + frame->offset - *size;
}

void control_get_fixed_blob(struct control_frame *frame, void *data, size_t size)
{
    size_t blob_size;
    const void *blob = control_get_blob(frame, &blob_size);
    frame->is_malformed |= blob_size != size;
    if (blob_size == size)
        memcpy(data, blob, size);
    else
        memset(data, 0, size);
}

const char *control_get_string(struct control_frame *frame)
{
    size_t size;
    const char *string = control_get_blob(frame, &size);
    if (size && !string[size - 1])
        return string;
    frame->is_malformed = true;
    return "";
}

void control_put_string_list(struct byte_buffer *out, const struct string_list *list)
{
    control_put_int64s(out, list->count);
    for (int i = 0; i < list->count; i++)
        control_put_string(out, list->items[i]);
}

struct string_list control_get_string_list(struct control_frame *frame)
{
    struct string_list list = {0};
    for (int remaining = control_get_int(frame, 0, MAX_CONTROL_FRAME_SIZE);
         remaining && !frame->is_malformed; remaining--)
        string_list_add(&list, control_get_string(frame));
    return list;
}

bool control_send_frame(int fd, struct byte_buffer out, const int *fds)
{
    control_end_frame(&out);
    bool is_sent = ipc_stream_send_all(fd, byte_buffer_front(&out), byte_buffer_size(&out), fds);
    byte_buffer_free(&out);
    return is_sent;
}

bool control_receive_frame(int fd, struct byte_buffer *in, struct control_frame *frame, int *fds)
{
    struct control_header header;
    if (!ipc_stream_receive_all(fd, &header, sizeof header, fds) ||
        header.size > MAX_CONTROL_FRAME_SIZE)
        return false;
    byte_buffer_append(in, &header, sizeof header);
    if (!ipc_stream_receive_all(fd, byte_buffer_reserve(in, header.size + 1), header.size + 1,
                                NULL))
        return false;
    in->end += header.size + 1;
    return control_parse_frame(in, frame) == PARSE_OK;
}
