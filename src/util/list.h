/* Intrusive circular doubly linked lists. The head is a sentinel node. The caller owns the nodes
 * and provides locking. */
#pragma once

#include "util/compiler.h"

struct list {
    struct list *next, *previous;
};

static inline void list_init(struct list *head) { head->next = head->previous = head; }
static inline bool list_is_empty(const struct list *head) { return head->next == head; }

static inline void list_append(struct list *head, struct list *node)
{
    *node = (struct list){head, head->previous};
    head->previous->next = node;
    head->previous = node;
}

static inline void list_remove(struct list *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
}

static inline int64_t list_length(const struct list *head)
{
    int64_t length = 0;
    for (const struct list *node = head->next; node != head; node = node->next)
        length++;
    return length;
}

/* The body may remove `node`, but no other. */
#define list_for_each(node, head)                                                     \
    for (struct list *node = (head)->next, *node##_next = node->next; node != (head); \
         node = node##_next, node##_next = node->next)

/* Returns the structure that has the node after `node` at `offset`; NULL at the end of the list. */
static inline void *list_get_next(const struct list *head, const struct list *node, size_t offset)
{
    return node->next == head ? NULL : (char *)node->next - offset;
}

/* As list_for_each, over structures of `type` whose link is named `node`. */
#define list_for_each_entry(type, entry, head)                                                    \
    for (type *entry = list_get_next(head, head, offsetof(type, node)), *entry##_next;            \
         entry && (entry##_next = list_get_next(head, &entry->node, offsetof(type, node)), true); \
         entry = entry##_next)
