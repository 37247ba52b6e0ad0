#include "message/validate.h"

#include <stdlib.h>

#include "base/stack.h"
#include "base/utf8.h"
#include "message/layouts.h"
#include "message/path.h"
#include "message/remap.h"
#include "message/runs.h"
#include "schema/fingerprint.h"
#include "wire/copy.h"
#include "wire/datetime.h"

#define FAIL_AT(v, at, status, ...)                                                                \
    TW_FAIL((v)->in.error, status, (size_t)((at) - (v)->in.start), __VA_ARGS__)

typedef struct validator {
    tw_reader in;
    tw_message *message;
    const tw_type *any;
    bool stock, described, quick, in_table;
    unsigned levels_left;
    unsigned
        checked_levels; /* the last ones, each of which is entered only if the stack has room */
    size_t group;
    uint64_t growth;    /* of the frame, if its tables were spelled out */
    tw_verdict stopped; /* why, if not for an error */
    tw_path path;
} validator;

static bool check_value(validator *v, const tw_type *type);

static bool mismatch(validator *v, const uint8_t *at, const tw_type *type, tw_span got)
{
    return tw_fail_mismatch(v->in.error, (size_t)(at - v->in.start), type, got);
}

static TW_COLD bool can_go_deeper(validator *v)
{
    if (v->levels_left == 0)
        return TW_READER_FAIL(&v->in, TW_ERR_LIMIT, "values nest deeper than the limit of %u",
                              v->message->schema->limits.max_depth);
    return tw_check_stack(v->in.error);
}

static bool enter(validator *v)
{
    if (TW_UNLIKELY(v->levels_left <= v->checked_levels) && !can_go_deeper(v))
        return false;
    v->levels_left--;
    return true;
}

static bool leave(validator *v)
{
    v->levels_left++;
    return true;
}

/* Containers */

static bool check_items(validator *v, const tw_type *type, size_t count)
{
    if (count == 0) /* and takes no level */
        return true;
    if (!enter(v))
        return false;
    bool quick = v->quick && v->levels_left >= TW_RUN_LEVELS;
    for (size_t i = 0; i < count; i++) {
        if (quick)
            i += tw_pass_run(&v->in.pos, v->in.end, type, count - i);
        if (i < count && !check_value(v, type))
            return tw_path_index(&v->path, i);
    }
    return leave(v);
}

static bool check_fixed_tuple(validator *v, const uint8_t *at, const tw_type *type, size_t count)
{
    if (count != type->count)
        return FAIL_AT(v, at, TW_ERR_TYPE, "expected a tuple of %zu items, got %zu", type->count,
                       count);
    if (!enter(v))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!check_value(v, type->members[i].type))
            return tw_path_index(&v->path, i);
    }
    return leave(v);
}

static bool blame_key(validator *v, const uint8_t *at, size_t index)
{
    tw_reader r = v->in;
    r.pos = at;
    tw_token key;
    tw_form_head head;
    return tw_peek_head(&r, &key, &head) && tw_path_key(&v->path, &key, index);
}

static bool check_pairs(validator *v, const tw_type *keys, const tw_type *values, size_t count)
{
    if (count == 0) /* and takes no level */
        return true;
    if (!enter(v))
        return false;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *key = v->in.pos;
        if (!check_value(v, keys) || !check_value(v, values))
            return blame_key(v, key, i);
    }
    return leave(v);
}

/* Records */

static bool check_field(validator *v, const tw_type *record, size_t index)
{
    const tw_member *field = &record->members[index];
    v->group += tw_detail_of(record)->is_message;
    /* Most fields of most messages are None. */
    if (v->in.pos < v->in.end && *v->in.pos == TW_MP_NIL && field->type->plain & TW_BIT(TW_NIL)) {
        v->in.pos++;
        return true;
    }
    return check_value(v, field->type) || tw_path_name(&v->path, field->name);
}

static bool check_left_out(validator *v, const tw_type *record, size_t index)
{
    if (tw_detail_of(record)->fields[index].fallback.size > 0)
        return true;
    (void)TW_READER_FAIL(&v->in, TW_ERR_SCHEMA, "this field is required, and the frame lacks it");
    return tw_path_name(&v->path, record->members[index].name);
}

/* For a frame whose layout says how to make it one of ours. */
static bool stop_to_remap(validator *v)
{
    v->stopped = TW_OTHER_LAYOUT;
    return false;
}

static bool check_stock_rules(validator *v, const tw_type *record, bool has_unknown)
{
    if (tw_detail_of(record)->has_number_tag)
        return TW_READER_FAIL(&v->in, TW_ERR_UNSUPPORTED,
                              "the tag of %s is a number, so only its native frames can be read",
                              record->name.data);
    return !has_unknown || !record->forbids_unknown ||
           TW_READER_FAIL(&v->in, TW_ERR_SCHEMA, "%s forbids unknown fields", record->name.data);
}

static bool check_layout(validator *v, const tw_type *record, size_t count, uint64_t fingerprint)
{
    return tw_check_layout(record, count, fingerprint, v->message->schema->name,
                           tw_reader_offset(&v->in), v->in.error);
}

/* A stock sender may leave out defaults at the end, and a newer one may add fields there. */
static bool check_fields(validator *v, const tw_type *record, size_t count, bool is_root)
{
    if (count != record->count && !v->stock)
        return check_layout(v, record, count, 0);
    if ((v->stock && !check_stock_rules(v, record, count > record->count)) || !enter(v))
        return false;
    tw_message *m = v->message;
    const size_t added = count > record->count ? count - record->count : 0;
    count -= added;
    for (size_t i = 0; i < count; i++) {
        if (is_root && i < TW_INDEXED_FIELDS)
            m->fields[m->indexed++] = v->in.pos;
        if (!check_field(v, record, i))
            return false;
    }
    m->has_skipped |= added > 0;
    for (size_t i = count; i < record->count; i++) {
        m->has_left_out = true;
        if (!check_left_out(v, record, i))
            return false;
    }
    return (added == 0 || tw_skip(&v->in, added)) && leave(v);
}

static bool check_named_field(validator *v, const tw_type *record, size_t guess, uint64_t *seen)
{
    tw_token key;
    if (!tw_expect(&v->in, TW_STR, "a field's name", &key))
        return false;
    tw_span name = key.bytes;
    bool is_tag = record->tag.size > 0 && tw_span_equal(name, record->tag_field);
    size_t i = is_tag ? record->count : tw_field_index(record, name, guess);
    if (i == record->count && !is_tag && v->stock) { /* a newer sender's */
        v->message->has_skipped = true;
        return check_stock_rules(v, record, true) && tw_skip(&v->in, 1);
    }
    if (i == record->count && !is_tag)
        return FAIL_AT(v, name.data, TW_ERR_SCHEMA, "%s has no field \"%.*s\" in schema %s",
                       record->name.data, TW_SHOW(name), v->message->schema->name);
    if (seen[i / 64] >> i % 64 & 1)
        return FAIL_AT(v, name.data, TW_ERR_MALFORMED, "\"%.*s\" comes twice", TW_SHOW(name));
    seen[i / 64] |= (uint64_t)1 << i % 64;
    if (!is_tag)
        return check_field(v, record, i);
    return tw_expect_name(&v->in, "a tag", &name) &&
           (tw_span_equal(name, record->tag) || mismatch(v, name.data, record, name));
}

static bool check_named_fields(validator *v, const tw_type *record, size_t count)
{
    uint64_t seen[TW_MAX_FIELDS / 64 + 1] = {0}; /* the bit after the fields' is the tag's */
    if ((v->stock && !check_stock_rules(v, record, false)) || !enter(v))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!check_named_field(v, record, i, seen))
            return false;
    }
    for (size_t i = 0; i < record->count; i++) {
        if (!(seen[i / 64] >> i % 64 & 1) && !check_left_out(v, record, i))
            return false;
    }
    return leave(v);
}

/* The type that follows a native header. */
static const tw_type *read_header_type(validator *v, const tw_form_head *head)
{
    const tw_schema *schema = v->message->schema;
    tw_span name;
    if (!tw_expect_name(&v->in, "a message's name", &name))
        return NULL;
    const tw_type *record = tw_schema_require(schema, name, v->in.error);
    if (record && v->described && record->fingerprint != head->fingerprint && !stop_to_remap(v))
        return NULL;
    return record && check_layout(v, record, head->count - 1, head->fingerprint) ? record : NULL;
}

/* Embedded values */

static bool note_embedded(validator *v, tw_embedded embedded)
{
    embedded.group = v->group;
    return tw_embedded_add(&v->message->embedded, embedded, v->in.error);
}

static bool check_pickle(validator *v, const uint8_t *at)
{
    tw_token token;
    return tw_expect(&v->in, TW_BIN, "a pickle", &token) &&
           note_embedded(v, (tw_embedded){.at = at, .content = token.bytes});
}

/* Buffers. Not inlined, since a tw_buffer is large and the callers recurse. */

static TW_NOINLINE bool check_buffer(validator *v, tw_buffer_kind kind, size_t count)
{
    tw_buffer buffer;
    if (!tw_read_buffer(&v->in, kind, count, &buffer))
        return false;
    return !buffer.pooled ||
           TW_READER_FAIL(&v->in, TW_ERR_UNSUPPORTED,
                          "this buffer is in the sender's shared memory, which only the channel "
                          "that receives the frame can claim");
}

/* Whether what an extension of a stock frame stands for can be of the declared type. */
static bool admits_extension(const tw_schema *schema, const tw_type *type, const tw_token *ext)
{
    if (type->open || tw_has_class(type, "object"))
        return true;
    if (tw_is_buffer_ext(ext))
        return tw_has_option(type, tw_kind_of_buffer((tw_buffer_kind)ext->ext_type));
    if (ext->ext_type == TW_EXT_TIMESTAMP && tw_is_timestamp(ext->bytes))
        return tw_has_class(type, "datetime date Hashable");
    if ((ext->ext_type == TW_EXT_HANDLE && schema->handle_class.size > 0) ||
        (ext->ext_type == TW_EXT_PICKLED_VALUE && tw_has_pickled_values(schema)))
        return tw_has_option(type, TW_KIND_CLASS); /* which one is known only once it is opened */
    return tw_has_class(type, "Ext");
}

static TW_NOINLINE bool check_extension(validator *v, const uint8_t *at, const tw_type *type,
                                        const tw_token *ext)
{
    const bool is_raw = v->stock && tw_declares_extension(type, ext);
    const bool is_buffer = !is_raw && tw_is_buffer_ext(ext);
    if (v->stock && !is_raw && !admits_extension(v->message->schema, type, ext)) {
        const char *got = is_buffer ? tw_kind_name(tw_kind_of_buffer((tw_buffer_kind)ext->ext_type))
                                    : "an extension";
        return mismatch(v, at, type, tw_span_of(got));
    }
    tw_buffer buffer;
    if (is_buffer)
        return tw_read_buffer_ext(&v->in, ext, &buffer);
    if (!v->stock)
        return FAIL_AT(v, at, TW_ERR_MALFORMED, "a native frame cannot hold extension %d here",
                       ext->ext_type);
    return note_embedded(v, (tw_embedded){.at = at,
                                          .content = ext->bytes,
                                          .is_extension = true,
                                          .is_raw = is_raw,
                                          .ext_type = ext->ext_type});
}

/* Objects, tables and shared values */

/* An object takes a level unless its state is a map, which takes one itself. So a row of a table is
 * as deep as the object that it stands for. */
static bool check_state(validator *v)
{
    return tw_at_map(&v->in) ? check_value(v, v->any)
                             : enter(v) && check_value(v, v->any) && leave(v);
}

/* For a frame that must be expanded before it can be read. */
static bool stop_to_expand(validator *v)
{
    v->stopped = TW_NOT_FLAT;
    return false;
}

static bool check_row(validator *v, size_t width)
{
    tw_token token;
    tw_form_head head;
    if (!tw_read_head(&v->in, &token, &head))
        return false;
    if (token.family == TW_NIL)
        return true;
    if (head.form == TW_FORM_ANY)
        return check_state(v);
    if (token.family != TW_ARRAY || head.form != TW_FORM_NONE || token.count != width)
        return stop_to_expand(v);
    return check_items(v, v->any, width);
}

static bool check_rows(validator *v, size_t width, size_t count)
{
    /* To the fast path, a row is a tuple of undeclared values, or None. */
    tw_member cells[TW_RUN_WIDTH];
    for (size_t i = 0; i < TW_RUN_WIDTH; i++)
        cells[i].type = v->any;
    const tw_type tuple = {.kind = TW_KIND_FIXED_TUPLE, .count = width, .members = cells};
    const tw_type row = {.plain = TW_BIT(TW_NIL), .owner[TW_ARRAY] = &tuple};

    bool quick = v->quick && v->levels_left >= TW_RUN_LEVELS;
    for (size_t i = 0; i < count; i++) {
        if (quick)
            i += tw_pass_run(&v->in.pos, v->in.end, &row, count - i);
        if (i < count && !check_row(v, width))
            return tw_path_index(&v->path, i);
    }
    return true;
}

/* A table of plain rows, where a list may stand, is left as it is until it is read. */
static TW_NOINLINE bool check_table(validator *v, const uint8_t *at, const tw_type *type,
                                    size_t rows)
{
    tw_message *m = v->message;
    const tw_type *owner = type->owner[TW_ARRAY];
    if (v->in_table || (owner && owner->kind != TW_KIND_LIST && owner->kind != TW_KIND_WRAPPED))
        return stop_to_expand(v);

    tw_table table;
    if (!tw_read_table(&v->in, &table))
        return false;
    v->growth += rows * (2 * (size_t)TW_MAX_HEAD + table.class_name.size + table.keys.size);
    if (m->body.size + v->growth > tw_expansion_writer(m->schema, m->body.size, NULL).max_size)
        return stop_to_expand(v);

    v->in_table = true;
    if (!enter(v) || !check_rows(v, table.key_count, rows))
        return false;
    v->in_table = false;
    const tw_embedded unopened = {at, .content = {at, (size_t)(v->in.pos - at)}};
    return leave(v) && tw_embedded_add(&m->tables, unopened, v->in.error);
}

/* Values */

static bool check_form(validator *v, const uint8_t *at, const tw_type *type, size_t count)
{
    tw_form_head head;
    tw_token token;
    tw_span name;
    if (!tw_read_form(&v->in, count, &head))
        return false;

    switch (head.form) {
    case TW_FORM_ANY:
        if (tw_peek_head(&v->in, &token, &head) && head.form == TW_FORM_ANY)
            return FAIL_AT(v, at, TW_ERR_MALFORMED, "an any form cannot hold another");
        return check_value(v, v->any);
    case TW_FORM_TUPLE:
    case TW_FORM_SET:
    case TW_FORM_FROZENSET:
        return check_items(v, v->any, head.count);
    case TW_FORM_BIGINT:
    case TW_FORM_TEXT:
    case TW_FORM_BYTEARRAY:
        return tw_expect(&v->in, TW_BIN, "this form's content", &token) &&
               (head.form != TW_FORM_TEXT || tw_is_python_text(token.bytes) ||
                FAIL_AT(v, at, TW_ERR_MALFORMED, "text is not UTF-8"));
    case TW_FORM_ARRAY:
    case TW_FORM_TENSOR:
    case TW_FORM_NDARRAY:
        return check_buffer(v, tw_buffer_of_form(head.form), head.count);
    case TW_FORM_OBJECT:
        if (!tw_expect_name(&v->in, "a class name", &name))
            return false;
        if (v->described && tw_schema_record(v->message->schema, name))
            return stop_to_remap(v);
        return check_state(v);
    case TW_FORM_PICKLE:
        return v->in_table ? stop_to_expand(v) : check_pickle(v, at);
    case TW_FORM_TABLE:
        return check_table(v, at, type, head.count - 2);
    case TW_FORM_SHARED:
    case TW_FORM_REF:
        return stop_to_expand(v);
    default:
        if (head.form != TW_FORM_MESSAGE || head.fingerprint == 0)
            return FAIL_AT(v, at, TW_ERR_MALFORMED, "this form cannot stand for a value");
        const tw_type *record = read_header_type(v, &head);
        return record && check_fields(v, record, head.count - 1, false);
    }
}

/* An array that opens with a tag: a record, one of several, or a stock frame's wrapper. */
static bool check_tagged(validator *v, const uint8_t *at, const tw_type *owner, size_t count)
{
    tw_span tag;
    if (count == 0)
        return mismatch(v, at, owner, tw_span_of("an empty array"));
    if (!tw_expect_name(&v->in, "a tag", &tag))
        return false;
    if (owner->kind == TW_KIND_WRAPPED && count == 2 && tw_span_is(tag, TW_WRAPPER_TAG))
        return check_pickle(v, at);
    const tw_type *record = owner->kind == TW_KIND_UNION ? tw_union_find_tag(owner, tag) : owner;
    if (!record || record->kind != TW_KIND_RECORD || !tw_span_equal(record->tag, tag))
        return mismatch(v, at, owner, tag);
    return check_fields(v, record, count - 1, false);
}

static bool check_array(validator *v, const uint8_t *at, const tw_type *owner, size_t count)
{
    switch (owner->kind) {
    case TW_KIND_LIST:
    case TW_KIND_SET:
    case TW_KIND_FROZENSET:
    case TW_KIND_TUPLE:
        return check_items(v, owner->members[0].type, count);
    case TW_KIND_FIXED_TUPLE:
        return check_fixed_tuple(v, at, owner, count);
    case TW_KIND_ARRAY:
    case TW_KIND_TENSOR:
    case TW_KIND_NDARRAY:
        return check_buffer(v, tw_buffer_of_kind(owner->kind), count);
    case TW_KIND_RECORD:
        return owner->tag.size ? check_tagged(v, at, owner, count)
                               : check_fields(v, owner, count, false);
    case TW_KIND_WRAPPED:
        return v->stock ? check_tagged(v, at, owner, count) : check_items(v, v->any, count);
    default:
        return check_tagged(v, at, owner, count);
    }
}

/* SGLang's senders write 5.0 for an int and 1 for a bool, and msgspec some classes as scalars. */
static bool stock_admits(const tw_type *type, const tw_token *token)
{
    const unsigned numbers = TW_BIT(TW_BOOL) | TW_BIT(TW_INT) | TW_BIT(TW_FLOAT);
    return tw_admits_unowned(type, token) ||
           (TW_BIT(token->family) & numbers && type->plain & numbers) ||
           (token->family >= TW_STR && token->family <= TW_BIN &&
            tw_has_class(type, "datetime date time timedelta UUID Decimal bytearray"));
}

static bool check_value(validator *v, const tw_type *type)
{
    const uint8_t *at = v->in.pos;
    tw_token token;
    if (!tw_read(&v->in, &token))
        return false;
    if (token.family == TW_EXT)
        return check_extension(v, at, type, &token);
    if (token.family == TW_ARRAY && tw_at_form(&v->in, token.count) && !v->stock)
        return check_form(v, at, type, token.count);

    const tw_type *owner = type->owner[token.family];
    if (!owner && v->stock && !stock_admits(type, &token))
        return mismatch(v, at, type, tw_span_of(tw_family_name(token.family)));
    if (owner && owner->kind == TW_KIND_ENUM && !tw_is_choice(owner, &token))
        return mismatch(v, at, owner, tw_span_of("a value that is none of its members"));

    switch (token.family) {
    case TW_STR:
        return tw_is_utf8(token.bytes) || FAIL_AT(v, at, TW_ERR_MALFORMED, "text is not UTF-8");
    case TW_ARRAY:
        return owner ? check_array(v, at, owner, token.count) : check_items(v, v->any, token.count);
    case TW_MAP:
        if (!owner)
            return check_pairs(v, v->any, v->any, token.count);
        return owner->kind == TW_KIND_RECORD
                   ? check_named_fields(v, owner, token.count)
                   : check_pairs(v, owner->members[0].type, owner->members[1].type, token.count);
    default:
        return true;
    }
}

/* Frames */

static bool check_native(validator *v, size_t count)
{
    tw_message *m = v->message;
    tw_form_head head;
    if (!tw_read_form(&v->in, count, &head))
        return false;
    if (head.form != TW_FORM_MESSAGE)
        return FAIL_AT(v, v->in.start, TW_ERR_MALFORMED, "a native frame must open with a header");
    v->described = head.layout.size > 0;
    if (v->described && !tw_layout_agrees(m->schema, head.layout, v->in.error))
        return v->in.error->status == TW_OK && stop_to_remap(v);
    if (head.fingerprint == 0) {
        m->root.at = v->in.pos;
        return check_value(v, v->any);
    }
    m->type = read_header_type(v, &head);
    return m->type && check_fields(v, m->type, head.count - 1, true);
}

static bool check_stock(validator *v, size_t count)
{
    tw_message *m = v->message;
    tw_span tag;
    tw_token pickle;
    if (!tw_expect_name(&v->in, "a message's tag", &tag))
        return false;
    if (count == 2 && tw_span_is(tag, TW_WRAPPER_TAG)) {
        if (tw_expect(&v->in, TW_BIN, "a pickle", &pickle) && tw_expect_end(&v->in)) {
            m->pickle = pickle.bytes;
            v->stopped = TW_WRAPPED_WHOLE;
        }
        return false;
    }
    const tw_type *record = tw_schema_require(m->schema, tag, v->in.error);
    if (!record)
        return false;
    if (record->as_map || record->tag.size == 0 || !tw_span_equal(record->tag, tag))
        return FAIL_AT(v, tag.data, TW_ERR_SCHEMA, "\"%.*s\" is no message's tag", TW_SHOW(tag));
    m->type = m->root.type = record;
    return check_fields(v, record, count - 1, true);
}

static bool check_frame(validator *v)
{
    const unsigned bare = TW_BIT(TW_BOOL) | TW_BIT(TW_INT) | TW_BIT(TW_FLOAT) | TW_BIT(TW_BIN);
    tw_token token;
    if (!tw_read(&v->in, &token))
        return false;
    if (token.family != TW_ARRAY || token.count == 0)
        return bare & TW_BIT(token.family) ||
               FAIL_AT(v, v->in.start, TW_ERR_MALFORMED, "%s is not a message",
                       token.family == TW_ARRAY ? "an empty array" : tw_family_name(token.family));
    v->stock = !tw_at_form(&v->in, token.count);
    return v->stock ? check_stock(v, token.count) : check_native(v, token.count);
}

tw_verdict tw_validate(tw_message *message, tw_pace pace, tw_error *error)
{
    const tw_schema *schema = message->schema;
    const unsigned max_depth = schema->limits.max_depth;
    validator v = {
        .in = tw_reader_of(message->body, error),
        .message = message,
        .any = schema->any,
        .quick = pace == TW_VALIDATE_QUICKLY,
        .levels_left = max_depth,
        .checked_levels = max_depth > TW_UNCHECKED_LEVELS ? max_depth - TW_UNCHECKED_LEVELS : 0,
    };
    message->root = (tw_value){message, schema->any, v.in.start, v.in.end};
    message->type = NULL;
    message->indexed = message->embedded.count = message->tables.count = 0;

    if (check_frame(&v) && tw_expect_end(&v.in))
        return TW_VALID;
    if (v.stopped != TW_INVALID)
        return v.stopped;
    /* An offset in a rewritten body would mean nothing to the caller. */
    tw_path_blame(&v.path, tw_message_title(message), message->body.data == message->frame.data,
                  error);
    return TW_INVALID;
}

bool tw_validate_written(tw_message *message, tw_writer *w)
{
    message->own_body = w->start;
    message->body = tw_written(w);
    return tw_writer_finish(w) && tw_validate(message, TW_VALIDATE_QUICKLY, w->error) == TW_VALID;
}

bool tw_validate_frame(tw_message *message, tw_error *error)
{
    tw_verdict verdict = tw_validate(message, TW_VALIDATE_QUICKLY, error);
    if (verdict != TW_NOT_FLAT && verdict != TW_OTHER_LAYOUT)
        return verdict == TW_VALID;
    tw_writer w = tw_expansion_writer(message->schema, message->frame.size, error);
    if (tw_frame_layout(message->frame).size > 0) { /* which expands it too */
        tw_remap_frame(message->schema, message->frame, &w);
        return tw_validate_written(message, &w);
    }
    tw_expand_frame(message->frame, message->schema->limits, &w);
    if (error->status != TW_OK)
        tw_path_blame(&(tw_path){0}, tw_message_title(message), true, error);
    return tw_validate_written(message, &w);
}

tw_message *tw_message_adopt(const tw_schema *schema, tw_writer *w)
{
    tw_message *m = tw_message_of_written(schema, w);
    if (!m || tw_validate_frame(m, w->error))
        return m;
    tw_message_free(m);
    return NULL;
}
