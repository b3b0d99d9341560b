#include "control/app_context.h"

#include "os/io/platform_defaults.h"
#include "os/process/process.h"
#include "util/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void app_context_encode(struct byte_buffer *out, const struct app_context *app)
{
    control_put_int64s(out, app->size);
    control_put_string_list(out, &app->arguments);
    control_put_string_list(out, &app->environment);
    control_put_string(out, app->directory);
}

void app_context_decode(struct control_frame *frame, struct app_context *app, int max_size)
{
    app->size = control_get_int(frame, 0, max_size);
    app->arguments = control_get_string_list(frame);
    app->environment = control_get_string_list(frame);
    app->directory = duplicate_string(control_get_string(frame));
    frame->is_malformed |= !app->arguments.count;
}

void app_context_set_directory(struct app_context *app, const char *path)
{
    char *current_directory = path_is_absolute(path) ? NULL : process_get_directory();
    size_t size = (current_directory ? strlen(current_directory) : 0) + strlen(path) + 2;
    app->directory = allocate(size, 1);
    snprintf(app->directory, size, "%s%s%s", current_directory ? current_directory : "",
             current_directory && *path && *path_get_basename(current_directory) ? "/" : "", path);
    free(current_directory);
    string_list_set_variable_format(&app->environment, "PWD=%s", app->directory);
}

void environment_prepend_path(struct string_list *environment, const char *directories)
{
    const char *inherited_path = DEFAULT_PATH;
    for (char **variable = process_get_environment(); *variable; variable++)
        if (string_starts_with(*variable, "PATH="))
            inherited_path = *variable + strlen("PATH=");
    string_list_set_variable_format(environment, "PATH=%s" PATH_LIST_SEPARATOR "%s", directories,
                                    inherited_path);
}

void app_context_free(struct app_context *app)
{
    string_list_free(&app->arguments);
    string_list_free(&app->environment);
    free(app->directory);
}
