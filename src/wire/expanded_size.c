#include "wire/expanded_size.h"

#include "wire/share_tree.h"

#define HEAVIEST (UINT64_MAX / 4)

typedef struct scale {
    tw_reader in;
    size_t levels_left;
    unsigned flags; /* of the frame */
    tw_share_tree shares;
} scale;

/* Adds the next value to `total`. If it is a row, `growth` is what it gains as an object. */
static bool add_value(scale *s, uint64_t growth, tw_weight *total);

static void add(tw_weight *total, tw_weight more)
{
    total->values = total->values + more.values < HEAVIEST ? total->values + more.values : HEAVIEST;
    total->bytes = total->bytes + more.bytes < HEAVIEST ? total->bytes + more.bytes : HEAVIEST;
}

static bool add_shared(scale *s, uint64_t growth, tw_weight *total)
{
    tw_weight *weight = tw_share_begin(&s->shares, &s->in, sizeof *weight);
    if (!weight || !add_value(s, growth, weight))
        return false;
    add(total, *weight);
    return tw_share_end(&s->shares, &s->in, weight);
}

static bool add_ref(scale *s, tw_weight *total)
{
    const tw_weight *weight = tw_share_find(&s->shares, &s->in);
    if (weight)
        add(total, *weight);
    return weight != NULL;
}

static bool add_values(scale *s, size_t count, uint64_t growth, tw_weight *total)
{
    for (size_t i = 0; i < count; i++) {
        if (!add_value(s, growth, total))
            return false;
    }
    return true;
}

static bool add_next(scale *s, uint64_t growth, tw_weight *total)
{
    const uint8_t *start = s->in.pos;
    tw_token token;
    tw_form_head head;
    if (!tw_read_head(&s->in, &token, &head))
        return false;
    if (head.form == TW_FORM_MESSAGE && start == s->in.start)
        s->flags = head.flags;
    if (head.form == TW_FORM_SHARED && !(s->flags & TW_FLAG_SHARED)) /* which a router trusts */
        return TW_READER_FAIL(&s->in, TW_ERR_MALFORMED,
                              "the frame has shared values, and its header says otherwise");
    if (head.form == TW_FORM_SHARED)
        return add_shared(s, growth, total);
    if (head.form == TW_FORM_REF)
        return add_ref(s, total);

    add(total, (tw_weight){1, (size_t)(s->in.pos - start) + (token.family == TW_NIL ? 0 : growth)});
    if (head.form == TW_FORM_TABLE) {
        const uint8_t *names = s->in.pos;
        return tw_skip(&s->in, 2) &&
               add_values(s, head.count - 2, tw_row_growth((size_t)(s->in.pos - names)), total);
    }
    if (token.family == TW_MAP)
        return add_values(s, 2 * token.count, 0, total);
    return token.family != TW_ARRAY ||
           add_values(s, head.form ? head.count : token.count, 0, total);
}

static bool add_value(scale *s, uint64_t growth, tw_weight *total)
{
    if (s->levels_left == 0)
        return TW_READER_FAIL(&s->in, TW_ERR_LIMIT, "values nest deeper than the limit");
    s->levels_left--;
    bool ok = add_next(s, growth, total);
    s->levels_left++;
    return ok;
}

bool tw_weigh(tw_span frame, unsigned max_depth, tw_weight *weight, tw_error *error)
{
    /* Each level can be an any form, a shared form and a container, and a buffer has its own. */
    scale s = {tw_reader_of(frame, error), .levels_left = 3 * ((size_t)max_depth + 2)};
    *weight = (tw_weight){0};
    bool ok = add_value(&s, 0, weight);
    tw_share_tree_reset(&s.shares);
    return ok;
}
