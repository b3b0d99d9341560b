/* A model of sleeping in src/progress/wait.c, the doorbell in src/control/node_state.c and, with
 * POLLING, the wakeup socket in network_sleep().
 *
 * Two threads of a rank each wait for a message from a sender. A sender has no fence, so its message
 * may still be in its store buffer when it reads the doorbell. The only timing assumption is that a
 * store leaves the buffer within FIRST_SLEEP_NS. A long sleep never times out here, so a lost wakeup
 * is a deadlock. Each WITHOUT_ removes one rule. */

#define ASLEEP 1

byte doorbell; /* the flag, and above it a count of wakes */
bool buffered[2], in_ring[2], received[2];
byte older[2]; /* for each thread, a bit for each sender with stores from before it armed */
bool in_futex[2], is_socket_readable;
byte watch_sequence;

inline drain(sender) {
    in_ring[sender] = in_ring[sender] || buffered[sender];
    buffered[sender] = 0;
    older[0] = older[0] & ~(1 << sender);
    older[1] = older[1] & ~(1 << sender)
}

#ifdef WITHOUT_COUNT
#define NEXT_DOORBELL 0
#else
#define NEXT_DOORBELL doorbell + 1
#endif

#ifdef POLLING
#define WAKE is_socket_readable = true
#else
#define WAKE d_step { in_futex[0] = false; in_futex[1] = false }
#endif

/* The exchange empties the store buffer, and the system call comes later. */
inline doorbell_ring(is_sender) {
    if
    :: !(doorbell & ASLEEP)
    :: d_step { doorbell & ASLEEP -> doorbell = NEXT_DOORBELL; if :: is_sender -> drain(_pid % 2) :: else fi };
        WAKE
    fi
}

/* Any thread takes any message, and wakes the one that waits for it. */
inline poll_rings() {
    if
    :: atomic { in_ring[_pid] || received[_pid] -> in_ring[_pid] = 0; received[_pid] = true };
        goto done
    :: d_step { in_ring[1 - _pid] -> in_ring[1 - _pid] = 0; received[1 - _pid] = true; armed = 0 };
        doorbell_ring(false);
        goto arm
    :: else
    fi
}

#if defined(WITHOUT_SHORT_SLEEP)
#define IS_LONG true
#elif defined(WITHOUT_CLOCK) /* any second sleep is long, though a late wake may have cut the first */
#define IS_LONG is_repeat
#else
#define IS_LONG has_aged
#endif

#define SLEEP_TIMES_OUT !IS_LONG && !older[_pid]

inline futex_wait(is_unchanged) {
    in_futex[_pid] = is_unchanged;
    if
    :: !in_futex[_pid]
    :: atomic { in_futex[_pid] && SLEEP_TIMES_OUT -> in_futex[_pid] = false; has_aged = true }
    fi
}

inline sleep() {
#ifdef POLLING
    if
    :: d_step { watch_sequence % 2 == 0 -> watch_sequence++; is_socket_readable = false };
        if
        :: doorbell == armed -> if :: is_socket_readable :: atomic { SLEEP_TIMES_OUT -> has_aged = true } fi
        :: else
        fi;
        watch_sequence = (watch_sequence + 1) % 4;
#ifndef WITHOUT_WATCHER_WAKE
        in_futex[1 - _pid] = false
#endif
    :: d_step { watch_sequence % 2 == 1 -> observed_sequence = watch_sequence };
        if
        :: doorbell == armed -> futex_wait(watch_sequence == observed_sequence)
        :: else
        fi;
        observed_sequence = 0
    fi
#else
    futex_wait(doorbell == armed)
#endif
}

active [2] proctype waiter()
{
    byte armed, observed_sequence;
    bool is_repeat, has_aged;
arm:
    atomic {
        doorbell = doorbell | ASLEEP;
        is_repeat = armed == doorbell;
        armed = doorbell;
        if
        :: !is_repeat -> has_aged = false; older[_pid] = buffered[0] + 2 * buffered[1]
        :: else
        fi
    };
    poll_rings();
    sleep();
    if
    :: doorbell != armed -> poll_rings()
    :: else
    fi;
    goto arm;
done:
    atomic { armed = 0; is_repeat = false; has_aged = false; older[_pid] = 0 }
}

active [2] proctype sender()
{
    buffered[_pid % 2] = true;
    doorbell_ring(true)
}

active proctype store_buffers()
{
end:
    do
    :: d_step { buffered[0] -> drain(0) }
    :: d_step { buffered[1] -> drain(1) }
    od
}
