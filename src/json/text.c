#include "json/value.h"

json_t *tw_json_parse(tw_span text, tw_error *error)
{
    static const char mark[] = "\xef\xbb\xbf";
    const size_t mark_size = sizeof mark - 1;
    size_t start = text.size >= mark_size && !memcmp(text.data, mark, mark_size) ? mark_size : 0;

    json_error_t failure;
    json_t *json = json_loadb(text.size ? (const char *)text.data + start : "", text.size - start,
                              JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &failure);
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
