#include "sglang/protocol/lost_requests.h"

#include "base/names.h"
#include "pickle/opcodes.h"
#include "pickle/reader.h"
#include "wire/format.h"

enum {
    MAX_NAME = 200,
    MAX_WRAPPERS = 4, /* forms around one value */
};

static const char batch_prefix[] = "BatchTokenized";
static const char abort_name[] = "AbortReq";

/* One search of a frame. */
typedef struct salvage {
    tw_span frame, name;
    tw_lost_request_visitor *visit;
    void *context;
    tw_names shared; /* the offset of each shared value, by its id */
    bool indexed;
    tw_error ignored;
} salvage;

static void report(const salvage *s, tw_span rid, tw_span route)
{
    s->visit(s->context, &(tw_lost_request){s->name, rid.data ? rid : tw_span_of(""), route});
}

static bool is_batch(tw_span name)
{
    size_t size = strlen(batch_prefix);
    return name.size > size && memcmp(name.data, batch_prefix, size) == 0;
}

/* The name of the requests in a batch of requests. */
static tw_span item_name(tw_span batch)
{
    return (tw_span){batch.data + strlen("Batch"), batch.size - strlen("Batch")};
}

/* Native and stock frames */

static tw_reader reader_at(salvage *s, const uint8_t *position)
{
    tw_reader r = tw_reader_of(s->frame, &s->ignored);
    r.pos = position;
    return r;
}

/* As tw_read, but an array may claim more items than a frame that was cut still has. */
static bool read_leniently(tw_reader *r, tw_token *token)
{
    uint8_t first = tw_reader_left(r) > 0 ? *r->pos : 0;
    if (first != TW_MP_ARRAY16 && first != TW_MP_ARRAY32 && (first & 0xf0) != TW_MP_FIXARRAY)
        return tw_read(r, token);
    r->pos++;
    *token = (tw_token){.family = TW_ARRAY, .count = first & 0x0f};
    return first < TW_MP_ARRAY16 ||
           tw_read_big_endian(r, first == TW_MP_ARRAY16 ? 2 : 4, &token->u);
}

static const uint8_t *search(const salvage *s, const uint8_t *from, tw_span needle)
{
    return memmem(from, (size_t)(s->frame.data + s->frame.size - from), needle.data, needle.size);
}

static tw_span key_of(const uint64_t *id)
{
    return (tw_span){(const uint8_t *)id, sizeof *id};
}

/* Finds the shared values by searching for their heads, because a walk would stop at the damage. */
static void index_shared(salvage *s)
{
    static const uint8_t head[] = {TW_MP_FIXARRAY + 3, TW_MP_FIXEXT1, TW_NATIVE_EXT,
                                   TW_FORM_SHARED};
    s->indexed = true;
    for (const uint8_t *at = s->frame.data; (at = search(s, at, (tw_span){head, sizeof head}));) {
        tw_reader r = reader_at(s, at += sizeof head);
        uint64_t id;
        tw_named *entry = tw_expect_uint(&r, UINT32_MAX, "an id", &id)
                              ? tw_names_add(&s->shared, key_of(&id))
                              : NULL;
        if (entry && entry->number == 0)
            entry->number = tw_reader_offset(&r);
    }
}

/* Reads the head of a value, through the forms around it. A sequence becomes an array, and text a
 * string. After a reference the reader is elsewhere. */
static bool read_value(salvage *s, tw_reader *r, tw_token *token)
{
    for (unsigned i = 0; i < MAX_WRAPPERS && read_leniently(r, token); i++) {
        tw_form_head head;
        uint64_t id;
        if (token->family != TW_ARRAY || !tw_at_form(r, token->count) || *r->pos != TW_MP_FIXEXT1)
            return true;
        if (!tw_read_form(r, token->count, &head))
            return false;
        if (head.form == TW_FORM_TUPLE) {
            token->count = head.count;
            return true;
        }
        if (head.form == TW_FORM_TEXT) {
            bool ok = tw_expect(r, TW_BIN, "text", token);
            token->family = TW_STR;
            return ok;
        }
        if (head.form == TW_FORM_ANY)
            continue;
        if ((head.form != TW_FORM_SHARED && head.form != TW_FORM_REF) ||
            !tw_expect_uint(r, UINT32_MAX, "an id", &id))
            return false;
        if (head.form == TW_FORM_SHARED)
            continue;
        if (!s->indexed)
            index_shared(s);
        const tw_named *entry = tw_names_find(&s->shared, key_of(&id));
        if (!entry)
            return false;
        *r = reader_at(s, s->frame.data + entry->number);
    }
    return false;
}

/* Passes over a field that should be text, and gives it if so. Anything that is not short ends the
 * reading, so that no byte is walked once for each request. */
static tw_span take_text(salvage *s, tw_reader *r)
{
    tw_reader value = *r;
    tw_token token;
    bool readable = read_value(s, &value, &token);
    if (!readable || token.family == TW_ARRAY || token.family == TW_MAP || !tw_skip(r, 1))
        r->pos = r->end;
    return readable && token.family == TW_STR ? token.bytes : (tw_span){0};
}

static void report_single(salvage *s, tw_reader r)
{
    tw_span rid = take_text(s, &r);
    report(s, rid, take_text(s, &r));
}

/* Reads up to the fields of a message. */
static bool read_name(salvage *s, tw_reader *r, tw_span *name)
{
    tw_token token;
    if (!read_value(s, r, &token) || token.family != TW_ARRAY || token.count == 0 ||
        !tw_read(r, &token) || (token.family == TW_EXT && !tw_read(r, &token)) ||
        (token.family == TW_BIN && !tw_read(r, &token)) || /* a layout */
        token.family != TW_STR || token.bytes.size == 0 || token.bytes.size > MAX_NAME)
        return false;
    *name = token.bytes;
    return true;
}

/* Whether `count` rids are there, followed by as many routes. */
static bool find_routes(salvage *s, tw_reader fields, tw_reader rids, size_t count,
                        tw_reader *routes)
{
    for (size_t i = 0; i < count; i++) {
        if (!take_text(s, &rids).data)
            return false;
    }
    tw_token token;
    *routes = fields;
    return tw_skip(routes, 1) && read_value(s, routes, &token) && token.family == TW_ARRAY &&
           token.count == count;
}

static void report_rows(salvage *s, tw_reader fields, tw_reader rids, size_t count)
{
    tw_reader routes;
    if (!find_routes(s, fields, rids, count, &routes))
        routes = reader_at(s, fields.end);

    /* Past a damaged head the characters of a rid read as integers, up to the next rid. */
    while (count > 0 && tw_reader_left(&rids) > 0) {
        tw_reader at = rids;
        tw_span rid = take_text(s, &rids);
        if (rid.data) {
            report(s, rid, take_text(s, &routes));
            count--;
        } else if (*at.pos == TW_MP_NIL || (*at.pos & 0xf0) == TW_MP_FIXARRAY ||
                   *at.pos == TW_MP_ARRAY16 || *at.pos == TW_MP_ARRAY32) {
            return; /* the routes */
        } else {
            rids = reader_at(s, at.pos + 1);
        }
    }
}

/* Whether the rest is a whole list of requests, and nothing else. If so, reads its head. */
static bool open_batch(salvage *s, tw_reader *r, size_t *count)
{
    tw_token list;
    if (!tw_skip(r, 2) || !read_value(s, r, &list) || list.family != TW_ARRAY)
        return false;
    tw_reader items = *r;
    for (size_t i = 0; i < list.count; i++) {
        tw_reader item = items;
        tw_span name;
        if (!read_name(s, &item, &name) || !tw_skip(&items, 1))
            return false;
    }
    *count = list.count;
    return tw_reader_left(&items) == 0;
}

static void report_batch(salvage *s, tw_reader fields)
{
    tw_reader r = fields;
    size_t count;
    if (open_batch(s, &r, &count)) {
        for (tw_reader item = r; count-- > 0 && tw_skip(&r, 1); item = r) {
            tw_span name;
            if (read_name(s, &item, &name))
                report_single(s, item);
        }
        return;
    }
    /* Text in a request could pass for a name, so only a damaged batch is searched. */
    tw_span name = item_name(s->name);
    for (const uint8_t *at = fields.pos; (at = search(s, at, name));) {
        bool is_string = at[-1] == TW_MP_FIXSTR + name.size || at[-1] == name.size;
        r = reader_at(s, at += name.size);
        tw_span rid = is_string ? take_text(s, &r) : (tw_span){0};
        if (rid.data)
            report(s, rid, take_text(s, &r));
    }
}

static void salvage_msgpack(salvage *s)
{
    tw_reader fields = reader_at(s, s->frame.data);
    if (!read_name(s, &fields, &s->name))
        return;
    tw_reader rids = fields;
    tw_token first;
    if (is_batch(s->name))
        report_batch(s, fields);
    else if (read_value(s, &rids, &first) && first.family == TW_ARRAY)
        report_rows(s, fields, rids, first.count);
    else
        report_single(s, fields);
}

/* Without a schema, `finished_reason` is known as the only field of an abort that is a map. */
static bool msgpack_abort_has(salvage *s, const char *key, const char *text)
{
    tw_reader fields = reader_at(s, s->frame.data), reason;
    if (!read_name(s, &fields, &s->name) || !tw_span_is(s->name, abort_name))
        return false;
    tw_token head;
    do {
        reason = fields;
        if (!tw_skip(&fields, 1) || !read_value(s, &reason, &head))
            return false;
    } while (head.family != TW_MAP);
    for (size_t i = 0; i < head.count; i++) {
        if (tw_span_is(take_text(s, &reason), key))
            return tw_span_is(take_text(s, &reason), text);
        if (!tw_skip(&reason, 1))
            break;
    }
    return false;
}

/* Pickle frames, in which a message is rebuild(its class, a dict of its fields) */

static bool is_a(const tw_node *node, tw_node_kind kind)
{
    return node && node->kind == kind;
}

static tw_span text_of(const tw_node *node)
{
    return is_a(node, TW_NODE_STR) ? node->bytes : (tw_span){0};
}

static tw_span class_name(const tw_node *node)
{
    return is_a(node, TW_NODE_GLOBAL) ? text_of(node->items[1]) : (tw_span){0};
}

/* `fields` has keys and values by turns. */
static void report_fields(const salvage *s, const tw_node *class, tw_node *const *fields,
                          size_t count)
{
    if (!tw_span_equal(class_name(class), is_batch(s->name) ? item_name(s->name) : s->name))
        return;
    tw_node *rids = count > 1 ? fields[1] : NULL, *routes = count > 3 ? fields[3] : NULL;
    if (!is_a(rids, TW_NODE_LIST)) {
        report(s, text_of(rids), text_of(routes));
        return;
    }
    bool routed = is_a(routes, TW_NODE_LIST) && routes->count == rids->count;
    for (size_t i = 0; i < rids->count; i++)
        report(s, text_of(rids->items[i]), text_of(routed ? routes->items[i] : NULL));
    rids->count = 0; /* a pickle may use one list any number of times */
}

/* What the unpickler has read stays in it, whether or not it gets to the end. */
static void read_pickle(salvage *s, tw_unpickler *u)
{
    tw_unpickler_init(u, s->frame, (tw_limits){.max_frame = SIZE_MAX, .max_depth = 1}, &s->ignored);
    (void)tw_unpickle(u);
}

static void salvage_pickle(salvage *s)
{
    tw_unpickler u;
    read_pickle(s, &u);
    for (size_t i = 0; i < u.named.count && !s->name.data; i++) {
        tw_span name = class_name(u.named.items[i]);
        if (name.size > 0 && name.size <= MAX_NAME && !tw_span_is(name, "rebuild"))
            s->name = name;
    }
    /* A whole message is a call. One that the damage interrupts is on the stack. */
    for (size_t i = 0; s->name.data && i < u.calls.count; i++) {
        const tw_node *args = u.calls.items[i]->items[TW_CALL_ARGS];
        if (args->count == 2 && is_a(args->items[1], TW_NODE_DICT))
            report_fields(s, args->items[0], args->items[1]->items, args->items[1]->count);
    }
    tw_node *const *stack = u.stack.items;
    for (size_t i = 0; s->name.data && i + 2 < u.stack.count; i++) {
        if (is_a(stack[i + 1], TW_NODE_DICT) && !stack[i + 2])
            report_fields(s, stack[i], stack + i + 3, u.stack.count - i - 3);
    }
    tw_unpickler_reset(&u);
}

static const tw_node *value_under(const tw_node *dict, const char *key)
{
    for (size_t i = 0; is_a(dict, TW_NODE_DICT) && i + 1 < dict->count; i += 2) {
        if (tw_span_is(text_of(dict->items[i]), key))
            return dict->items[i + 1];
    }
    return NULL;
}

/* The call that makes the message is the pickle's last. */
static bool pickle_abort_has(salvage *s, const char *key, const char *text)
{
    tw_unpickler u;
    read_pickle(s, &u);
    const tw_node *args =
        u.calls.count > 0 ? u.calls.items[u.calls.count - 1]->items[TW_CALL_ARGS] : NULL;
    const bool has =
        args && args->count == 2 && tw_span_is(class_name(args->items[0]), abort_name) &&
        tw_span_is(text_of(value_under(value_under(args->items[1], "finished_reason"), key)), text);
    tw_unpickler_reset(&u);
    return has;
}

bool tw_is_abort_with(tw_span frame, const char *key, const char *text)
{
    salvage s = {.frame = frame};
    const bool has = tw_format_of(frame) == TW_FORMAT_PICKLE
                         ? pickle_abort_has(&s, key, text)
                         : frame.size > 0 && msgpack_abort_has(&s, key, text);
    tw_names_reset(&s.shared);
    return has;
}

tw_span tw_find_lost_requests(tw_span frame, tw_lost_request_visitor *visit, void *context)
{
    salvage s = {.frame = frame, .visit = visit, .context = context};
    if (tw_format_of(frame) == TW_FORMAT_PICKLE)
        salvage_pickle(&s);
    else if (frame.size > 0)
        salvage_msgpack(&s);
    tw_names_reset(&s.shared);
    return s.name;
}
