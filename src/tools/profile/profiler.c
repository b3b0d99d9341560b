#include "tools/profile/profiler.h"

#include "bootstrap/bootstrap.h"
#include "control/profile_format.h"
#include "control/protocol.h"
#include "control/rank_debug_state.h"
#include "core/cvar.h"
#include "core/error.h"
#include "os/process/process_info.h"
#include "os/thread/lock_guard.h"

#include <stdlib.h>

enum { FIRST_BIN_SHIFT = 10, EVENTS_PER_MESSAGE = 4096 };

/* Calls are timed in ticks, and waits in nanoseconds. */
struct profile_call_stats {
    int64_t count, ticks, wait_ns, bytes;
};

struct profile_peer_stats {
    int64_t message_count, bytes, wait_ns;
};

struct profile_trace_event {
    int call, thread_index;
    int64_t begin_ticks, ticks, wait_ns, bytes;
};

atomic_bool profile_enabled_flag;

static struct lock lock; /* protects `profile`; taken after any other */
static struct {
    int64_t start_realtime_ns, start_ns, start_ticks;
    double ns_per_tick; /* measured by profile_send() */
    struct profile_call_stats *calls;
    struct profile_peer_stats *peers;
    int peer_count;
    int64_t size_class_counts[SIZE_CLASS_COUNT];
    struct profile_time_bin {
        int64_t ticks, wait_ns;
    } bins[TIME_BIN_COUNT];
    int bin_shift; /* log2 of a bin's width in ticks; grows with the run time */
    struct profile_trace_event *events; /* NULL unless tracing */
    int64_t event_capacity, event_count, sent_event_count;
} profile;

static FAST_THREAD_LOCAL struct profile_active_call {
    int64_t begin_ticks, wait_ns, bytes;
} active_call;

void profile_enter(void)
{
    active_call = (struct profile_active_call){.begin_ticks = clock_read_ticks()};
}

static void widen_bins(int64_t ticks)
{
    for (; ticks >> profile.bin_shift >= TIME_BIN_COUNT; profile.bin_shift++) {
        for (int i = 0; i < TIME_BIN_COUNT; i++) {
            struct profile_time_bin old = profile.bins[i];
            profile.bins[i] = (struct profile_time_bin){0};
            profile.bins[i / 2].ticks += old.ticks;
            profile.bins[i / 2].wait_ns += old.wait_ns;
        }
    }
}

static NOINLINE void spread_over_bins(int64_t begin, int64_t end, int64_t wait_ns)
{
    widen_bins(end);
    for (int64_t slice_begin = begin, slice_end; slice_begin < end; slice_begin = slice_end) {
        int64_t bin = slice_begin >> profile.bin_shift;
        slice_end = min64(end, (bin + 1) << profile.bin_shift);
        profile.bins[bin].ticks += slice_end - slice_begin;
        profile.bins[bin].wait_ns +=
            (int64_t)((double)wait_ns * (double)(slice_end - slice_begin) / (double)(end - begin));
    }
}

void profile_leave(int call, int thread_index)
{
    if (!active_call.begin_ticks)
        return;
    int64_t begin = max64(active_call.begin_ticks - profile.start_ticks, 0);
    int64_t end = max64(clock_read_ticks() - profile.start_ticks, begin), ticks = end - begin;
    active_call.begin_ticks = 0;
    LOCK_GUARD(&lock);
    struct profile_call_stats *stats = &profile.calls[call];
    stats->count++;
    stats->ticks += ticks;
    stats->wait_ns += active_call.wait_ns;
    stats->bytes += active_call.bytes;
    int64_t bin = end >> profile.bin_shift;
    if (likely(bin < TIME_BIN_COUNT && bin == begin >> profile.bin_shift)) {
        profile.bins[bin].ticks += ticks;
        profile.bins[bin].wait_ns += active_call.wait_ns;
    } else {
        spread_over_bins(begin, end, active_call.wait_ns);
    }
    if (profile.events && profile.event_count++ < profile.event_capacity)
        profile.events[profile.event_count - 1] = (struct profile_trace_event){
            call, thread_index, begin, ticks, active_call.wait_ns, active_call.bytes};
}

static void handle_trace_event(enum trace_event event, struct vci *vci, int rank, int tag,
                               int64_t amount)
{
    (void)vci, (void)tag;
    bool is_send =
        event == TRACE_SEND_EAGER || event == TRACE_SEND_RENDEZVOUS || event == TRACE_SEND_DIRECT;
    if (!is_send && event != TRACE_IDLE)
        return;
    struct profile_peer_stats discarded_stats = {0};
    struct profile_peer_stats *peer =
        rank >= 0 && rank < profile.peer_count ? &profile.peers[rank] : &discarded_stats;
    LOCK_GUARD(&lock);
    if (is_send) {
        active_call.bytes += amount;
        peer->message_count++;
        peer->bytes += amount;
        profile.size_class_counts[min64(amount ? 64 - __builtin_clzll(amount) : 0,
                                        SIZE_CLASS_COUNT - 1)]++;
    } else {
        active_call.wait_ns += amount;
        peer->wait_ns += amount;
    }
}

void profile_init(void)
{
    const char *mode = getenv(PROFILE_VARIABLE);
    if (!mode || !bootstrap_has_mpiexec() || profile_is_enabled())
        return;
    profile.start_realtime_ns = clock_realtime_ns();
    profile.start_ns = clock_now_ns();
    profile.start_ticks = clock_read_ticks();
    profile.bin_shift = FIRST_BIN_SHIFT;
    profile.calls = allocate((size_t)mpi_function_count, sizeof *profile.calls);
    profile.peer_count = job.size;
    profile.peers = allocate((size_t)job.size, sizeof *profile.peers);
    profile.event_capacity = CVAR_VALUE(trace_call_count);
    if (*mode == RECORD_TRACE)
        profile.events = allocate((size_t)profile.event_capacity, sizeof *profile.events);
    profile_enabled_flag = true;
    trace_set_listener(TRACE_LISTENER_PROFILER, handle_trace_event);
}

static void put_int64_array(struct byte_buffer *frame, const int64_t *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        control_put_int64s(frame, values[i]);
}

#define PUT_INT64(frame, ...)                              \
    put_int64_array(frame, (const int64_t[]){__VA_ARGS__}, \
                    ARRAY_LENGTH(((const int64_t[]){__VA_ARGS__})))

static int64_t convert_to_ns(int64_t ticks)
{
    return (int64_t)((double)ticks * profile.ns_per_tick);
}

static void put_calls(struct byte_buffer *frame)
{
    int entry_count = 0;
    for (int call = 1; call < mpi_function_count; call++)
        entry_count += profile.calls[call].count > 0;
    PUT_INT64(frame, entry_count);
    for (int call = 1; call < mpi_function_count; call++) {
        struct profile_call_stats stats = profile.calls[call];
        if (stats.count) {
            control_put_string(frame, mpi_function_table[call].name);
            PUT_INT64(frame, stats.count, convert_to_ns(stats.ticks), stats.wait_ns, stats.bytes);
        }
    }
}

static void put_peers(struct byte_buffer *frame)
{
    int entry_count = 0;
    for (int rank = 0; rank < profile.peer_count; rank++)
        entry_count += profile.peers[rank].message_count || profile.peers[rank].wait_ns;
    PUT_INT64(frame, entry_count);
    for (int rank = 0; rank < profile.peer_count; rank++) {
        struct profile_peer_stats peer = profile.peers[rank];
        if (peer.message_count || peer.wait_ns)
            PUT_INT64(frame, rank, peer.message_count, peer.bytes, peer.wait_ns);
    }
}

static void send_events(void)
{
    int64_t stored_count = min64(profile.event_count, profile.event_capacity);
    while (profile.sent_event_count < stored_count) {
        struct byte_buffer frame = CONTROL_FRAME(CONTROL_TRACE, NO_ADDRESS);
        PUT_INT64(&frame, profile.start_realtime_ns, profile.event_count - stored_count);
        for (int i = 0; i < EVENTS_PER_MESSAGE && profile.sent_event_count < stored_count; i++) {
            struct profile_trace_event event = profile.events[profile.sent_event_count++];
            PUT_INT64(&frame, event.call, event.thread_index, convert_to_ns(event.begin_ticks),
                      convert_to_ns(event.ticks), event.wait_ns, event.bytes);
        }
        bootstrap_send_to_mpiexec(frame);
    }
}

void profile_send(void)
{
    LOCK_GUARD(&lock);
    int64_t duration_ns = clock_now_ns() - profile.start_ns;
    int64_t ticks = max64(clock_read_ticks() - profile.start_ticks, 1);
    profile.ns_per_tick = (double)duration_ns / (double)ticks;
    widen_bins(ticks);
    struct byte_buffer frame = CONTROL_FRAME(CONTROL_PROFILE, NO_ADDRESS);
    PUT_INT64(&frame, profile.start_realtime_ns, duration_ns,
              convert_to_ns((int64_t)1 << profile.bin_shift));
    put_calls(&frame);
    put_peers(&frame);
    put_int64_array(&frame, profile.size_class_counts, SIZE_CLASS_COUNT);
    for (int i = 0; i < TIME_BIN_COUNT; i++)
        PUT_INT64(&frame, convert_to_ns(profile.bins[i].ticks), profile.bins[i].wait_ns);
    bootstrap_send_to_mpiexec(frame);
    send_events();
}
