#include "message/runs.h"

#include "wire/buffer.h"
#include "wire/utf8.h"

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

enum {
    WORD = sizeof(uint64_t),
    /* A value is looked at only with this much input left, so that heads need no bounds checks. */
    MARGIN = 16,
};

/* From here on a `const uint8_t *` result is the end of the value at `p`, or NULL. */

TW_INLINE const uint8_t *pass_text(const uint8_t *text, size_t size, const uint8_t *end)
{
    return size <= (size_t)(end - text) && tw_is_ascii((tw_span){text, size}) ? text + size : NULL;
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
        if ((unsigned)is_tiny | (unsigned)(step < 4))
            return p + 1 + ((size_t)!is_tiny << (step & 3));
    }
    if (first == TW_MP_FLOAT64)
        return plain & TW_BIT(TW_FLOAT) ? p + 1 + sizeof(double) : NULL;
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

static const uint8_t *pass_inner(const uint8_t *p, const uint8_t *end, const tw_type *owner,
                                 unsigned levels);

/* A list of up to 15 items, or a record that is an array of as many. `levels` counts this one. */
TW_INLINE const uint8_t *pass_short(const uint8_t *p, const uint8_t *end, const tw_type *owner,
                                    tw_kind kind, unsigned levels)
{
    size_t count = (size_t)*p++ - TW_MP_FIXARRAY;
    bool is_record = kind == TW_KIND_RECORD;
    if (count > 15 || (is_record && (count != owner->count || owner->tag.size > 0)))
        return NULL;
    for (size_t i = 0; p && i < count; i++) {
        const tw_type *type = owner->members[is_record ? i : 0].type;
        if (end - p < MARGIN)
            return NULL;
        const uint8_t *next = pass_scalar(p, end, type->plain);
        p = next ? next : pass_inner(p, end, type->owner[TW_ARRAY], levels - 1);
    }
    return p;
}

static const uint8_t *pass_inner(const uint8_t *p, const uint8_t *end, const tw_type *owner,
                                 unsigned levels)
{
    if (!owner || levels == 0)
        return NULL;
    if (owner->kind == TW_KIND_LIST)
        return pass_short(p, end, owner, TW_KIND_LIST, levels);
    return owner->kind == TW_KIND_RECORD ? pass_short(p, end, owner, TW_KIND_RECORD, levels) : NULL;
}

/* Whether the word is eight values of one byte each that the type admits. */
TW_INLINE bool is_eight_values(uint64_t word, unsigned plain, bool is_list)
{
    if (plain & TW_BIT(TW_INT) && !(word & EACH_BYTE(0x80)))
        return true;
    if (plain & TW_BIT(TW_BOOL) && (word & EACH_BYTE(0xfe)) == EACH_BYTE(TW_MP_FALSE))
        return true;
    return (plain & TW_BIT(TW_NIL) && word == EACH_BYTE(TW_MP_NIL)) ||
           (plain & TW_BIT(TW_STR) && word == EACH_BYTE(TW_MP_FIXSTR)) ||
           (is_list && word == EACH_BYTE(TW_MP_FIXARRAY));
}

/* `kind` is that of the type's owner of arrays. Each call has a constant one, and so gets a loop of
 * its own. */
TW_INLINE size_t pass_run(const uint8_t **pos, const uint8_t *end, const tw_type *type,
                          size_t count, tw_kind kind)
{
    const uint8_t *p = *pos;
    const unsigned plain = type->plain;
    size_t left = count;
    for (uint64_t word; left >= WORD && end - p >= WORD; left -= WORD, p += WORD) {
        memcpy(&word, p, WORD);
        if (!is_eight_values(word, plain, kind == TW_KIND_LIST))
            break;
    }
    for (; left > 0 && end - p >= MARGIN; left--) {
        const uint8_t *next = NULL;
        if (kind == TW_KIND_ARRAY)
            next = pass_tokens(p, end);
        else if (kind != TW_KIND_NIL)
            next = pass_short(p, end, type->owner[TW_ARRAY], kind, TW_RUN_LEVELS);
        if (!next)
            next = pass_scalar(p, end, plain);
        if (!next)
            break;
        p = next;
    }
    *pos = p;
    return count - left;
}

size_t tw_pass_run(const uint8_t **pos, const uint8_t *end, const tw_type *type, size_t count)
{
    const tw_type *owner = type->owner[TW_ARRAY];
    switch (owner ? owner->kind : TW_KIND_NIL) {
    case TW_KIND_LIST:
        return pass_run(pos, end, type, count, TW_KIND_LIST);
    case TW_KIND_RECORD:
        return pass_run(pos, end, type, count, TW_KIND_RECORD);
    case TW_KIND_ARRAY:
        return pass_run(pos, end, type, count, TW_KIND_ARRAY);
    default:
        return pass_run(pos, end, type, count, TW_KIND_NIL);
    }
}
