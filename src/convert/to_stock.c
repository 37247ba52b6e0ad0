#include "convert/to_stock.h"

#include <stdlib.h>

#include "base/stack.h"
#include "convert/datetime.h"
#include "convert/to_pickle.h"
#include "message/converter.h"

static void write_wrapper(tw_writer *w, tw_span pickle)
{
    tw_write_length(w, TW_ARRAY, 2);
    tw_write_str(w, tw_span_of(TW_WRAPPER_TAG));
    tw_write_bin(w, pickle);
}

static void write_extension(tw_writer *w, int8_t type, tw_span content)
{
    tw_write_ext_head(w, type, content.size);
    tw_write_raw(w, content);
}

static bool write_pickled(tw_converter *c, tw_value value, bool as_extension)
{
    tw_writer pickle = tw_writer_on_heap(c->out->max_size, c->out->error);
    bool ok = tw_value_to_pickle(value, &pickle, &c->path);
    if (ok && as_extension)
        write_extension(c->out, TW_EXT_PICKLED_VALUE, tw_written(&pickle));
    else if (ok)
        write_wrapper(c->out, tw_written(&pickle));
    free(pickle.start);
    return ok;
}

/* Whether a stock peer reads the value back as it is, with no annotation to help. */
static bool survives_msgpack(tw_value value, tw_error *error)
{
    const tw_embedded *embedded = tw_embedded_at(value);
    if (embedded)
        return embedded->is_extension;
    tw_view view = tw_look(value);
    if (view.kind != TW_VALUE_LIST && view.kind != TW_VALUE_DICT)
        return tw_is_buffer(view.kind) || (tw_is_scalar(view.kind) && !view.form && !view.type);
    if (!tw_check_stack(error))
        return false;
    for (tw_cursor item = tw_view_items(&view); tw_next(&item);) {
        if ((item.key.at && tw_kind_of(item.key) != TW_VALUE_STR) ||
            !survives_msgpack(item.value, error))
            return false;
    }
    return true;
}

static bool keep_embedded(tw_converter *c, const tw_type *type, const tw_embedded *embedded)
{
    if (embedded->is_extension)
        write_extension(c->out, embedded->ext_type, embedded->content);
    else if (tw_is_wrapped(type))
        write_wrapper(c->out, embedded->content);
    return embedded->is_extension || tw_is_wrapped(type);
}

/* Of all objects, a stock peer reads only a datetime that has an offset as what it is. */
static TW_NOINLINE bool write_timestamp(tw_converter *c, const tw_type *type, const tw_view *view)
{
    tw_datetime time;
    if (!(type->open || tw_has_option(type, TW_KIND_CLASS)) || !tw_view_datetime(view, &time) ||
        !time.has_date || !time.has_offset)
        return false;
    tw_write_timestamp(c->out, &time);
    return true;
}

static bool for_stock(tw_converter *c, const tw_type *type, tw_value value, const tw_view *view)
{
    if (!view)
        return keep_embedded(c, type, tw_embedded_at(value));
    bool wraps = tw_is_wrapped(type) && !(view->kind == TW_VALUE_NONE && type->owner[TW_NIL]);
    if (!wraps && !(c->pickles_objects && type->kind == TW_KIND_ANY &&
                    !survives_msgpack(value, c->out->error)))
        return view->kind == TW_VALUE_OBJECT && write_timestamp(c, type, view);
    (void)write_pickled(c, value, !wraps);
    return true;
}

void tw_message_to_stock(tw_message *message, tw_writer *w)
{
    tw_converter c = {message->schema, TW_CONVERT_STOCK, w, .for_stock = for_stock};
    const tw_type *record = message->type;
    tw_view view = tw_look(message->root);
    bool is_bare = tw_is_scalar(view.kind) && !view.form && view.kind != TW_VALUE_NONE &&
                   view.kind != TW_VALUE_STR;
    bool is_tagged = record && tw_type_is_message(record) && !record->as_map && record->tag.size;

    /* A stock peer takes nothing else as a frame, except in a wrapper. */
    if (!(is_bare || is_tagged ? tw_convert(&c, c.schema->any, message->root)
                               : write_pickled(&c, message->root, false)))
        tw_path_blame(&c.path, record ? record->name : tw_span_of("value"), false, w->error);
}
