/* tw_decode and tw_encode, which take each of the three kinds of frame. */
#include <stdlib.h>

#include "convert/from_pickle.h"
#include "convert/to_pickle.h"
#include "convert/to_stock.h"
#include "message/converter.h"
#include "message/layouts.h"
#include "message/validate.h"
#include "wire/format.h"

tw_message *tw_decode(const tw_schema *schema, const void *frame, size_t size, tw_error *error)
{
    if (error->status != TW_OK)
        return NULL;
    const tw_span bytes = {frame, size};
    tw_message *m = tw_message_new(schema, tw_format_of(bytes), bytes, error);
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
