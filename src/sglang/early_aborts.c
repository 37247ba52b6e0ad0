#include "sglang/early_aborts.h"

static void turn_over(tw_early_aborts *aborts, uint64_t now)
{
    if (now < aborts->turnover)
        return;
    tw_names_reset(&aborts->older);
    aborts->older = aborts->newer;
    aborts->newer = (tw_names){0};
    aborts->turnover = now + TW_EARLY_ABORT_LIFETIME_NS;
}

bool tw_early_aborts_add(tw_early_aborts *aborts, tw_span rid, uint64_t now)
{
    turn_over(aborts, now);
    tw_named *entry = tw_names_add(&aborts->newer, rid);
    if (entry)
        entry->number = now + TW_EARLY_ABORT_LIFETIME_NS;
    return entry != NULL;
}

static bool take_from(const tw_names *deadlines, tw_span rid, uint64_t now)
{
    tw_named *entry = tw_names_find(deadlines, rid);
    if (!entry || entry->number <= now)
        return false;
    entry->number = 0;
    return true;
}

bool tw_early_aborts_take(tw_early_aborts *aborts, tw_span rid, uint64_t now)
{
    if (!rid.data)
        return false;
    turn_over(aborts, now);
    bool in_older = take_from(&aborts->older, rid, now);
    return take_from(&aborts->newer, rid, now) || in_older;
}

void tw_early_aborts_reset(tw_early_aborts *aborts)
{
    tw_names_reset(&aborts->newer);
    tw_names_reset(&aborts->older);
}
