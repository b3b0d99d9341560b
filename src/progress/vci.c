#include "progress/vci.h"

struct vci vcis[VCI_COUNT];

void progress_hook_add(struct vci *vci, struct progress_hook *hook)
{
    hook->is_running = false;
    list_append(&vci->hooks, &hook->node);
    vci_add_pending_work(vci, 1);
}

/* An iteration over a VCI's hooks. Removals update it, since a hook may suspend the lock. */
struct hook_iterator {
    struct list node;
    struct progress_hook *current;
    struct list *next;
};

void progress_hook_remove(struct vci *vci, struct progress_hook *hook)
{
    list_for_each (node, &vci->hook_iterators) {
        struct hook_iterator *iterator = CONTAINER_OF(node, struct hook_iterator, node);
        if (iterator->current == hook)
            iterator->current = NULL;
        if (iterator->next == &hook->node)
            iterator->next = hook->node.next;
    }
    list_remove(&hook->node);
    vci_add_pending_work(vci, -1);
}

bool progress_hooks_poll(struct vci *vci)
{
    bool made_progress = false;
    struct hook_iterator *iterator = &(struct hook_iterator){.next = vci->hooks.next};
    list_append(&vci->hook_iterators, &iterator->node);
    while (iterator->next != &vci->hooks) {
        struct progress_hook *hook = CONTAINER_OF(iterator->next, struct progress_hook, node);
        iterator->next = iterator->next->next;
        if (hook->is_running)
            continue;
        iterator->current = hook;
        hook->is_running = true;
        made_progress |= hook->poll(hook);
        if (iterator->current)
            hook->is_running = false;
    }
    list_remove(&iterator->node);
    if (made_progress)
        vci_count_progress(vci);
    return made_progress;
}
