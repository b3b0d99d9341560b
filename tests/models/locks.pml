/* A model of src/rma/sync/shm_rwlock.c and of MPI_Win_lock_all in src/rma/sync/passive_target.c. An
 * `atomic` block runs under the spinlock. For a rank on another host, its target runs the same steps.
 *
 * SCENARIO selects the program. Finite scenarios are checked for mutual exclusion and deadlock, and
 * their timeouts may expire at any moment. Endless ones are checked for starvation; their timeouts
 * are assumed to have grown enough, and expire only when no other step is possible.
 * WITHOUT_BYPASS and WITHOUT_BACKOFF remove a rule each, to show that the checks can fail. */

#define LOCKS 2
#define WRAP 3 /* counters wrap around, as they do in C; three ranks need no more values */
#define ENDLESS (SCENARIO >= 4)
#if ENDLESS
#define HAS_TIMED_OUT timeout
#else
#define HAS_TIMED_OUT true
#endif

typedef Rwlock { byte next_ticket, serving, generation, readers, old_readers, waiting_readers }
Rwlock lock[LOCKS];
byte writing[LOCKS], reading[LOCKS], arrived;

#define L lock[t]
#define ADMITTED (L.generation != (number[t] + WRAP - 1) % WRAP)
#define NONE 0
#define WAITING 1
#define HELD 2

inline admit_readers(t) {
    L.readers = L.readers + L.waiting_readers;
    L.waiting_readers = 0;
    L.generation = (L.generation + 1) % WRAP
}

inline lock_exclusive(t) {
    atomic { number[t] = L.next_ticket; L.next_ticket = (L.next_ticket + 1) % WRAP };
    L.serving == number[t];
    atomic { L.readers == 0; number[t] = 0; writing[t]++; assert(writing[t] == 1 && reading[t] == 0) }
}

inline unlock_exclusive(t) {
    atomic { writing[t]--; admit_readers(t); L.serving = (L.serving + 1) % WRAP }
}

inline request_shared(t) {
    atomic {
        state[t] = WAITING;
        if
        :: L.next_ticket == L.serving || L.old_readers > 0 -> number[t] = L.generation; L.readers++
        :: else -> number[t] = (L.generation + 1) % WRAP; L.waiting_readers++
        fi
    }
}

inline await_shared(t, may_time_out) {
    do
    :: atomic { state[t] == WAITING && ADMITTED -> state[t] = HELD; reading[t]++; assert(writing[t] == 0) }
#ifndef WITHOUT_BYPASS
    :: atomic { HAS_TIMED_OUT && state[t] == WAITING && !ADMITTED && L.readers > 0 ->
                assert(L.old_readers == 0); L.old_readers = L.readers; admit_readers(t) }
#endif
#ifndef WITHOUT_BACKOFF
    :: atomic { HAS_TIMED_OUT && may_time_out && state[t] == WAITING && !ADMITTED ->
                L.waiting_readers--; state[t] = NONE; number[t] = 0 }
#endif
    :: state[t] != WAITING -> break
    od
}

inline lock_shared(t) { request_shared(t); await_shared(t, false) }

inline unlock_shared(t) {
    atomic {
        if
        :: state[t] == HELD ->
           reading[t]--;
           L.old_readers = L.old_readers - (number[t] != L.generation -> 1 : 0);
           L.readers--; state[t] = NONE; number[t] = 0
        :: else
        fi
    }
}

inline unlock_all() { unlock_shared(0); unlock_shared(1) }

inline lock_all() {
    do
    :: if :: state[0] == NONE -> request_shared(0) :: else fi;
       if :: state[1] == NONE -> request_shared(1) :: else fi;
       await_shared(0, true);
       await_shared(1, true);
       if
       :: state[0] == NONE -> unlock_all(); lock_shared(0)
       :: state[0] == HELD && state[1] == NONE -> unlock_all(); lock_shared(1)
       :: else -> break
       fi
    od
}

inline barrier(ranks) { arrived++; arrived >= ranks }

/* Any epoch; one that holds two locks takes them in order, as a correct program must. */
inline any_epoch() {
    if
    :: lock_exclusive(0); unlock_exclusive(0)
    :: lock_exclusive(1); unlock_exclusive(1)
    :: lock_shared(1); unlock_shared(1)
    :: lock_exclusive(1); lock_exclusive(0); unlock_exclusive(0); unlock_exclusive(1)
    :: lock_all(); unlock_all()
    fi
}

active [3] proctype rank() {
    byte number[LOCKS], state[LOCKS];
#if SCENARIO == 1 /* a writer holds a lock across a barrier, and then requests another */
    if
    :: _pid == 0 -> barrier(2); lock_all(); unlock_all()
    :: _pid == 1 -> lock_exclusive(1); barrier(2); lock_exclusive(0); unlock_exclusive(0); unlock_exclusive(1)
    :: _pid == 2 -> lock_all(); unlock_all()
    fi
#elif SCENARIO == 2 /* readers synchronize while holding the lock, with a writer queued between them */
    if
    :: _pid == 0 -> lock_shared(0); barrier(2); unlock_shared(0)
    :: _pid == 1 -> lock_exclusive(0); unlock_exclusive(0); lock_exclusive(0); unlock_exclusive(0)
    :: _pid == 2 -> lock_all(); barrier(2); unlock_all()
    fi
#elif SCENARIO == 3 /* any mix */
    any_epoch()
#else /* the rank that must not starve is a writer, a reader or locks all */
    do
#if SCENARIO == 4
    :: _pid != 0 -> any_epoch()
    :: _pid == 0 -> lock_exclusive(1); progress: skip; unlock_exclusive(1)
#elif SCENARIO == 5
    :: _pid != 0 -> any_epoch()
    :: _pid == 0 -> lock_shared(1); progress: skip; unlock_shared(1)
#else
    :: _pid == 1 -> lock_exclusive(0); unlock_exclusive(0)
    :: _pid == 2 -> lock_exclusive(1); unlock_exclusive(1)
    :: _pid == 2 -> lock_exclusive(1); lock_exclusive(0); unlock_exclusive(0); unlock_exclusive(1)
    :: _pid == 0 -> lock_all(); progress: skip; unlock_all()
#endif
    od
#endif
}
