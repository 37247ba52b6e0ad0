#include "base/recent_names.h"

enum {
    BYTES_PER_NAME = 256,
};

tw_named *tw_recent_names_add(tw_recent_names *names, tw_span name, size_t keep)
{
    if (names->newer.count >= keep || names->newer_bytes >= keep * BYTES_PER_NAME) {
        tw_names_reset(&names->older);
        *names = (tw_recent_names){.older = names->newer};
    }
    const size_t count = names->newer.count;
    tw_named *entry = tw_names_add(&names->newer, name);
    if (names->newer.count > count)
        names->newer_bytes += name.size;
    return entry;
}

tw_named *tw_recent_names_find(const tw_recent_names *names, tw_span name)
{
    tw_named *entry = tw_names_find(&names->newer, name);
    return entry ? entry : tw_names_find(&names->older, name);
}

void tw_recent_names_reset(tw_recent_names *names)
{
    tw_names_reset(&names->newer);
    tw_names_reset(&names->older);
    names->newer_bytes = 0;
}
