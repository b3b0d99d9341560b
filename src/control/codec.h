/* Encoding and decoding of the control frames exchanged by ranks and mpiexec; protocol.h lists the
 * frame types. Decoding range-checks every field. Values use the host's byte order. */
#pragma once

#include "util/byte_buffer.h"
#include "util/string_list.h"

/* A frame is this header, `size` payload bytes, and a newline, which makes srun forward it. */
struct control_header {
    uint32_t size, type;
    int32_t host; /* destination when sent down, source when sent up */
    int32_t job_index, generation, rank;
};

enum { MAX_CONTROL_FRAME_SIZE = 64 * MiB, ALL_HOSTS = -1 };

#define NO_ADDRESS ((struct control_header){0})
#define HOST_ADDRESS(index) ((struct control_header){.host = (index)})

/* Returns a new frame of `type` whose payload starts with the given integers, if any. `address` is
 * a control_header whose size and type are ignored. Put any other fields, then pass the frame by
 * value to a send function, which ends and frees it. */
#define CONTROL_FRAME(type, address, ...)                                   \
    control_new_frame(type, address, (const int64_t[]){0, __VA_ARGS__} + 1, \
                      sizeof((const int64_t[]){0, __VA_ARGS__}) - sizeof(int64_t))
struct byte_buffer control_new_frame(uint32_t type, struct control_header address,
                                     const int64_t *values, size_t values_size);

#define control_put_int64s(out, ...) \
    byte_buffer_append(out, (const int64_t[]){__VA_ARGS__}, sizeof((const int64_t[]){__VA_ARGS__}))
void control_put_blob(struct byte_buffer *out, const void *data, size_t size);
void control_put_string(struct byte_buffer *out, const char *string);
void control_put_string_list(struct byte_buffer *out, const struct string_list *list);
void control_end_frame(struct byte_buffer *out);

/* A frame being decoded; it points into the input buffer. A missing or out-of-range field sets
 * `is_malformed` and decodes as `min_value`, or as empty. */
struct control_frame {
    struct control_header header;
    const char *payload;
    size_t offset;
    bool is_malformed;
};

enum parse_result { PARSE_OK, PARSE_INCOMPLETE, PARSE_INVALID };

/* Parses and consumes the first frame in `in`. `frame` is valid until the next append to `in`. */
enum parse_result control_parse_frame(struct byte_buffer *in, struct control_frame *frame);

int64_t control_get_int64(struct control_frame *frame, int64_t min_value, int64_t max_value);
int control_get_int(struct control_frame *frame, int min_value, int max_value);
const void *control_get_blob(struct control_frame *frame, size_t *size);
void control_get_fixed_blob(struct control_frame *frame, void *data, size_t size);
const char *control_get_string(struct control_frame *frame);
struct string_list control_get_string_list(struct control_frame *frame);

/* Blocking transfers on a local socket; `fds` is as in ipc_stream_send_all(). The received `frame`
 * points into `in`, which the caller frees. */
bool control_send_frame(int fd, struct byte_buffer out, const int *fds);
bool control_receive_frame(int fd, struct byte_buffer *in, struct control_frame *frame, int *fds);
