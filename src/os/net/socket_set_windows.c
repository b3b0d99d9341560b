/* Waiting for sockets with select(). A socket set is an array of members, identified by a wakeup
 * socket that notifies its waiters of membership changes. */
#include "os/net/socket_internal.h"
#include "os/thread/wakeup_socket.h"
#include "util/list.h"

#include <stdlib.h>

struct socket_set {
    struct list node;
    int wakeup_fd, wakeup_id;
    int count, capacity, waiter_count;
    unsigned rotation; /* rotates the reporting order for fairness */
    struct socket_set_member {
        int socket;
        bool poll_writable;
        void *owner;
    } * members; /* sorted by socket */
};

static SRWLOCK lock;
static struct list sets = {&sets, &sets};

int socket_set_open(void)
{
    struct socket_set *set = allocate(1, sizeof *set);
    if ((set->wakeup_fd = wakeup_socket_open(&set->wakeup_id)) == NO_SOCKET) {
        free(set);
        return NO_SOCKET;
    }
    slim_lock_acquire(&lock);
    list_append(&sets, &set->node);
    ReleaseSRWLockExclusive(&lock);
    return set->wakeup_fd;
}

/* Returns with the lock held, even if the set is not found. */
static struct socket_set *lock_and_find_set(int set_fd)
{
    slim_lock_acquire(&lock);
    list_for_each (node, &sets)
        if (CONTAINER_OF(node, struct socket_set, node)->wakeup_fd == set_fd)
            return CONTAINER_OF(node, struct socket_set, node);
    return NULL;
}

void socket_set_destroy(int socket)
{
    struct socket_set *set = lock_and_find_set(socket);
    if (set) {
        list_remove(&set->node);
        free(set->members);
        free(set);
    }
    ReleaseSRWLockExclusive(&lock);
}

/* Returns the index of `socket` in `members`, or its insertion point. */
static int find_member_index(const struct socket_set *set, int socket)
{
    int low = 0, high = set->count;
    while (low < high) {
        int middle = (low + high) / 2;
        set->members[middle].socket < socket ? (low = middle + 1) : (high = middle);
    }
    return low;
}

bool socket_set_watch(int set_fd, int socket, void *owner, bool poll_writable)
{
    struct socket_set *set = lock_and_find_set(set_fd);
    ARRAY_RESERVE(set->members, set->capacity, set->count + 1);
    int index = find_member_index(set, socket), added_count = owner != NULL;
    struct socket_set_member *member = &set->members[index];
    int removed_count = index < set->count && member->socket == socket;
    memmove(member + added_count, member + removed_count,
            (set->count - index - removed_count) * sizeof *member);
    set->count += added_count - removed_count;
    if (owner)
        *member = (struct socket_set_member){socket, poll_writable, owner};
    if (set->waiter_count)
        wakeup_socket_signal(set->wakeup_id);
    ReleaseSRWLockExclusive(&lock);
    return true;
}

/* Winsock's fd_set is a count and an array of any length. Unlike WSAPoll(), select() reports a
 * failed connect on every version of Windows. */
enum { SELECT_READ, SELECT_WRITE, SELECT_EXCEPT, LIST_COUNT };

static void add_to_fd_set(fd_set *list, int socket)
{
    SOCKET *sockets = list->fd_array;
    if (socket != NO_SOCKET)
        sockets[list->fd_count++] = socket;
}

/* Builds the lists for `set`, which may be NULL, with spare capacity. The caller frees lists[0]. */
static void build_select_lists(fd_set *lists[LIST_COUNT], const struct socket_set *set)
{
    size_t size = sizeof(fd_set) + (set ? set->count : 0) * sizeof(SOCKET);
    char *storage = allocate(LIST_COUNT, size);
    for (int list = 0; list < LIST_COUNT; list++) {
        lists[list] = (fd_set *)(storage + list * size);
        for (int i = 0; set && i < set->count; i++)
            if (list != SELECT_WRITE || set->members[i].poll_writable)
                add_to_fd_set(lists[list], set->members[i].socket);
    }
}

static bool run_select(fd_set *lists[LIST_COUNT], DWORD timeout_ms)
{
    struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    return select(0, lists[SELECT_READ], lists[SELECT_WRITE], lists[SELECT_EXCEPT], &timeout) > 0;
}

/* Appends the owners of the sockets in `list` that `owners` lacks. Returns the new count. */
static int add_owners(struct socket_set *set, const fd_set *list, void **owners, int count)
{
    const SOCKET *sockets = list->fd_array;
    for (unsigned i = 0; i < list->fd_count && count < MAX_READY_SOCKETS; i++) {
        int socket = (int)sockets[(set->rotation + i) % list->fd_count], owner_index = 0;
        owners[count] = set->members[find_member_index(set, socket)].owner;
        while (owners[owner_index] != owners[count])
            owner_index++;
        count += owner_index == count;
    }
    return count;
}

int socket_set_poll(int set_fd, void *owners[MAX_READY_SOCKETS])
{
    struct socket_set *set = lock_and_find_set(set_fd);
    fd_set *lists[LIST_COUNT];
    int count = 0;
    build_select_lists(lists, set);
    if (run_select(lists, 0))
        for (int list = 0; list < LIST_COUNT; list++)
            count = add_owners(set, lists[(set->rotation + list) % LIST_COUNT], owners, count);
    set->rotation += MAX_READY_SOCKETS;
    ReleaseSRWLockExclusive(&lock);
    free(lists[0]);
    return count;
}

void wakeup_socket_wait(int wakeup_fd, int fd, int other_fd, int64_t timeout_ns)
{
    if (wakeup_fd == NO_SOCKET) {
        Sleep(win32_ns_to_ms(timeout_ns));
        return;
    }
    fd_set *lists[LIST_COUNT];
    struct socket_set *set = lock_and_find_set(fd);
    if (set && set->waiter_count++ == 0)
        wakeup_socket_drain(set->wakeup_fd);
    build_select_lists(lists, set);
    ReleaseSRWLockExclusive(&lock);
    add_to_fd_set(lists[SELECT_READ], wakeup_fd);
    add_to_fd_set(lists[SELECT_READ], fd);
    add_to_fd_set(lists[SELECT_READ], other_fd);
    run_select(lists, win32_ns_to_ms(timeout_ns));
    free(lists[0]);
    if ((set = lock_and_find_set(fd)))
        set->waiter_count--;
    ReleaseSRWLockExclusive(&lock);
}
