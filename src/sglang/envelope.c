#include "sglang/envelope.h"

#include <inttypes.h>

#include "wire/buffer.h"

enum {
    MAX_QUOTED = 60, /* bytes of a name in an error */
};

bool tw_opens_with_header(tw_span frame)
{
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_reader r = tw_reader_of(frame, &ignored);
    tw_token token;
    return tw_read(&r, &token) && token.family == TW_ARRAY && tw_at_form(&r, token.count) &&
           *r.pos == TW_MP_FIXEXT8;
}

/* Reads a message's name, after which come `count` fields. A fingerprint of 0 is not checked. */
static bool read_name(tw_envelope *e, const tw_protocol *protocol, tw_reader *r, size_t count,
                      uint64_t fingerprint)
{
    tw_token name;
    if (!tw_expect(r, TW_STR, "a message's name", &name))
        return false;
    const tw_named *entry = tw_names_find(&protocol->by_name, name.bytes);
    if (!entry)
        return TW_READER_FAIL(r, TW_ERR_UNSUPPORTED, "'%.*s' is not a known message type",
                              (int)(name.bytes.size < MAX_QUOTED ? name.bytes.size : MAX_QUOTED),
                              name.bytes.data);
    e->meaning = entry->pointer;
    const tw_type *type = e->meaning->type;
    if (count != type->count || (fingerprint && fingerprint != type->fingerprint))
        return TW_READER_FAIL(r, TW_ERR_UNSUPPORTED,
                              "the layouts differ: the sender's %s has %zu fields and fingerprint "
                              "%012" PRIx64 ", and ours has %zu and %012" PRIx64,
                              e->meaning->name, count, fingerprint, type->count, type->fingerprint);
    return true;
}

bool tw_envelope_open(tw_envelope *e, const tw_protocol *protocol, tw_span frame, tw_error *error)
{
    tw_reader r = tw_reader_of(frame, error);
    tw_token token;
    tw_form_head head;
    if (!tw_read_head(&r, &token, &head))
        return false;
    if (head.form != TW_FORM_MESSAGE)
        return TW_FAIL(error, TW_ERR_MALFORMED, 0, "a native frame must open with a header");
    *e = (tw_envelope){.meaning = &protocol->untyped, .flags = head.flags};
    if (head.fingerprint && !read_name(e, protocol, &r, head.count - 1, head.fingerprint))
        return false;
    e->fields = (tw_span){r.pos, tw_reader_left(&r)};
    return true;
}

static bool find_fields(tw_envelope *e, tw_reader *r)
{
    const tw_meaning *meaning = e->meaning;
    if (!meaning->type)
        return tw_skip(r, 1);
    for (size_t i = 0; i < meaning->type->count; i++) {
        e->at[meaning->labels[i]] = r->pos;
        if (!tw_skip(r, 1))
            return false;
    }
    return true;
}

bool tw_envelope_read(tw_envelope *e, tw_shares *shares, tw_error *error)
{
    e->shares = shares;
    tw_reader r = tw_shares_reader(shares, e->fields.data, error);
    return find_fields(e, &r) && tw_expect_end(&r);
}

/* Fields */

/* A reader within one field, for callers that only ask whether it holds what they want. */
typedef struct cursor {
    tw_error ignored;
    tw_reader reader;
    tw_unwrapped value;
} cursor;

static bool enter(cursor *c, const tw_envelope *e, tw_label label)
{
    tw_error_clear(&c->ignored);
    c->reader = tw_shares_reader(e->shares, e->at[label], &c->ignored);
    return e->at[label] && tw_unwrap(e->shares, &c->reader, &c->value);
}

/* Leaves a TW_INT in the token, if the value is a flag, an integer or an object whose state is. */
static bool as_integer(cursor *c)
{
    tw_token *token = &c->value.token;
    if (c->value.form == TW_FORM_OBJECT && !(tw_skip(&c->reader, 1) && tw_read(&c->reader, token)))
        return false;
    if (token->family == TW_BOOL)
        *token = (tw_token){.family = TW_INT, .u = token->boolean};
    return token->family == TW_INT;
}

static bool is_sequence(const tw_unwrapped *value)
{
    return value->token.family == TW_ARRAY &&
           (value->form == TW_FORM_NONE || value->form == TW_FORM_TUPLE);
}

bool tw_envelope_is_nil(const tw_envelope *e, tw_label label)
{
    return !e->at[label] || *e->at[label] == TW_MP_NIL;
}

tw_span tw_envelope_text(const tw_envelope *e, tw_label label)
{
    return e->at[label] ? tw_text_at(e->shares, e->at[label]) : (tw_span){0};
}

bool tw_envelope_int(const tw_envelope *e, tw_label label, int64_t *value)
{
    cursor c;
    if (!enter(&c, e, label) || !as_integer(&c))
        return false;
    *value = c.value.token.i;
    return c.value.token.negative || *value >= 0;
}

/* Of a little-endian integer in two's complement. */
static size_t remainder_of(tw_span bytes, bool negative, uint32_t divisor)
{
    uint64_t remainder = negative ? divisor - 1 : 0; /* that of the sign's endless extension */
    for (size_t i = bytes.size; i > 0; i--)
        remainder = (remainder << 8 | bytes.data[i - 1]) % divisor;
    return remainder;
}

bool tw_envelope_remainder(const tw_envelope *e, tw_label label, uint32_t divisor, size_t *value)
{
    cursor c;
    if (!enter(&c, e, label))
        return false;
    tw_token *token = &c.value.token;
    if (c.value.form == TW_FORM_BIGINT) {
        if (!tw_expect(&c.reader, TW_BIN, "an integer", token) || token->bytes.size == 0)
            return false;
        *value = remainder_of(token->bytes, token->bytes.data[token->bytes.size - 1] >> 7, divisor);
        return true;
    }
    if (!as_integer(&c))
        return false;
    tw_span bytes = {(const uint8_t *)&token->u, sizeof token->u};
    *value = remainder_of(bytes, token->negative, divisor);
    return true;
}

static size_t length_of(const tw_envelope *e, tw_label label)
{
    cursor c;
    if (!enter(&c, e, label))
        return 0;
    const tw_unwrapped *value = &c.value;
    const tw_type *owner =
        e->meaning->type->members[e->meaning->field[label]].type->owner[TW_ARRAY];
    bool declared_array = value->token.family == TW_ARRAY && value->form == TW_FORM_NONE &&
                          !value->wrapped && owner && owner->kind == TW_KIND_ARRAY;
    tw_buffer buffer;
    bool ok = false;
    if (declared_array || value->form == TW_FORM_ARRAY)
        ok = tw_read_buffer(&c.reader, TW_BUFFER_ARRAY, value->count, &buffer);
    else if (value->form == TW_FORM_TENSOR)
        ok = tw_read_buffer(&c.reader, TW_BUFFER_TENSOR, value->count, &buffer);
    else if (value->form == TW_FORM_NDARRAY)
        ok = tw_read_buffer(&c.reader, TW_BUFFER_NDARRAY, value->count, &buffer);
    else if (value->token.family == TW_EXT && tw_is_buffer_ext(&value->token))
        ok = tw_read_buffer_ext(&c.reader, &value->token, &buffer);
    else if (is_sequence(value))
        return value->count;
    return ok && buffer.ndim > 0 && buffer.shape[0] <= UINT32_MAX ? buffer.shape[0] : 0;
}

size_t tw_envelope_input_length(const tw_envelope *e)
{
    bool has_ids = !tw_envelope_is_nil(e, TW_LABEL_INPUT_IDS);
    return length_of(e, has_ids ? TW_LABEL_INPUT_IDS : TW_LABEL_INPUT_EMBEDS);
}

bool tw_envelope_flags(const tw_envelope *e, tw_label label, bool *flags, size_t count)
{
    cursor c;
    if (!enter(&c, e, label) || !is_sequence(&c.value) || c.value.count != count)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!tw_unwrap(e->shares, &c.reader, &c.value) || c.value.elsewhere || !as_integer(&c))
            return false;
        flags[i] = c.value.token.u != 0;
    }
    return true;
}

/* Batches of requests */

bool tw_requests_open(tw_requests *requests, const tw_envelope *batch, tw_error *error)
{
    tw_reader r = tw_shares_reader(batch->shares, batch->at[TW_LABEL_BATCH], error);
    tw_unwrapped list;
    if (!tw_unwrap(batch->shares, &r, &list))
        return false;
    *requests = (tw_requests){batch, r, list.count};
    return is_sequence(&list) ||
           TW_READER_FAIL(&r, TW_ERR_MALFORMED, "%s.batch must be a list", batch->meaning->name);
}

bool tw_requests_next(tw_requests *requests, const tw_protocol *protocol, tw_envelope *request)
{
    tw_reader r = requests->reader;
    *request = (tw_envelope){.flags = requests->batch->flags, .shares = requests->batch->shares};
    requests->left--;
    tw_unwrapped item;
    if (!tw_skip(&requests->reader, 1) || !tw_unwrap(request->shares, &r, &item))
        return false;
    if (item.token.family != TW_ARRAY || item.count == 0 ||
        (item.form != TW_FORM_NONE && item.form != TW_FORM_MESSAGE))
        return TW_READER_FAIL(&r, TW_ERR_MALFORMED, "an item of a batch must be a request");
    if (!read_name(request, protocol, &r, item.count - 1, item.fingerprint))
        return false;
    if (request->meaning->role != TW_ROLE_REQUEST)
        return TW_READER_FAIL(&r, TW_ERR_MALFORMED, "an item of a batch must be a request, not %s",
                              request->meaning->name);

    request->fields.data = r.pos;
    bool ok = find_fields(request, &r);
    request->fields.size = (size_t)(r.pos - request->fields.data);
    return ok;
}

bool tw_envelope_write(const tw_envelope *request, tw_writer *w)
{
    const tw_type *type = request->meaning->type;
    tw_shares *shares = request->shares;
    tw_write_header(w, type->fingerprint, 1 + type->count);
    tw_write_str(w, tw_span_of(request->meaning->name));

    tw_excerpt_begin(shares);
    tw_reader r = tw_shares_reader(shares, request->fields.data, w->error);
    if (shares->count == 0)
        tw_write_raw(w, request->fields);
    for (size_t i = 0; shares->count > 0 && i < type->count; i++) {
        if (!tw_excerpt_copy(shares, &r, NULL, w))
            return false;
    }

    tw_slot_ref ref;
    r = tw_reader_of(request->fields, w->error);
    bool pooled = request->flags & TW_FLAG_POOLED && tw_next_slot_ref(&r, &ref);
    tw_set_frame_flags(w, (shares->used ? TW_FLAG_SHARED : 0) | (pooled ? TW_FLAG_POOLED : 0));
    return tw_writer_finish(w);
}
