#include "wire/weight.h"

#include <inttypes.h>
#include <search.h>

#include "wire/arena.h"

#define HEAVIEST (UINT64_MAX / 4)

typedef struct share {
    uint64_t id;
    tw_weight weight;
} share;

typedef struct scale {
    tw_reader in;
    size_t levels_left;
    void *shares; /* a tsearch tree */
    tw_arena arena;
} scale;

/* Adds the next value to `total`. If it is a row, `growth` is what it gains as an object. */
static bool add_value(scale *s, uint64_t growth, tw_weight *total);

static void add(tw_weight *total, tw_weight more)
{
    total->values = total->values + more.values < HEAVIEST ? total->values + more.values : HEAVIEST;
    total->bytes = total->bytes + more.bytes < HEAVIEST ? total->bytes + more.bytes : HEAVIEST;
}

static int by_id(const void *a, const void *b)
{
    uint64_t left = ((const share *)a)->id, right = ((const share *)b)->id;
    return (left > right) - (left < right);
}

static void leave_to_arena(void *node)
{
    (void)node;
}

static bool add_shared(scale *s, uint64_t growth, tw_weight *total)
{
    share *shared = tw_arena_alloc(&s->arena, 1, sizeof *shared);
    if (!shared)
        return TW_NO_MEMORY(s->in.error);
    if (!tw_expect_uint(&s->in, UINT32_MAX, "an id", &shared->id) ||
        !add_value(s, growth, &shared->weight))
        return false;
    add(total, shared->weight);
    const share *const *kept = tsearch(shared, &s->shares, by_id);
    if (!kept)
        return TW_NO_MEMORY(s->in.error);
    return *kept == shared ||
           TW_READER_FAIL(&s->in, TW_ERR_MALFORMED, "shared value %" PRIu64 " is defined twice",
                          shared->id);
}

static bool add_ref(scale *s, tw_weight *total)
{
    share wanted;
    if (!tw_expect_uint(&s->in, UINT32_MAX, "an id", &wanted.id))
        return false;
    const share *const *found = tfind(&wanted, &s->shares, by_id);
    if (!found)
        return TW_READER_FAIL(&s->in, TW_ERR_MALFORMED,
                              "a reference to %" PRIu64 ", which no earlier value has as its id",
                              wanted.id);
    add(total, (*found)->weight);
    return true;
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
    tdestroy(s.shares, leave_to_arena);
    tw_arena_reset(&s.arena);
    return ok;
}
