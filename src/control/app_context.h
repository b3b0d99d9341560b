/* An application context: one executable of an MPMD launch or a spawn, with its rank count,
 * arguments, environment and working directory. It owns its strings. */
#pragma once

#include "control/codec.h"

struct app_context {
    int size; /* its ranks follow those of the previous context */
    struct string_list arguments;
    struct string_list environment; /* overrides the job's environment */
    char *directory;
};

/* Sets the working directory to `path`, which is relative to this process's and may be empty. */
void app_context_set_directory(struct app_context *app, const char *path);

/* Sets PATH in `environment` to `directories` followed by this process's PATH. */
void environment_prepend_path(struct string_list *environment, const char *directories);

void app_context_encode(struct byte_buffer *out, const struct app_context *app);
void app_context_decode(struct control_frame *frame, struct app_context *app, int max_size);
void app_context_free(struct app_context *app);
