#include "sglang/protocol/profile.h"

/* `path` is "Message.field". */
static bool has_field(const tw_type *const *records, size_t count, const char *path)
{
    const char *dot = strchr(path, '.');
    for (size_t i = 0; dot && i < count; i++) {
        const tw_type *record = records[i];
        if (!tw_span_equal(record->tag, (tw_span){(const uint8_t *)path, (size_t)(dot - path)}))
            continue;
        for (size_t field = 0; field < record->count; field++) {
            if (tw_span_is(record->members[field].name, dot + 1))
                return true;
        }
    }
    return false;
}

static const tw_release *release_with(const tw_type *const *records, size_t count)
{
    const tw_release *release = &tw_releases[tw_release_count - 1];
    while (release > tw_releases && !has_field(records, count, release->new_field))
        release--;
    return release;
}

static const tw_release *release_named(const char *name)
{
    for (size_t i = 0; i < tw_release_count; i++) {
        if (strcmp(tw_releases[i].name, name) == 0)
            return &tw_releases[i];
    }
    return NULL;
}

bool tw_profile_init(tw_profile *profile, const char *release, const tw_type *const *records,
                     size_t count, tw_error *error)
{
    const tw_release *known = release ? release_named(release) : release_with(records, count);
    if (!known)
        return TW_FAIL(error, TW_ERR_ARGUMENT, 0, "'%.40s' is not a known release of SGLang",
                       release);
    *profile = known->facts;
    profile->retiring_ranks_drain = has_field(records, count, "ElasticDrainClearReq.rid");
    return true;
}
