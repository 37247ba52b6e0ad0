#include "sglang/protocol/release.h"

static const struct {
    const char *message, *field;
} signs[] = {
    [TW_RELEASE_0_5_19] = {"UpdateWeightVersionReqOutput", "rid"},
    [TW_RELEASE_0_5_22] = {"TokenizedEmbeddingReqInput", "decision_layout"},
    [TW_RELEASE_0_5_23] = {"GetHiCacheL3LayoutReq", "rid"},
    [TW_RELEASE_1_0] = {"ElasticDrainClearReq", "rid"},
};

static bool is_sign(const tw_type *record, tw_release release)
{
    if (!tw_span_is(record->tag, signs[release].message))
        return false;
    for (size_t i = 0; i < record->count; i++) {
        if (tw_span_is(record->members[i].name, signs[release].field))
            return true;
    }
    return false;
}

tw_release tw_release_of(const tw_type *const *records, size_t count)
{
    for (tw_release release = TW_RELEASE_1_0; release > TW_RELEASE_0_5; release--) {
        for (size_t i = 0; i < count; i++) {
            if (is_sign(records[i], release))
                return release;
        }
    }
    return TW_RELEASE_0_5;
}
