#include <errno.h>

#include "convert/json/json.h"

typedef struct source {
    tw_span rest;
    bool is_starved;
} source;

/* When jansson cannot store a byte of a token, it leaves it out and goes on. The only trace is
 * errno, which the next number clears. So it gets one byte at a time, and errno is read between. */
static size_t feed(void *buffer, size_t capacity, void *user)
{
    (void)capacity;
    source *s = user;
    s->is_starved |= errno == ENOMEM;
    if (s->is_starved || s->rest.size == 0)
        return 0;
    *(uint8_t *)buffer = *s->rest.data++;
    s->rest.size--;
    return 1;
}

json_t *tw_json_parse(tw_span text, tw_error *error)
{
    static const char mark[] = "\xef\xbb\xbf";
    const size_t mark_size = sizeof mark - 1;
    size_t start = text.size >= mark_size && !memcmp(text.data, mark, mark_size) ? mark_size : 0;

    source s = {start ? (tw_span){text.data + start, text.size - start} : text, false};
    json_error_t failure;
    errno = 0;
    json_t *json = json_load_callback(
        feed, &s, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &failure);
    if (s.is_starved || errno == ENOMEM) {
        json_decref(json);
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    if (!json)
        tw_error_set(error, TW_ERR_MALFORMED, start + (size_t)failure.position,
                     "bad JSON at line %d, column %d: %s", failure.line, failure.column,
                     failure.text);
    return json;
}

static int append(const char *text, size_t size, void *writer)
{
    tw_writer *w = writer;
    tw_write_raw(w, (tw_span){(const uint8_t *)text, size});
    return w->error->status == TW_OK ? 0 : -1;
}

char *tw_json_print(json_t *json, unsigned flags, tw_error *error)
{
    size_t options = JSON_ENCODE_ANY | (flags & TW_JSON_PRETTY ? JSON_INDENT(2) : JSON_COMPACT) |
                     (flags & TW_JSON_ASCII ? JSON_ENSURE_ASCII : 0);
    /* Not json_dumps, whose memory comes from whichever allocator the program gave jansson. */
    tw_writer w = tw_writer_on_heap(SIZE_MAX / 2, error);
    if (!json || json_dump_callback(json, append, &w, options) != 0 || append("", 1, &w) != 0)
        (void)TW_NO_MEMORY(error);
    json_decref(json);
    if (error->status == TW_OK)
        return (char *)w.start;
    tw_free(w.start);
    return NULL;
}
