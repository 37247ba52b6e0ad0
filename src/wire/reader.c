#include "wire/reader.h"

#include <inttypes.h>

#include "base/utf8.h"

void tw_reader_truncated(tw_reader *r, size_t needed)
{
    tw_error_set(r->error, TW_ERR_TRUNCATED, tw_reader_offset(r),
                 "the data is cut short: a value needs at least %zu more byte%s", needed,
                 needed == 1 ? "" : "s");
}

const char *tw_family_name(tw_family family)
{
    static const char *const names[TW_FAMILY_COUNT] = {
        [TW_NIL] = "nil",        [TW_BOOL] = "a boolean", [TW_INT] = "an integer",
        [TW_FLOAT] = "a float",  [TW_STR] = "a string",   [TW_BIN] = "bytes",
        [TW_ARRAY] = "an array", [TW_MAP] = "a map",      [TW_EXT] = "an extension",
    };
    return names[family];
}

bool tw_expect(tw_reader *r, tw_family family, const char *what, tw_token *token)
{
    size_t offset = tw_reader_offset(r);
    if (!tw_read(r, token))
        return false;
    if (TW_UNLIKELY(token->family != family))
        return TW_FAIL(r->error, TW_ERR_MALFORMED, offset, "%s must be %s, not %s", what,
                       tw_family_name(family), tw_family_name(token->family));
    return true;
}

bool tw_expect_name(tw_reader *r, const char *what, tw_span *name)
{
    tw_token token;
    if (!tw_expect(r, TW_STR, what, &token))
        return false;
    *name = token.bytes;
    return tw_is_ascii(*name) || tw_is_utf8(*name) ||
           TW_FAIL(r->error, TW_ERR_MALFORMED, (size_t)(name->data - r->start), "%s is not UTF-8",
                   what);
}

bool tw_expect_uint(tw_reader *r, uint64_t max, const char *what, uint64_t *value)
{
    size_t offset = tw_reader_offset(r);
    tw_token token;
    if (!tw_expect(r, TW_INT, what, &token))
        return false;
    if (token.negative || token.u > max)
        return TW_FAIL(r->error, TW_ERR_MALFORMED, offset, "%s must be from 0 to %" PRIu64, what,
                       max);
    *value = token.u;
    return true;
}

bool tw_skip(tw_reader *r, size_t count)
{
    return tw_skip_inline(r, count);
}

bool tw_expect_end(tw_reader *r)
{
    size_t left = tw_reader_left(r);
    return left == 0 || TW_READER_FAIL(r, TW_ERR_MALFORMED, "%zu stray byte%s after the value",
                                       left, left == 1 ? "" : "s");
}
