/* Reads msgpack one token at a time, in place, with no allocation. */
#ifndef TW_WIRE_READER_H
#define TW_WIRE_READER_H

#include "base/error.h"
#include "wire/msgpack.h"

/* A scalar, or the head of a container whose items are the tokens that follow. */
typedef struct tw_token {
    tw_family family;
    bool negative;   /* TW_INT: read `i` if set, else `u` */
    int8_t ext_type; /* TW_EXT */
    union {
        bool boolean;
        int64_t i;
        uint64_t u;
        double real;
        size_t count;  /* TW_ARRAY items, TW_MAP pairs */
        tw_span bytes; /* TW_STR (not checked to be UTF-8), TW_BIN, TW_EXT */
    };
} tw_token;

/* A reader borrows its input and its error. Copy it to look ahead. */
typedef struct tw_reader {
    const uint8_t *start, *pos, *end;
    /* Every item takes a byte, so all containers together cannot declare more items than the
     * input has bytes. Checking each alone would let nested heads claim the same bytes again. */
    size_t items_left;
    tw_error *error;
} tw_reader;

static inline tw_reader tw_reader_of(tw_span input, tw_error *error)
{
    return (tw_reader){input.data, input.data, input.data + input.size, input.size, error};
}

static inline size_t tw_reader_offset(const tw_reader *r)
{
    return (size_t)(r->pos - r->start);
}

static inline size_t tw_reader_left(const tw_reader *r)
{
    return (size_t)(r->end - r->pos);
}

/* Records an error at the reader's position and is false. */
#define TW_READER_FAIL(r, status, ...) TW_FAIL((r)->error, status, tw_reader_offset(r), __VA_ARGS__)

/* "an integer", "a map": for messages. */
const char *tw_family_name(tw_family family);

/* Reads a token that must be of `family`. `what` names it in the error. */
bool tw_expect(tw_reader *r, tw_family family, const char *what, tw_token *token);

/* Reads a string, and checks that it is UTF-8. */
bool tw_expect_name(tw_reader *r, const char *what, tw_span *name);

/* Reads an integer that must be from 0 to `max`. */
bool tw_expect_uint(tw_reader *r, uint64_t max, const char *what, uint64_t *value);

/* Passes over `count` whole values. It does not recurse, so any depth is safe. */
bool tw_skip(tw_reader *r, size_t count);

/* Fails if any input is left. */
bool tw_expect_end(tw_reader *r);

/* The rest is tw_read, inline because a call per token costs more than the token. */

TW_COLD void tw_reader_truncated(tw_reader *r, size_t needed);

TW_INLINE bool tw_read_bytes(tw_reader *r, size_t size, tw_span *bytes)
{
    if (TW_UNLIKELY(size > tw_reader_left(r))) {
        tw_reader_truncated(r, size);
        return false;
    }
    *bytes = (tw_span){r->pos, size};
    r->pos += size;
    return true;
}

TW_INLINE bool tw_read_big_endian(tw_reader *r, size_t width, uint64_t *value)
{
    tw_span bytes;
    if (!tw_read_bytes(r, width, &bytes))
        return false;
    uint64_t raw = 0;
    memcpy(&raw, bytes.data, width);
    *value = __builtin_bswap64(raw) >> (64 - 8 * width);
    return true;
}

TW_INLINE bool tw_token_int(tw_reader *r, size_t width, bool is_signed, tw_token *token)
{
    uint64_t value;
    if (!tw_read_big_endian(r, width, &value))
        return false;
    uint64_t sign = (uint64_t)1 << (8 * width - 1);
    token->family = TW_INT;
    token->negative = is_signed && (value & sign);
    token->u = is_signed ? (value ^ sign) - sign : value;
    return true;
}

TW_INLINE bool tw_token_float(tw_reader *r, size_t width, tw_token *token)
{
    union {
        uint64_t bits;
        float narrow;
        double wide;
    } value;
    if (!tw_read_big_endian(r, width, &value.bits))
        return false;
    token->family = TW_FLOAT;
    token->real = width == sizeof(float) ? (double)value.narrow : value.wide;
    return true;
}

/* Finishes a token whose head gave `length`. */
TW_INLINE bool tw_token_body(tw_reader *r, tw_family family, size_t length, tw_token *token)
{
    token->family = family;
    if (family == TW_ARRAY || family == TW_MAP) {
        size_t items = family == TW_MAP ? 2 * length : length;
        if (TW_UNLIKELY(items > tw_reader_left(r) || items > r->items_left)) {
            tw_reader_truncated(r, items);
            return false;
        }
        r->items_left -= items;
        token->count = length;
        return true;
    }
    if (family == TW_EXT) {
        uint64_t type;
        if (!tw_read_big_endian(r, 1, &type))
            return false;
        token->ext_type = (int8_t)type;
    }
    return tw_read_bytes(r, length, &token->bytes);
}

TW_INLINE bool tw_token_sized(tw_reader *r, tw_family family, size_t width, tw_token *token)
{
    uint64_t length;
    return tw_read_big_endian(r, width, &length) && tw_token_body(r, family, length, token);
}

/* Reads the next token. Its spans point into the input. */
TW_INLINE bool tw_read(tw_reader *r, tw_token *token)
{
    uint64_t first;
    if (!tw_read_big_endian(r, 1, &first))
        return false;
    if (first < TW_MP_FIXMAP || first >= TW_MP_NEGATIVE) {
        token->family = TW_INT;
        token->negative = first >= TW_MP_NEGATIVE;
        token->i = (int64_t)first - (token->negative ? 256 : 0);
        return true;
    }
    if (first < TW_MP_FIXARRAY)
        return tw_token_body(r, TW_MAP, first - TW_MP_FIXMAP, token);
    if (first < TW_MP_FIXSTR)
        return tw_token_body(r, TW_ARRAY, first - TW_MP_FIXARRAY, token);
    if (first < TW_MP_NIL)
        return tw_token_body(r, TW_STR, first - TW_MP_FIXSTR, token);

    /* clang-format off */
    switch (first) {
    case TW_MP_NIL:      token->family = TW_NIL; return true;
    case TW_MP_FALSE:    token->family = TW_BOOL; token->boolean = false; return true;
    case TW_MP_TRUE:     token->family = TW_BOOL; token->boolean = true; return true;
    case TW_MP_UINT8:    return tw_token_int(r, 1, false, token);
    case TW_MP_UINT16:   return tw_token_int(r, 2, false, token);
    case TW_MP_UINT32:   return tw_token_int(r, 4, false, token);
    case TW_MP_UINT64:   return tw_token_int(r, 8, false, token);
    case TW_MP_INT8:     return tw_token_int(r, 1, true, token);
    case TW_MP_INT16:    return tw_token_int(r, 2, true, token);
    case TW_MP_INT32:    return tw_token_int(r, 4, true, token);
    case TW_MP_INT64:    return tw_token_int(r, 8, true, token);
    case TW_MP_FLOAT32:  return tw_token_float(r, 4, token);
    case TW_MP_FLOAT64:  return tw_token_float(r, 8, token);
    case TW_MP_STR8:     return tw_token_sized(r, TW_STR, 1, token);
    case TW_MP_STR16:    return tw_token_sized(r, TW_STR, 2, token);
    case TW_MP_STR32:    return tw_token_sized(r, TW_STR, 4, token);
    case TW_MP_BIN8:     return tw_token_sized(r, TW_BIN, 1, token);
    case TW_MP_BIN16:    return tw_token_sized(r, TW_BIN, 2, token);
    case TW_MP_BIN32:    return tw_token_sized(r, TW_BIN, 4, token);
    case TW_MP_ARRAY16:  return tw_token_sized(r, TW_ARRAY, 2, token);
    case TW_MP_ARRAY32:  return tw_token_sized(r, TW_ARRAY, 4, token);
    case TW_MP_MAP16:    return tw_token_sized(r, TW_MAP, 2, token);
    case TW_MP_MAP32:    return tw_token_sized(r, TW_MAP, 4, token);
    case TW_MP_EXT8:     return tw_token_sized(r, TW_EXT, 1, token);
    case TW_MP_EXT16:    return tw_token_sized(r, TW_EXT, 2, token);
    case TW_MP_EXT32:    return tw_token_sized(r, TW_EXT, 4, token);
    case TW_MP_FIXEXT1:  return tw_token_body(r, TW_EXT, 1, token);
    case TW_MP_FIXEXT2:  return tw_token_body(r, TW_EXT, 2, token);
    case TW_MP_FIXEXT4:  return tw_token_body(r, TW_EXT, 4, token);
    case TW_MP_FIXEXT8:  return tw_token_body(r, TW_EXT, 8, token);
    case TW_MP_FIXEXT16: return tw_token_body(r, TW_EXT, 16, token);
    default:
        r->pos--;
        return TW_READER_FAIL(r, TW_ERR_MALFORMED, "byte 0xc1 is not msgpack");
    }
    /* clang-format on */
}

/* tw_skip for a loop over cells. Most are a single token, which costs less than a call. */
TW_INLINE bool tw_skip_inline(tw_reader *r, size_t count)
{
    for (; count > 0; count--) {
        tw_token token;
        if (!tw_read(r, &token))
            return false;
        if (token.family == TW_ARRAY)
            count += token.count;
        else if (token.family == TW_MAP)
            count += 2 * token.count;
    }
    return true;
}

#endif
