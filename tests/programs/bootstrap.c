/* The rank map, the modex and fences, also after a second bootstrap_init().
 * Scripts run this under other launchers too; rank 0 prints each rank's host.
 * test: unit ranks=1,3
 * test: unit ranks=5 env=TUTTI_PRETEND_HOSTS=2
 * test: unit ranks=7 env=TUTTI_PRETEND_HOSTS=3 env=TUTTI_PRETEND_PLACEMENT=cyclic */
#include "bootstrap/bootstrap.h"
#include "check.h"
#include "core/error.h"

#include <unistd.h>

static void sleep_briefly(void) { usleep(200); }

static void run_fence(void)
{
    bootstrap_fence_begin();
    while (!bootstrap_fence_is_complete())
        sleep_briefly();
}

static struct modex_address make_address(int rank, int version)
{
    /* Sizes on both sides of the capacity of one PMI KVS value. */
    static const size_t sizes[] = {MAX_MODEX_ADDRESS_SIZE - SECRET_SIZE, 255 - SECRET_SIZE, 0, 700};
    struct modex_address address = {version, SECRET_SIZE + sizes[rank % ARRAY_LENGTH(sizes)], ""};
    uint64_t state = job.id + (uint64_t)(rank * 100 + version);
    for (size_t i = 0; i < address.size; i++)
        address.bytes[i] = (char)random_next(&state);
    memcpy(address.bytes, job.secret, SECRET_SIZE);
    return address;
}

static void exchange_addresses(int version)
{
    struct modex_address local = make_address(job.rank, version), received;
    CHECK_SUCCESS(bootstrap_modex_put(local.bytes, local.size));
    for (int rank = 0; rank < job.size; rank++) {
        while (!bootstrap_modex_get(rank, version - 1, &received))
            sleep_briefly();
        struct modex_address expected = make_address(rank, version);
        CHECK_EQUAL(received.version, version);
        CHECK_EQUAL(received.size, expected.size);
        CHECK(!memcmp(received.bytes, expected.bytes, received.size));
    }
}

static void check_placement(void)
{
    int host_count = 0, local_count = 0;
    for (int rank = 0; rank < job.size; rank++) {
        CHECK(job_get_host(rank) <= host_count);
        host_count += job_get_host(rank) == host_count;
        if (job_get_host(rank) != job_get_host(job.rank))
            continue;
        CHECK_EQUAL(job_get_local_rank(rank), local_count++);
    }
    CHECK_EQUAL(host_count, job.host_count);
    CHECK_EQUAL(local_count, job.local_size);
    CHECK_EQUAL(job_get_local_rank(job.rank), job.local_rank);
}

int main(void)
{
    for (int init_count = 1; init_count <= 2; init_count++) {
        int error = bootstrap_init();
        char message[MPI_MAX_ERROR_STRING];
        error_get_message(error, message);
        if (error)
            FAIL("%s", message);
        check_placement();
        atomic_fetch_add(&job.node_state->shm_heap_end, 1);
        if (job.host_count > 1)
            exchange_addresses(job.address_is_final ? 1 : init_count);
        if (init_count == 2 || !job.address_is_final) {
            run_fence();
            CHECK_EQUAL(atomic_load(&job.node_state->shm_heap_end), init_count * job.local_size);
            run_fence();
        }
        for (int rank = 0; init_count == 2 && job.rank == 0 && rank < job.size; rank++)
            printf("%d%c", job_get_host(rank), rank + 1 < job.size ? ' ' : '\n');
        if (init_count == 2 && job.rank == 0 && !job.address_is_final)
            for (int rank = 1; rank < job.size; rank++)
                while (!job_rank_has_exited(rank))
                    sleep_briefly();
        bootstrap_finalize();
    }
    return 0;
}
