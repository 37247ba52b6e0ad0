#include "message/runs.h"

#include "base/utf8.h"
#include "message/row_pattern.h"

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

enum {
    WORD = sizeof(uint64_t),
    /* A value is looked at only with this much input left, so that heads need no bounds checks. */
    MARGIN = 16,
    /* A pattern is given up once this many more values have missed it than have fitted. */
    PATIENCE = 12,
};

/* From here on a `const uint8_t *` result is the end of the value at `p`, or NULL. */

TW_INLINE const uint8_t *pass_text(const uint8_t *text, size_t size, const uint8_t *end)
{
    uint64_t word;
    memcpy(&word, text, WORD);
    if (size < WORD && !(word & EACH_BYTE(0x80) & (((uint64_t)1 << 8 * size) - 1)))
        return text + size;
    return size <= (size_t)(end - text) && tw_is_utf8((tw_span){text, size}) ? text + size : NULL;
}

TW_INLINE const uint8_t *pass_scalar(const uint8_t *p, const uint8_t *end, unsigned plain)
{
    unsigned first = *p;
    if (first == TW_MP_NIL)
        return plain & TW_BIT(TW_NIL) ? p + 1 : NULL;
    if (plain & TW_BIT(TW_INT)) {
        /* Counters and token ids change width at random, so this part must not branch. */
        unsigned step = first - TW_MP_UINT8;
        bool is_tiny = (uint8_t)(first - TW_MP_NEGATIVE) < TW_MP_FIXMAP + 32;
        if ((unsigned)is_tiny | (unsigned)(step <= TW_MP_INT64 - TW_MP_UINT8))
            return p + 1 + ((size_t)!is_tiny << (step & 3));
    }
    if (first == TW_MP_FLOAT64)
        return plain & TW_BIT(TW_FLOAT) ? p + 1 + sizeof(double) : NULL;
    if (first == TW_MP_FLOAT32)
        return plain & TW_BIT(TW_FLOAT) ? p + 1 + sizeof(float) : NULL;
    if (first == TW_MP_TRUE || first == TW_MP_FALSE)
        return plain & TW_BIT(TW_BOOL) ? p + 1 : NULL;
    if (!(plain & TW_BIT(TW_STR)))
        return NULL;
    if (first == TW_MP_STR8)
        return pass_text(p + 2, p[1], end);
    bool is_short = first >= TW_MP_FIXSTR && first < TW_MP_NIL;
    return is_short ? pass_text(p + 1, first - TW_MP_FIXSTR, end) : NULL;
}

/* An array.array of up to 31 token ids, in the tuple or the Ext dialect. */
TW_INLINE const uint8_t *pass_tokens(const uint8_t *p, const uint8_t *end)
{
    static const uint8_t tuple[] = {TW_MP_FIXARRAY + 2, TW_MP_FIXSTR + 1, 'q', TW_MP_BIN8};
    static const uint8_t ext[] = {TW_BUFFER_ARRAY, 0, 0, 0, 2, TW_MP_FIXSTR + 1, 'q'};
    size_t size;
    if (memcmp(p, tuple, sizeof tuple) == 0) {
        size = p[sizeof tuple];
        p += sizeof tuple + 1;
    } else if (p[0] == TW_MP_EXT8 && p[1] >= sizeof ext - 1 && !memcmp(p + 2, ext, sizeof ext)) {
        size = p[1] - (sizeof ext - 1);
        p += 2 + sizeof ext;
    } else {
        return NULL;
    }
    return size % sizeof(int64_t) == 0 && size <= (size_t)(end - p) ? p + size : NULL;
}

/* A dict of a few scalars. */
static const uint8_t *pass_pairs(const uint8_t *p, const uint8_t *end, const tw_type *owner)
{
    size_t count = (size_t)*p++ - TW_MP_FIXMAP;
    if (!owner || owner->kind != TW_KIND_DICT)
        return NULL;
    for (size_t i = 0; p && i < 2 * count; i++)
        p = end - p < MARGIN ? NULL : pass_scalar(p, end, owner->members[i % 2].type->plain);
    return p;
}

/* A container inside a value, where `type` is declared. `levels` counts this one. */
static const uint8_t *pass_inner(const uint8_t *p, const uint8_t *end, const tw_type *type,
                                 unsigned levels);

TW_INLINE bool may_have(const tw_type *owner, tw_kind kind, size_t count)
{
    return kind == TW_KIND_LIST ||
           (count == owner->count && (kind == TW_KIND_FIXED_TUPLE || owner->tag.size == 0));
}

/* A list, a fixed tuple or a record that is a short array. `levels` counts this one. */
TW_INLINE const uint8_t *pass_short(const uint8_t *p, const uint8_t *end, const tw_type *owner,
                                    tw_kind kind, unsigned levels)
{
    size_t count = (size_t)*p++ - TW_MP_FIXARRAY;
    if (count > TW_RUN_WIDTH || !may_have(owner, kind, count))
        return NULL;
    const tw_member *members = owner->members;
    for (size_t i = 0; i < count; i++) {
        const tw_type *type = members[kind == TW_KIND_LIST ? 0 : i].type;
        if (end - p < MARGIN)
            return NULL;
        const uint8_t *next = pass_scalar(p, end, type->plain);
        p = next ? next : pass_inner(p, end, type, levels - 1);
        if (!p)
            return NULL;
    }
    return p;
}

static const uint8_t *pass_inner(const uint8_t *p, const uint8_t *end, const tw_type *type,
                                 unsigned levels)
{
    const tw_type *owner = type->owner[TW_ARRAY];
    if (levels == 0)
        return NULL;
    if (*p >= TW_MP_FIXMAP && *p < TW_MP_FIXARRAY)
        return pass_pairs(p, end, type->owner[TW_MAP]);
    if (!owner)
        return NULL;
    if (owner->kind == TW_KIND_LIST)
        return pass_short(p, end, owner, TW_KIND_LIST, levels);
    return owner->kind == TW_KIND_RECORD ? pass_short(p, end, owner, TW_KIND_RECORD, levels) : NULL;
}

/* Runs. `kind` is that of the type's owner of arrays. Each call has a constant one, and so gets
 * loops of its own. */

typedef struct run {
    const uint8_t *pos, *end;
    const tw_type *type;
    size_t left; /* values */
} run;

TW_INLINE bool pass_one(run *r, tw_kind kind)
{
    if (r->left == 0 || r->end - r->pos < MARGIN)
        return false;
    const uint8_t *next = NULL;
    if (kind == TW_KIND_ARRAY)
        next = pass_tokens(r->pos, r->end);
    else if (kind != TW_KIND_NIL)
        next = pass_short(r->pos, r->end, r->type->owner[TW_ARRAY], kind, TW_RUN_LEVELS);
    if (!next)
        next = pass_scalar(r->pos, r->end, r->type->plain);
    if (!next)
        return false;
    r->pos = next;
    r->left--;
    return true;
}

/* Whether the word is eight values of one byte each that the type admits. */
TW_INLINE bool is_eight_values(uint64_t word, const tw_type *type, tw_kind kind)
{
    const unsigned plain = type->plain;
    if (plain & TW_BIT(TW_INT) && !(word & EACH_BYTE(0x80)))
        return true;
    if (plain & TW_BIT(TW_BOOL) && (word & EACH_BYTE(0xfe)) == EACH_BYTE(TW_MP_FALSE))
        return true;
    if (kind != TW_KIND_NIL && kind != TW_KIND_ARRAY && word == EACH_BYTE(TW_MP_FIXARRAY))
        return may_have(type->owner[TW_ARRAY], kind, 0);
    return (plain & TW_BIT(TW_NIL) && word == EACH_BYTE(TW_MP_NIL)) ||
           (plain & TW_BIT(TW_STR) && word == EACH_BYTE(TW_MP_FIXSTR));
}

TW_INLINE void pass_words(run *r, tw_kind kind)
{
    for (uint64_t word; r->left >= WORD && r->end - r->pos >= WORD; r->left -= WORD) {
        memcpy(&word, r->pos, WORD);
        if (!is_eight_values(word, r->type, kind))
            break;
        r->pos += WORD;
    }
}

/* Some columns are nil but for the rows that have just finished. */
TW_INLINE void pass_nils(run *r)
{
    while (r->type->plain & TW_BIT(TW_NIL) && r->left > 0 && r->end - r->pos >= WORD &&
           *r->pos == TW_MP_NIL) {
        uint64_t word;
        memcpy(&word, r->pos, WORD);
        uint64_t others = word ^ EACH_BYTE(TW_MP_NIL);
        size_t count = others ? (size_t)__builtin_ctzll(others) / 8 : WORD;
        count = count < r->left ? count : r->left;
        r->pos += count;
        r->left -= count;
    }
}

/* Returns how many values fitted. */
TW_INLINE size_t pass_fitting(run *r, const tw_row_pattern *pattern, size_t size)
{
    const size_t before = r->left;
    for (; r->left > 0 && r->end - r->pos >= TW_ROW_PATTERN_SIZE &&
           tw_row_pattern_fits(pattern, r->pos);
         r->left--)
        r->pos += size;
    return before - r->left;
}

/* Takes a pattern whenever two values of one size have come in a row without fitting. */
TW_INLINE void pass_alike(run *r, tw_kind kind)
{
    tw_row_pattern pattern;
    size_t pattern_size = 0, last_size = 0;
    for (size_t patience = PATIENCE; patience > 0; patience--) {
        pass_nils(r);
        const uint8_t *value = r->pos;
        if (r->end - value < TW_ROW_PATTERN_SIZE || !pass_one(r, kind))
            return;
        size_t size = (size_t)(r->pos - value);
        if (size == last_size && size <= TW_ROW_PATTERN_SIZE && r->left >= PATIENCE) {
            tw_row_pattern_take(&pattern, (tw_span){value, size});
            pattern_size = size;
        }
        size_t fitted = pattern_size ? pass_fitting(r, &pattern, pattern_size) : 0;
        /* A miss is a mispredicted branch, which costs what two fits save. */
        patience += fitted / 3;
        last_size = fitted ? 0 : size;
    }
}

TW_INLINE size_t pass_run(const uint8_t **pos, const uint8_t *end, const tw_type *type,
                          size_t count, tw_kind kind)
{
    run r = {*pos, end, type, count};
    pass_words(&r, kind);
    /* The typecode of token ids is text that must not change, and a number needs no pattern. */
    if (kind != TW_KIND_ARRAY && (kind != TW_KIND_NIL || type->plain & TW_BIT(TW_STR)))
        pass_alike(&r, kind);
    do
        pass_nils(&r);
    while (pass_one(&r, kind));
    *pos = r.pos;
    return count - r.left;
}

size_t tw_pass_run(const uint8_t **pos, const uint8_t *end, const tw_type *type, size_t count)
{
    const tw_type *owner = type->owner[TW_ARRAY];
    switch (owner ? owner->kind : TW_KIND_NIL) {
    case TW_KIND_LIST:
        return pass_run(pos, end, type, count, TW_KIND_LIST);
    case TW_KIND_FIXED_TUPLE:
        return pass_run(pos, end, type, count, TW_KIND_FIXED_TUPLE);
    case TW_KIND_RECORD:
        return pass_run(pos, end, type, count, TW_KIND_RECORD);
    case TW_KIND_ARRAY:
        return pass_run(pos, end, type, count, TW_KIND_ARRAY);
    default:
        return pass_run(pos, end, type, count, TW_KIND_NIL);
    }
}
