#include "cli/filter.h"

#include <inttypes.h>
#include <stdio.h>

#include "message/view.h"

void add_to_filter(filter *chosen, int option, const char *value)
{
    if (option == 'd' && strcmp(value, "sent") != 0 && strcmp(value, "received") != 0)
        exit_with_usage("--direction must be sent or received, not \"%s\"", value);
    choices *list = option == 't'   ? &chosen->types
                    : option == 'r' ? &chosen->rids
                    : option == 'p' ? &chosen->processes
                                    : &chosen->directions;
    if (list->count == MOST_CHOICES)
        exit_with_usage("an option can be given at most %d times", MOST_CHOICES);
    list->items[list->count++] = value;
}

bool is_chosen(const choices *among, tw_span name)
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
static void find_rids(tw_value value, bool are_ids, rid_fn *visit, void *user)
{
    tw_view view = tw_look(value);
    if (view.kind == TW_VALUE_STR && are_ids) {
        visit(user, view.token.bytes);
    } else if (tw_is_sequence(view.kind)) {
        for (tw_cursor c = tw_view_items(&view); tw_next(&c);)
            find_rids(c.value, are_ids, visit, user);
    } else if (view.kind == TW_VALUE_STRUCT || view.kind == TW_VALUE_OBJECT) {
        /* A batch of requests may list its ids as well, and each must count once. */
        tw_value batch = tw_find(value, "batch");
        if (tw_is_set(batch))
            find_rids(batch, false, visit, user);
        else
            find_rids(tw_find(value, "rids"), true, visit, user);
        find_rids(tw_find(value, "rid"), true, visit, user);
        find_rids(tw_find(value, "payload"), false, visit, user);
    }
}

void for_each_rid(tw_value message, rid_fn *visit, void *user)
{
    find_rids(message, false, visit, user);
}

typedef struct search {
    const choices *wanted;
    bool found;
} search;

static void compare_rid(void *user, tw_span rid)
{
    search *s = user;
    s->found |= is_chosen(s->wanted, rid);
}

bool passes_content(const filter *chosen, tw_message *message)
{
    if (chosen->types.count > 0 && !is_chosen(&chosen->types, type_name_of(message)))
        return false;
    search s = {&chosen->rids, .found = chosen->rids.count == 0};
    if (!s.found)
        for_each_rid(tw_root(message), compare_rid, &s);
    return s.found;
}
