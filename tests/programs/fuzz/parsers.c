/* A libFuzzer target for the parsers of mpiexec and the bootstrap layer. The first byte
 * selects the parser. */
#include "bootstrap/pmi/pmi_reply.h"
#include "core/error.h"
#include "programs/mpiexec/job_spec.h"
#include "programs/mpiexec/options/hosts.h"

#include <stdlib.h>
#include <string.h>

static void parse_hosts(int kind, char *text, size_t size)
{
    struct host_table hosts = {0};
    struct slot_list slots = {0};
    size_t first = strlen(text);
    int error = kind == 0 ? slots_parse_list(&slots, &hosts, text)
                : kind == 1
                    ? slots_parse_file(&slots, &hosts, "file", text, size)
                    : slots_parse_slurm(&slots, &hosts, text, text + first + (first < size));
    if (!error && *hosts.entries[slots_assign_next(&slots)].name == '-')
        abort();
    free(slots.runs);
    hosts_free(&hosts);
}

static void parse_pmi(int version, struct byte_buffer *in)
{
    struct pmi_reply reply;
    while (pmi_reply_parse(in, version, &reply) == PARSE_OK) {
        char value[8];
        pmi_reply_get_string(&reply, "value", value, sizeof value);
        pmi_reply_get_int(&reply, "rc", 0);
    }
}

static void parse_fields(struct control_frame frame)
{
    struct control_frame config_frame = frame;
    struct job_spec spec;
    job_spec_decode(&frame, &spec);
    if (!frame.is_malformed && job_spec_get_app_index(&spec, spec.size - 1) != spec.app_count - 1)
        abort();
    job_spec_free(&spec);
    config_decode(&config_frame);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size--)
        return 0;
    int kind = *data++ % 7;
    char *text = memcpy(allocate(size + 1, 1), data, size);
    struct byte_buffer in = {text, 0, size, size};
    if (kind < 3)
        parse_hosts(kind, text, size);
    else if (kind < 5)
        parse_pmi(kind - 2, &in);
    else if (kind == 5)
        parse_fields((struct control_frame){.header.size = (uint32_t)size, .payload = text});
    for (struct control_frame frame; kind == 6 && control_parse_frame(&in, &frame) == PARSE_OK;)
        parse_fields(frame);
    free(text);
    return 0;
}
