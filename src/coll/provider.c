#include "coll/provider.h"

static const struct coll_provider *const provider_table[MAX_COLL_PROVIDERS] = {
    &coll_gpu_ipc_provider};

void coll_providers_attach(struct coll_providers *providers, const struct node_map *node_map)
{
    *providers = (struct coll_providers){.min_bytes = INT64_MAX};
    for (int i = 0; i < MAX_COLL_PROVIDERS && provider_table[i]; i++) {
        providers->entries[i].min_bytes =
            provider_table[i]->attach(node_map, &providers->entries[i].context);
        providers->min_bytes = min64(providers->min_bytes, providers->entries[i].min_bytes);
    }
}

void coll_providers_detach(struct coll_providers *providers)
{
    for (int i = 0; i < MAX_COLL_PROVIDERS && provider_table[i]; i++)
        if (providers->entries[i].context)
            provider_table[i]->detach(providers->entries[i].context);
}

bool coll_providers_try_run(const struct coll_providers *providers,
                            const struct coll_provider_args *args, int *error)
{
    for (int i = 0; i < MAX_COLL_PROVIDERS && provider_table[i]; i++)
        if (args->bytes >= providers->entries[i].min_bytes &&
            provider_table[i]->try_run(providers->entries[i].context, args, error))
            return true;
    return false;
}
