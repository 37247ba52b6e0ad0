#include "sglang/protocol/envelope.h"

#include "schema/fingerprint.h"
#include "wire/copy.h"

/* A fingerprint of 0 is not checked. */
static bool look_up(tw_envelope *e, const tw_protocol *protocol, tw_span name, size_t field_count,
                    uint64_t fingerprint, tw_error *error)
{
    const tw_named *entry = tw_names_find(&protocol->by_name, name);
    if (!entry)
        return TW_FAIL(error, TW_ERR_UNSUPPORTED, 0, "'%.*s' is not a known message type",
                       TW_SHOW(name));
    e->info = entry->pointer;
    return tw_check_layout(e->info->type, field_count, fingerprint, NULL, 0, error);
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
    *e = (tw_envelope){.info = &protocol->untyped, .flags = head.flags};
    if (head.fingerprint &&
        !(tw_expect(&r, TW_STR, "a message's name", &token) &&
          look_up(e, protocol, token.bytes, head.count - 1, head.fingerprint, error)))
        return false;
    e->fields = (tw_span){r.pos, tw_reader_left(&r)};
    return true;
}

/* Most of a request's fields are one byte, which is skipped without a call. */
static bool is_one_byte(uint8_t first)
{
    return first == TW_MP_NIL || first == TW_MP_FALSE || first == TW_MP_TRUE ||
           first < TW_MP_FIXMAP;
}

static bool find_fields(tw_envelope *e, tw_reader *r)
{
    const tw_message_info *info = e->info;
    if (!info->type)
        return tw_skip(r, 1);
    for (size_t i = 0; i < info->type->count; i++) {
        e->at[info->labels[i]] = r->pos;
        if (r->pos < r->end && is_one_byte(*r->pos))
            r->pos++;
        else if (!tw_skip(r, 1))
            return false;
    }
    return true;
}

bool tw_envelope_read(tw_envelope *e, tw_index *index, tw_error *error)
{
    e->index = index;
    tw_reader r = tw_reader_of(index->frame, error);
    r.pos = e->fields.data;
    return find_fields(e, &r) && tw_expect_end(&r);
}

/* Fields */

/* A field for a caller that only asks whether it holds what is wanted, and needs no error. */
typedef struct field {
    tw_error ignored;
    tw_item item;
} field;

static bool enter(field *f, const tw_envelope *e, tw_label label)
{
    tw_error_clear(&f->ignored);
    tw_wire_cursor c = tw_cursor_at(e->index, e->at[label], 1, &f->ignored);
    return e->at[label] && tw_enter(&c, &f->item);
}

bool tw_as_integer(tw_item *item)
{
    if (item->form == TW_FORM_OBJECT) {
        tw_wire_cursor state = item->inside;
        if (!tw_enter(&state, item))
            return false;
    }
    if (item->token.family == TW_BOOL)
        item->token = (tw_token){.family = TW_INT, .u = item->token.boolean};
    return item->token.family == TW_INT;
}

bool tw_envelope_is_nil(const tw_envelope *e, tw_label label)
{
    return !e->at[label] || *e->at[label] == TW_MP_NIL;
}

tw_span tw_envelope_text(const tw_envelope *e, tw_label label)
{
    return e->at[label] ? tw_text_in(e->index, e->at[label]) : (tw_span){0};
}

bool tw_envelope_int(const tw_envelope *e, tw_label label, int64_t *value)
{
    field f;
    if (!enter(&f, e, label) || !tw_as_integer(&f.item))
        return false;
    *value = f.item.token.i;
    return f.item.token.negative || *value >= 0;
}

/* The bytes are a little-endian integer in two's complement. */
static size_t remainder_of(tw_span bytes, bool negative, uint32_t divisor)
{
    uint64_t remainder = negative ? divisor - 1 : 0; /* A negative one starts as -1. */
    for (size_t i = bytes.size; i > 0; i--)
        remainder = (remainder << 8 | bytes.data[i - 1]) % divisor;
    return remainder;
}

bool tw_envelope_remainder(const tw_envelope *e, tw_label label, uint32_t divisor, size_t *value)
{
    field f;
    if (!enter(&f, e, label))
        return false;
    const tw_token *token = &f.item.token;
    if (f.item.form == TW_FORM_BIGINT && token->bytes.size > 0) {
        *value = remainder_of(token->bytes, token->bytes.data[token->bytes.size - 1] >> 7, divisor);
        return true;
    }
    if (!tw_as_integer(&f.item))
        return false;
    tw_span bytes = {(const uint8_t *)&token->u, sizeof token->u};
    *value = remainder_of(bytes, token->negative, divisor);
    return true;
}

static size_t length_of(const tw_envelope *e, tw_label label)
{
    field f;
    if (!enter(&f, e, label))
        return 0;
    const tw_type *owner = e->info->type->members[e->info->field[label]].type->owner[TW_ARRAY];
    tw_buffer_kind kind = tw_item_buffer_kind(&f.item);
    if (f.item.token.family == TW_ARRAY && !f.item.undeclared && owner &&
        owner->kind == TW_KIND_ARRAY)
        kind = TW_BUFFER_ARRAY;
    if (!kind)
        return tw_item_is_sequence(&f.item) ? f.item.inside.left : 0;
    tw_buffer buffer;
    bool ok = tw_item_buffer(&f.item, kind, &buffer, &f.ignored);
    return ok && buffer.ndim > 0 && buffer.shape[0] <= UINT32_MAX ? buffer.shape[0] : 0;
}

size_t tw_envelope_input_length(const tw_envelope *e)
{
    bool has_ids = !tw_envelope_is_nil(e, TW_LABEL_INPUT_IDS);
    return length_of(e, has_ids ? TW_LABEL_INPUT_IDS : TW_LABEL_INPUT_EMBEDS);
}

bool tw_envelope_flags(const tw_envelope *e, tw_label label, bool *flags, size_t count)
{
    field f;
    if (!enter(&f, e, label) || !tw_item_is_sequence(&f.item) || f.item.inside.left != count)
        return false;
    for (size_t i = 0; i < count; i++) {
        tw_item flag;
        if (!tw_take(&f.item.inside, &flag) || !tw_as_integer(&flag))
            return false;
        flags[i] = flag.token.u != 0;
    }
    return true;
}

/* Batches of requests */

bool tw_requests_open(tw_wire_cursor *requests, const tw_envelope *batch, tw_error *error)
{
    tw_wire_cursor c = tw_cursor_at(batch->index, batch->at[TW_LABEL_BATCH], 1, error);
    tw_item list;
    if (!tw_enter(&c, &list))
        return false;
    if (!tw_item_is_sequence(&list) || list.form == TW_FORM_TABLE)
        return TW_READER_FAIL(&c.in, TW_ERR_MALFORMED, "%s.batch must be a list",
                              batch->info->name);
    *requests = list.inside;
    return true;
}

static bool read_request(tw_item *item, const tw_protocol *protocol, tw_envelope *request,
                         tw_error *error)
{
    tw_wire_cursor *fields = &item->inside;
    tw_token name = {.bytes = item->name};
    const bool is_tagged =
        item->token.family == TW_ARRAY && item->form == TW_FORM_NONE && fields->left > 0;
    if (is_tagged && tw_expect(&fields->in, TW_STR, "a message's name", &name))
        fields->left--;
    else if (item->form != TW_FORM_MESSAGE)
        return TW_FAIL(error, TW_ERR_MALFORMED, 0, "an item of a batch must be a request");
    if (!look_up(request, protocol, name.bytes, fields->left, item->fingerprint, error))
        return false;
    if (request->info->role != TW_ROLE_REQUEST)
        return TW_FAIL(error, TW_ERR_MALFORMED, 0, "an item of a batch must be a request, not %s",
                       request->info->name);
    request->fields.data = fields->in.pos;
    bool ok = find_fields(request, &fields->in);
    request->fields.size = (size_t)(fields->in.pos - request->fields.data);
    fields->left = 0;
    return ok;
}

bool tw_requests_next(tw_wire_cursor *requests, const tw_envelope *batch,
                      const tw_protocol *protocol, tw_envelope *request)
{
    *request = (tw_envelope){.flags = batch->flags, .index = batch->index};
    const tw_reader before = requests->in;
    tw_item item;
    if (tw_enter(requests, &item) && read_request(&item, protocol, request, before.error))
        return tw_leave(requests, &item);
    requests->in = before;
    (void)tw_skip(&requests->in, 1); /* The batch is known to be whole. */
    return false;
}

bool tw_envelope_write(const tw_envelope *request, tw_writer *w)
{
    const tw_type *type = request->info->type;
    tw_begin_excerpt(request->index, type->fingerprint, 1 + type->count, w);
    tw_write_str(w, tw_span_of(request->info->name));
    if (request->flags == 0) {
        tw_write_raw(w, request->fields);
        return tw_writer_finish(w);
    }
    tw_wire_cursor fields =
        tw_cursor_at(request->index, request->fields.data, type->count, w->error);
    while (fields.left > 0 && tw_copy_to_excerpt(&fields, w))
        continue;
    return tw_writer_finish(w);
}
