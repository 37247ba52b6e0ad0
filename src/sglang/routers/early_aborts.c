#include "sglang/routers/early_aborts.h"

enum {
    REQUESTS_KEPT = 128 * 1024,
    LONGEST_NOTED = 256, /* An id with more bytes than this is not remembered. */
};

static void turn_over(tw_early_aborts *aborts, uint64_t now)
{
    if (now < aborts->turnover)
        return;
    tw_names_reset(&aborts->older);
    aborts->older = aborts->newer;
    aborts->newer = (tw_names){0};
    aborts->turnover = now + TW_EARLY_ABORT_LIFETIME_NS;
}

void tw_early_aborts_note_request(tw_early_aborts *aborts, tw_span rid)
{
    if (rid.data && rid.size <= LONGEST_NOTED)
        (void)tw_recent_names_add(&aborts->requests, rid, REQUESTS_KEPT);
}

bool tw_early_aborts_add(tw_early_aborts *aborts, tw_span rid, uint64_t now)
{
    if (tw_recent_names_find(&aborts->requests, rid))
        return true;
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
    tw_recent_names_reset(&aborts->requests);
}
