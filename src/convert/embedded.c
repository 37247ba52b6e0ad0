#include "convert/embedded.h"

#include <stdlib.h>
#include <sys/param.h>

#include "convert/convert.h"
#include "convert/from_pickle.h"
#include "message/view.h"
#include "wire/datetime.h"

enum {
    /* A failure can cost as much as the whole message, and only the first is reported. */
    MOST_FAILED_OPENS = 3,
};

static int by_place(const void *place, const void *sealed)
{
    uintptr_t wanted = (uintptr_t)place, at = (uintptr_t)((const tw_sealed *)sealed)->at;
    return (wanted > at) - (wanted < at);
}

tw_sealed *tw_sealed_at(tw_value value)
{
    const tw_message *m = value.message;
    if (!value.at || m->sealed_count == 0)
        return NULL;
    return bsearch(value.at, m->sealed, m->sealed_count, sizeof *m->sealed, by_place);
}

/* Takes the writer's memory in any case. */
static void keep_opened(tw_sealed *sealed, tw_writer *w)
{
    if (tw_writer_finish(w) && !sealed->opened.data)
        sealed->opened = tw_written(w);
    else
        free(w->start);
}

/* Pickles */

static bool shares_memo(const tw_sealed *a, const tw_sealed *b)
{
    return a == b || (a->is_extension && b->is_extension && a->ext_type == b->ext_type);
}

/* Opens `wanted` and the values that one pickler wrote with it, which may refer to each other. */
static void open_pickles(tw_message *m, tw_sealed *wanted, tw_error *error)
{
    tw_sealed *first = wanted, *end = wanted + 1;
    while (wanted->is_extension && first > m->sealed && first[-1].group == wanted->group)
        first--;
    while (wanted->is_extension && end < m->sealed + m->sealed_count && end->group == wanted->group)
        end++;

    tw_writer joined = tw_writer_on_heap(m->schema->limits.max_frame, error);
    for (const tw_sealed *s = first; end - first > 1 && s < end; s++) {
        if (shares_memo(s, wanted))
            tw_write_raw(&joined, s->content);
    }
    tw_unpickler u;
    tw_unpickler_init(&u, joined.start ? tw_written(&joined) : wanted->content, m->schema->limits,
                      error);
    for (tw_sealed *s = first; s < end && error->status == TW_OK; s++) {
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
        keep_opened(s, &w);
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
    if (view.kind == TW_VALUE_DICT && state->sealed_count == 0 && !state->own_body) {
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

static void open_extension(tw_message *m, tw_sealed *sealed, tw_error *error)
{
    tw_writer w = tw_expansion_writer(m->schema, sealed->content.size, error);
    tw_datetime time;
    if (sealed->ext_type == TW_EXT_HANDLE && m->schema->handle_class.size > 0) {
        write_handle(m, sealed->content, &w);
    } else if (sealed->ext_type == TW_EXT_TIMESTAMP &&
               tw_unpack_timestamp(sealed->content, &time)) {
        tw_write_datetime(&w, &time);
    } else {
        tw_write_object(&w, tw_span_of("msgspec.msgpack.Ext"));
        tw_write_length(&w, TW_ARRAY, 2);
        tw_write_int(&w, sealed->ext_type);
        tw_write_bin(&w, sealed->content);
    }
    keep_opened(sealed, &w);
}

/* Not inlined: it is rare, and tw_look should not carry its error on the stack. */
static TW_NOINLINE void open_now(tw_message *m, tw_sealed *sealed)
{
    tw_error error = {0};
    if (tw_is_pickled(sealed))
        open_pickles(m, sealed, &error);
    else
        open_extension(m, sealed, &error);
    if (sealed->opened.data)
        return;
    m->failed_opens++;
    tw_value_fail((tw_value){.message = m, .at = sealed->at}, error.status, "%s", error.message);
}

tw_value tw_unseal(tw_message *message, tw_sealed *sealed)
{
    bool gave_up = message->failed_opens >= MOST_FAILED_OPENS && message->error.status != TW_OK;
    if (!sealed->opened.data && !gave_up)
        open_now(message, sealed);
    tw_span opened = sealed->opened;
    if (!opened.data)
        return (tw_value){.message = message};
    return (tw_value){message, message->schema->any, opened.data, opened.data + opened.size};
}

/* Paths */

typedef struct step {
    const tw_cursor *cursor;
    const struct step *outer;
} step;

static void find_paths(tw_value value, const step *way, tw_path *paths)
{
    const tw_sealed *sealed = tw_sealed_at(value);
    if (sealed) {
        tw_path *path = &paths[sealed - value.message->sealed];
        for (; way && !path->cut; way = way->outer)
            tw_path_cursor(path, way->cursor);
        return;
    }
    tw_view view = tw_look(value);
    if (view.kind == TW_VALUE_OBJECT)
        find_paths(view.inner, way, paths);
    if (view.kind < TW_VALUE_LIST || view.kind > TW_VALUE_STRUCT)
        return;
    for (tw_cursor c = tw_view_items(&view); tw_next(&c);) {
        find_paths(c.key, &(step){&c, way}, paths);
        find_paths(c.value, &(step){&c, way}, paths);
    }
}

tw_path *tw_sealed_paths(tw_message *message)
{
    tw_path *paths = tw_arena_alloc(&message->arena, message->sealed_count, sizeof *paths);
    if (paths)
        find_paths(message->root, NULL, paths);
    return paths;
}
