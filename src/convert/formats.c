/* tw_decode and tw_encode, which take each of the three kinds of frame. */
#include <stdlib.h>

#include "convert/from_pickle.h"
#include "convert/to_pickle.h"
#include "convert/to_stock.h"
#include "message/converter.h"
#include "message/layouts.h"
#include "message/validate.h"
#include "pickle/opcodes.h"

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

tw_message *tw_decode(const tw_schema *schema, const void *frame, size_t size, tw_error *error)
{
    if (error->status != TW_OK)
        return NULL;
    const tw_span bytes = {frame, size};
    tw_message *m = tw_message_new(schema, format_of(bytes), bytes, error);
    if (!m)
        return NULL;
    if (m->format == TW_FORMAT_PICKLE)
        m->pickle = m->frame;
    else if (tw_validate_frame(m, error))
        return m;
    if (error->status == TW_OK) { /* it is a pickle, perhaps in a wrapper */
        tw_writer w = tw_expansion_writer(schema, m->pickle.size, error);
        tw_pickle_to_frame(schema, m->pickle, &w);
        if (tw_validate_written(m, &w))
            return m;
    }
    tw_message_free(m);
    return NULL;
}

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
        tw_message_to_stock(message, &w);
    else if (format == TW_FORMAT_NATIVE)
        tw_convert_to_frame(schema, TW_CONVERT_EXACT, message->type, message->root, &w);
    else
        tw_error_set(error, TW_ERR_ARGUMENT, 0, "%d is not a tw_format", (int)format);
    if (format == TW_FORMAT_NATIVE)
        tw_describe_frame(schema, tw_frame_layout(message->frame), &w);

    if (!tw_writer_finish(&w)) {
        free(w.start);
        return NULL;
    }
    *size = tw_writer_size(&w);
    return w.start;
}
