#include "message/message.h"

#include <stdlib.h>

#include "convert/convert.h"
#include "convert/from_pickle.h"
#include "convert/to_pickle.h"
#include "message/validate.h"
#include "pickle/opcodes.h"
#include "wire/copy.h"

tw_value tw_trusted_value(tw_message *holder, const tw_schema *schema, const tw_type *type,
                          tw_span bytes)
{
    *holder = (tw_message){.schema = schema, .format = TW_FORMAT_NATIVE};
    return (tw_value){holder, type, bytes.data, bytes.data + bytes.size};
}

tw_writer tw_expansion_writer(const tw_schema *schema, size_t size, tw_error *error)
{
    uint64_t limit = tw_expanded_bytes_limit(size);
    return tw_writer_on_heap(limit < schema->limits.max_frame ? limit : schema->limits.max_frame,
                             error);
}

/* Decoding */

/* Gives the message what `w` has written as its body, and validates that. */
static bool take_body(tw_message *m, tw_writer *w)
{
    free(m->own_body);
    m->own_body = w->start;
    m->body = tw_written(w);
    return tw_writer_finish(w) && tw_validate(m, TW_VALIDATE_QUICKLY, w->error) == TW_VALID;
}

static bool read_pickle(tw_message *m, tw_span pickle, tw_error *error)
{
    tw_writer w = tw_expansion_writer(m->schema, pickle.size, error);
    m->pickle = pickle;
    tw_pickle_to_frame(m->schema, pickle, &w);
    return take_body(m, &w);
}

static bool read_msgpack(tw_message *m, tw_error *error)
{
    m->body = m->frame;
    tw_verdict verdict = tw_validate(m, TW_VALIDATE_QUICKLY, error);
    if (verdict == TW_WRAPPED_WHOLE)
        return read_pickle(m, m->pickle, error);
    if (verdict != TW_NOT_FLAT)
        return verdict == TW_VALID;

    tw_writer w = tw_expansion_writer(m->schema, m->frame.size, error);
    tw_expand_frame(m->frame, m->schema->limits, &w);
    if (error->status != TW_OK)
        tw_path_blame(&(tw_path){0}, tw_message_title(m), true, error);
    return take_body(m, &w);
}

static tw_format format_of(tw_span frame)
{
    /* The byte that opens a pickle is an empty map in msgpack, after which nothing may follow. */
    if (frame.size > 1 && frame.data[0] == TW_OP_PROTO)
        return TW_FORMAT_PICKLE;
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_reader r = tw_reader_of(frame, &ignored);
    tw_token token;
    bool native = tw_read(&r, &token) && token.family == TW_ARRAY && tw_at_form(&r, token.count);
    return native ? TW_FORMAT_NATIVE : TW_FORMAT_MSGPACK;
}

static bool check_size(const tw_schema *schema, size_t size, tw_error *error)
{
    if (size == 0)
        return TW_FAIL(error, TW_ERR_TRUNCATED, 0, "the frame is empty");
    return size <= schema->limits.max_frame ||
           TW_FAIL(error, TW_ERR_LIMIT, 0, "a frame of %zu bytes is over the limit of %zu", size,
                   schema->limits.max_frame);
}

tw_message *tw_decode(const tw_schema *schema, const void *frame, size_t size, tw_error *error)
{
    if (error->status != TW_OK || !check_size(schema, size, error))
        return NULL;
    tw_message *m = malloc(sizeof *m);
    if (!m) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    *m = (tw_message){.schema = schema, .frame = {frame, size}};
    m->format = format_of(m->frame);
    if (m->format == TW_FORMAT_PICKLE ? read_pickle(m, m->frame, error) : read_msgpack(m, error))
        return m;
    tw_message_free(m);
    return NULL;
}

tw_message *tw_message_adopt(const tw_schema *schema, tw_writer *w)
{
    (void)tw_writer_finish(w);
    tw_message *m = tw_decode(schema, w->start, tw_writer_size(w), w->error);
    if (!m) {
        free(w->start);
        return NULL;
    }
    m->own_frame = w->start;
    m->free_frame = free;
    return m;
}

void tw_message_reset(tw_message *message)
{
    for (size_t i = 0; i < message->sealed_count; i++)
        free((void *)message->sealed[i].opened.data);
    free(message->sealed);
    tw_tables_reset(&message->tables);
    free(message->own_body);
    if (message->free_frame)
        message->free_frame(message->own_frame);
    tw_arena_reset(&message->arena);
}

void tw_message_free(tw_message *message)
{
    if (message)
        tw_message_reset(message);
    free(message);
}

/* Encoding */

void *tw_encode(tw_message *message, tw_format format, size_t *size, tw_error *error)
{
    *size = 0;
    if (error->status != TW_OK)
        return NULL;
    const tw_schema *schema = message->schema;
    tw_writer w = tw_writer_on_heap(schema->limits.max_frame, error);
    bool came_wrapped = message->format == TW_FORMAT_MSGPACK && message->pickle.size > 0;

    if (format == TW_FORMAT_PICKLE)
        tw_message_to_pickle(message, &w);
    else if (format == TW_FORMAT_MSGPACK && came_wrapped)
        tw_write_raw(&w, message->frame);
    else if (format == TW_FORMAT_MSGPACK)
        tw_convert_to_stock(message, &w);
    else if (format == TW_FORMAT_NATIVE)
        tw_convert_to_frame(schema, TW_CONVERT_EXACT, message->type, message->root, &w);
    else
        tw_error_set(error, TW_ERR_ARGUMENT, 0, "%d is not a tw_format", (int)format);

    if (!tw_writer_finish(&w)) {
        free(w.start);
        return NULL;
    }
    *size = tw_writer_size(&w);
    return w.start;
}

/* Facts */

const tw_type *tw_message_type(const tw_message *message)
{
    return message ? message->type : NULL;
}

bool tw_message_is(const tw_message *message, const char *type)
{
    return message && message->type && tw_span_is(message->type->name, type);
}

tw_span tw_message_frame(const tw_message *message)
{
    return message->frame;
}

tw_format tw_message_format(const tw_message *message)
{
    return message->format;
}

tw_value tw_root(tw_message *message)
{
    return message ? message->root : (tw_value){0};
}

bool tw_message_check(tw_message *message, tw_error *error)
{
    if (message && message->error.status != TW_OK) {
        if (error->status == TW_OK)
            *error = message->error;
        tw_error_clear(&message->error);
        message->failed_opens = 0;
    }
    return error->status == TW_OK;
}
