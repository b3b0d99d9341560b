/* Host lists and files, Slurm's allocations, and CPU binding.
 * test: unit */
#include "check.h"

/* NOLINTBEGIN(bugprone-suspicious-include): they are part of a program, not of the library. */
#include "programs/mpiexec/binding.c"
#include "programs/mpiexec/options/host_list_parser.c"
#include "programs/mpiexec/options/hosts.c"
/* NOLINTEND(bugprone-suspicious-include) */

enum syntax { LIST, FILE_TEXT, SLURM };

/* The slots as "a:1 b:2", or the error. */
static const char *parse_slots(enum syntax syntax, const char *text, const char *counts)
{
    static char result[MPI_MAX_ERROR_STRING];
    struct host_table hosts = {0};
    struct slot_list slots = {0};
    char *copy = duplicate_string(text);
    int error = syntax == LIST    ? slots_parse_list(&slots, &hosts, text)
                : syntax == SLURM ? slots_parse_slurm(&slots, &hosts, text, counts)
                                  : slots_parse_file(&slots, &hosts, "f", copy, strlen(copy));
    error_get_message(error, result);
    for (int i = 0, used = 0; !error && i < slots.count; i++)
        used += sprintf(result + used, "%s%s:%d", i ? " " : "",
                        hosts.entries[slots.runs[i].host].name, slots.runs[i].count);
    free(copy);
    free(slots.runs);
    hosts_free(&hosts);
    return result;
}

static void test_hosts(void)
{
    CHECK_TEXT(parse_slots(LIST, "a,b:4, A,[fe80::1]:2,fe80::2,c:0", NULL),
               "a:1 b:4 a:1 fe80::1:2 fe80::2:1");
    CHECK(strstr(parse_slots(LIST, "-oProxyCommand", NULL), "not a host name"));
    CHECK(strstr(parse_slots(LIST, "a;b", NULL), "only letters"));
    CHECK(strstr(parse_slots(LIST, "a:x", NULL), "must be an integer"));

    CHECK_TEXT(parse_slots(FILE_TEXT,
                           "\xef\xbb\xbf# nodes\r\n\r\n  a slots=2 max_slots=4 # big\r\nb:3\t\r\nc",
                           NULL),
               "a:2 b:3 c:1");
    CHECK_TEXT(parse_slots(FILE_TEXT, "a SLOTS = 2\rb : 3 ifhn=x user=me\rc max-slots=5\r", NULL),
               "a:2 me@b:3 c:5");
    CHECK(strstr(parse_slots(FILE_TEXT, "a\r\n\r\nb slot=2\r\n", NULL),
                 "f, line 3: 'b slot=2': expected"));
    CHECK_TEXT(parse_slots(FILE_TEXT, "a 4\n", NULL), "a:4");
    CHECK(strstr(parse_slots(FILE_TEXT, "a 4 2\n", NULL), "line 1"));
    CHECK(strstr(parse_slots(FILE_TEXT, "a:2 slots=3\n", NULL), "line 1"));
    CHECK(strstr(parse_slots(FILE_TEXT, "a slots=-1\n", NULL), "must be an integer"));
    CHECK(strstr(parse_slots(FILE_TEXT, "# none\n", NULL), "names no host"));

    CHECK_TEXT(parse_slots(SLURM, "n[08-10,7],r[1-2]c[1,3],gpu", "2(x4),1(x4),8"),
               "n08:2 n09:2 n10:2 n7:2 r1c1:1 r1c3:1 r2c1:1 r2c3:1 gpu:8");
    CHECK(strstr(parse_slots(SLURM, "n[1-2]", "1"), "cannot read"));
    CHECK(strstr(parse_slots(SLURM, "n[1-2", "1(x2)"), "cannot read"));
}

/* Each rank's cores as "first-last", on 2 packages of 2 caches of 4 cores of 2 threads. */
static const char *format_shares(struct binding binding, int rank_count)
{
    static char result[512];
    struct cpu_location cpus[32];
    for (int i = 0; i < 32; i++)
        cpus[i] = (struct cpu_location){{i / 16, i / 16, i / 8, i / 2, i}};
    for (int rank = 0, used = 0; rank < rank_count; rank++) {
        struct cpu_list share =
            binding_select_cpus((struct cpu_list){cpus, 32}, binding, rank, rank_count);
        CHECK(share.count > 0 && (rank_count > 16 || share.count % 2 == 0));
        used += sprintf(result + used, "%s%d-%d", rank ? " " : "", share.cpus[0].domain[LEVEL_CORE],
                        share.cpus[share.count - 1].domain[LEVEL_CORE]);
    }
    return result;
}

static void test_binding(void)
{
    struct binding share = {BIND_EVEN_SHARE, LEVEL_CORE, 1, CPU_LEVEL_COUNT, 0};
    CHECK_TEXT(format_shares(share, 1), "0-15");
    CHECK_TEXT(format_shares(share, 2), "0-7 8-15");
    CHECK_TEXT(format_shares(share, 3), "0-4 5-9 10-15");
    CHECK_TEXT(format_shares(share, 6), "0-1 2-3 4-7 8-9 10-11 12-15");
    CHECK(string_starts_with(format_shares(share, 32), "0-0 0-0 1-1 1-1 "));
    CHECK(string_starts_with(format_shares(share, 33), "0-15 0-15 "));
    share.round_robin_level = LEVEL_PACKAGE;
    CHECK_TEXT(format_shares(share, 3), "0-3 8-15 4-7");
    CHECK_TEXT(format_shares((struct binding){BIND_DOMAIN, LEVEL_CORE, 1, CPU_LEVEL_COUNT, 0}, 3),
               "0-0 1-1 2-2");
    CHECK_TEXT(format_shares((struct binding){BIND_DOMAIN, LEVEL_CORE, 3, LEVEL_PACKAGE, 0}, 3),
               "0-2 8-10 3-5");
    CHECK_TEXT(
        format_shares((struct binding){BIND_DOMAIN, LEVEL_PACKAGE, 1, CPU_LEVEL_COUNT, 0}, 3),
        "0-7 8-15 0-7");
}

static void test_blocked_binding(void)
{
    struct cpu_location cpus[8]; /* 2 packages of 4 cores */
    for (int i = 0; i < 8; i++)
        cpus[i] = (struct cpu_location){{i / 4, i / 4, i / 4, i, i}};
    struct binding binding = {BIND_DOMAIN, LEVEL_CORE, 1, LEVEL_PACKAGE, 2};
    static const int expected_cores[] = {0, 1, 4, 5, 2};
    for (int rank = 0; rank < 5; rank++) {
        struct cpu_list share = binding_select_cpus((struct cpu_list){cpus, 8}, binding, rank, 5);
        CHECK_EQUAL(share.count, 1);
        CHECK_EQUAL(share.cpus->domain[LEVEL_CORE], expected_cores[rank]);
    }
}

int main(void)
{
    test_blocked_binding();
    test_hosts();
    test_binding();
    return 0;
}
