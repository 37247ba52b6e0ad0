#include "cli/filter.h"

#include <inttypes.h>

#include "message/view.h"

bool is_chosen(const words *among, tw_span name)
{
    for (size_t i = 0; i < among->count; i++) {
        if (tw_span_is(name, among->items[i]))
            return true;
    }
    return among->count == 0;
}

bool passes_origin(const filter *chosen, const frame *f)
{
    if (!filters_origin(chosen))
        return true;
    char pid[16];
    (void)snprintf(pid, sizeof pid, "%" PRIu32, f->pid);
    return f->process &&
           is_chosen(&chosen->directions, tw_span_of(direction_name(f->entry.kind))) &&
           (is_chosen(&chosen->processes, tw_span_of(f->process)) ||
            is_chosen(&chosen->processes, tw_span_of(pid)));
}

/* `are_ids` says that the value is in a field of ids, and not in one that may hold messages. */
static bool find_in(tw_value value, bool are_ids, rid_fn *visit, void *user)
{
    tw_view view = tw_look(value);
    if (view.kind == TW_VALUE_STRUCT || view.kind == TW_VALUE_OBJECT) {
        /* A batch of requests may list its ids as well, and each must count once. */
        const tw_value batch = tw_find(value, "batch");
        return find_in(tw_is_set(batch) ? batch : tw_find(value, "rids"), !tw_is_set(batch), visit,
                       user) ||
               find_in(tw_find(value, "rid"), true, visit, user) ||
               find_in(tw_find(value, "payload"), false, visit, user);
    }
    if (!tw_is_sequence(view.kind))
        return view.kind == TW_VALUE_STR && are_ids && visit(user, view.token.bytes);
    for (tw_cursor c = tw_view_items(&view); tw_next(&c);) {
        if (find_in(c.value, are_ids, visit, user))
            return true;
    }
    return false;
}

bool find_rid(tw_value message, rid_fn *visit, void *user)
{
    return find_in(message, false, visit, user);
}

static bool is_wanted(void *rids, tw_span rid)
{
    return is_chosen(rids, rid);
}

bool passes_content(const filter *chosen, tw_message *message)
{
    words rids = chosen->rids;
    return (chosen->types.count == 0 || is_chosen(&chosen->types, type_name_of(message))) &&
           (rids.count == 0 || find_rid(tw_root(message), is_wanted, &rids));
}
