#include "util/string_list.h"

#include "util/byte_buffer.h"
#include "util/memory.h"

#include <stdlib.h>
#include <string.h>

void string_list_add(struct string_list *list, const char *string)
{
    size_t count = (size_t)list->count++;
    if (!(count & (count - 1)))
        list->items = reallocate(list->items, 2 * count + 2, sizeof *list->items);
    list->items[count] = duplicate_string(string);
    list->items[count + 1] = NULL;
}

void string_list_free(struct string_list *list)
{
    for (int i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct string_list){0};
}

void string_list_set_variable(struct string_list *environment, const char *variable)
{
    size_t prefix_length = strcspn(variable, "=") + 1;
    for (int i = environment->count - 1; i >= 0; i--)
        if (!strncmp(environment->items[i], variable, prefix_length)) {
            free(environment->items[i]);
            environment->items[i] = duplicate_string(variable);
            return;
        }
    string_list_add(environment, variable);
}

void string_list_set_variable_format(struct string_list *environment, const char *format, ...)
{
    struct byte_buffer variable = {0};
    va_list arguments;
    va_start(arguments, format);
    byte_buffer_append_vformat(&variable, format, arguments);
    va_end(arguments);
    string_list_set_variable(environment, variable.data);
    byte_buffer_free(&variable);
}

void string_list_add_format(struct string_list *list, const char *format, ...)
{
    struct byte_buffer item = {0};
    va_list arguments;
    va_start(arguments, format);
    byte_buffer_append_vformat(&item, format, arguments);
    va_end(arguments);
    string_list_add(list, item.data);
    byte_buffer_free(&item);
}

void string_list_add_split(struct string_list *list, const char *string)
{
    while (*(string += strspn(string, " "))) {
        int length = (int)strcspn(string, " ");
        string_list_add_format(list, "%.*s", length, string);
        string += length;
    }
}
