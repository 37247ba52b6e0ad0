#include "message/message.h"

#include <stdlib.h>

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

tw_message *tw_message_new(const tw_schema *schema, tw_format format, tw_span frame,
                           tw_error *error)
{
    if (error->status != TW_OK)
        return NULL;
    const size_t limit = schema->limits.max_frame;
    tw_message *m = frame.size > 0 && frame.size <= limit ? malloc(sizeof *m) : NULL;
    if (m)
        *m = (tw_message){schema, format, frame, .body = frame};
    else if (frame.size == 0)
        tw_error_set(error, TW_ERR_TRUNCATED, 0, "the frame is empty");
    else if (frame.size > limit)
        tw_error_set(error, TW_ERR_LIMIT, 0, "a frame of %zu bytes is over the limit of %zu",
                     frame.size, limit);
    else
        (void)TW_NO_MEMORY(error);
    return m;
}

tw_message *tw_message_of_written(const tw_schema *schema, tw_writer *w)
{
    (void)tw_writer_finish(w);
    tw_message *m = tw_message_new(schema, TW_FORMAT_NATIVE, tw_written(w), w->error);
    if (m) {
        m->own_frame = w->start;
        m->free_frame = free;
    } else {
        free(w->start);
    }
    return m;
}

void tw_message_reset(tw_message *message)
{
    tw_embedded_reset(&message->embedded);
    tw_embedded_reset(&message->tables);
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
