#include "convert/embedded.h"

#include <stdlib.h>
#include <sys/param.h>

#include "convert/from_pickle.h"
#include "message/converter.h"
#include "message/validate.h"
#include "wire/datetime.h"

/* Pickles */

static bool shares_memo(const tw_embedded *a, const tw_embedded *b)
{
    return a == b || (a->is_extension && b->is_extension && tw_is_pickled(a));
}

/* Opens `wanted` and the values that one pickler wrote with it, which may refer to each other. */
static void open_pickles(tw_message *m, tw_embedded *wanted, tw_error *error)
{
    tw_embedded *first = wanted, *end = wanted + 1;
    while (wanted->is_extension && first > m->embedded.items && first[-1].group == wanted->group)
        first--;
    while (wanted->is_extension && end < m->embedded.items + m->embedded.count &&
           end->group == wanted->group)
        end++;

    tw_writer joined = tw_writer_on_heap(m->schema->limits.max_frame, error);
    for (const tw_embedded *s = first; end - first > 1 && s < end; s++) {
        if (shares_memo(s, wanted))
            tw_write_raw(&joined, s->content);
    }
    tw_unpickler u;
    tw_unpickler_init(&u, joined.start ? tw_written(&joined) : wanted->content, m->schema->limits,
                      error);
    for (tw_embedded *s = first; s < end && error->status == TW_OK; s++) {
        if (!shares_memo(s, wanted))
            continue;
        /* What is opened stays in memory, so all of it draws on one allowance. */
        const size_t allowance = MIN(tw_expansion_limit(m->body.size), m->schema->limits.max_frame);
        tw_writer w = tw_writer_on_heap(allowance - m->spent, error);
        size_t cost = tw_pickle_to_value(m->schema, &u, &w);
        if (cost > w.max_size) {
            tw_error_clear(error); /* it may be the writer's, whose limit is only what was left */
            tw_error_set(error, TW_ERR_LIMIT, 0,
                         "the message's pickles expand past the limit of %zu bytes together",
                         allowance);
        }
        tw_embedded_keep(s, &w);
        m->spent += MIN(cost, w.max_size);
    }
    tw_unpickler_reset(&u);
    free(joined.start);
}

/* Other extensions */

/* In a handle's state, a shape or a dtype is a map whose one key marks it as such. */
static void write_marked(tw_message *m, tw_value value, tw_writer *w)
{
    tw_view view = tw_look(value);
    tw_value size = tw_view_item(&view, "__torch_size__");
    tw_value dtype = tw_view_item(&view, "__torch_dtype__");
    if (size.at || dtype.at)
        tw_write_object(w, tw_span_of(size.at ? "torch.Size" : "torch.dtype"));
    tw_convert_value(m->schema, TW_CONVERT_EXACT, m->schema->any,
                     size.at    ? size
                     : dtype.at ? dtype
                                : value,
                     w);
}

static void write_handle(tw_message *m, tw_span content, tw_writer *w)
{
    tw_writer frame = tw_writer_on_heap(w->max_size, w->error);
    tw_write_header(&frame, 0, 1);
    tw_write_raw(&frame, content);
    tw_message *state = tw_message_adopt(m->schema, &frame);
    if (!state)
        return;
    tw_view view = tw_look(state->root);
    if (view.kind == TW_VALUE_DICT && state->embedded.count == 0 && !state->own_body) {
        tw_write_object(w, m->schema->handle_class);
        tw_write_length(w, TW_MAP, view.token.count);
        for (tw_cursor c = tw_view_items(&view); tw_next(&c);) {
            write_marked(m, c.key, w);
            write_marked(m, c.value, w);
        }
    } else {
        tw_error_set(w->error, TW_ERR_MALFORMED, 0, "a shared-memory handle is not a plain map");
    }
    tw_message_free(state);
}

static void open_extension(tw_message *m, tw_embedded *embedded, tw_error *error)
{
    tw_writer w = tw_expansion_writer(m->schema, embedded->content.size, error);
    tw_datetime time;
    if (!embedded->is_raw && embedded->ext_type == TW_EXT_HANDLE &&
        m->schema->handle_class.size > 0) {
        write_handle(m, embedded->content, &w);
    } else if (!embedded->is_raw && embedded->ext_type == TW_EXT_TIMESTAMP &&
               tw_unpack_timestamp(embedded->content, &time)) {
        tw_write_datetime(&w, &time);
    } else {
        tw_write_object(&w, tw_span_of("msgspec.msgpack.Ext"));
        tw_write_length(&w, TW_ARRAY, 2);
        tw_write_int(&w, embedded->ext_type);
        tw_write_bin(&w, embedded->content);
    }
    tw_embedded_keep(embedded, &w);
}

void tw_open_embedded(tw_message *message, tw_embedded *embedded, tw_error *error)
{
    if (tw_is_pickled(embedded) &&
        (!embedded->is_extension || tw_has_pickled_values(message->schema)))
        open_pickles(message, embedded, error);
    else
        open_extension(message, embedded, error);
}
