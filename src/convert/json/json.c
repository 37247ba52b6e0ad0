#include <errno.h>
#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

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

/* The fewest digits that read back as `value`. */
static void write_real(tw_writer *w, double value)
{
    char text[48];
    for (int digits = isnormal(value) ? DBL_DIG : 1;; digits++) {
        (void)snprintf(text, sizeof text, "%.*g", digits, value);
        /* More numbers round to a power of two from above than from below: aim at their middle. */
        if (digits == DBL_DIG + 1 && strtod(text, NULL) != value)
            (void)snprintf(text, sizeof text, "%.*Lg", digits, value * (1 + 0x1p-55L));
        if (digits == DBL_DECIMAL_DIG || strtod(text, NULL) == value)
            break;
    }
    tw_write_raw(w, tw_span_of(text));
    tw_write_raw(w, tw_span_of(strpbrk(text, ".e") ? "" : ".0"));
}

typedef struct sink {
    tw_writer out;
    bool in_string;
} sink;

/* jansson gives a number, and each quote around a string, as a piece of its own. It gives every
 * real 17 digits, which makes 0.69999999999999996 of 0.7. */
static int append(const char *text, size_t size, void *user)
{
    sink *s = user;
    char number[32] = "";
    s->in_string ^= size == 1 && *text == '"';
    if (!s->in_string && size > DBL_DIG && size < sizeof number &&
        (*text == '-' || (*text >= '0' && *text <= '9')))
        memcpy(number, text, size);
    if (strpbrk(number, ".e"))
        write_real(&s->out, strtod(number, NULL));
    else
        tw_write_raw(&s->out, (tw_span){(const uint8_t *)text, size});
    return s->out.error->status == TW_OK ? 0 : -1;
}

char *tw_json_print(json_t *json, unsigned flags, tw_error *error)
{
    size_t options = JSON_ENCODE_ANY | (flags & TW_JSON_PRETTY ? JSON_INDENT(2) : JSON_COMPACT) |
                     (flags & TW_JSON_ASCII ? JSON_ENSURE_ASCII : 0);
    /* Not json_dumps, whose memory comes from whichever allocator the program gave jansson. */
    sink s = {.out = tw_writer_on_heap(SIZE_MAX / 2, error)};
    const locale_t plain = newlocale(LC_ALL_MASK, "C", NULL), own = uselocale(plain);
    if (!json || json_dump_callback(json, append, &s, options) != 0 || append("", 1, &s) != 0)
        (void)TW_NO_MEMORY(error);
    (void)uselocale(own);
    if (plain)
        freelocale(plain);
    json_decref(json);
    if (error->status == TW_OK)
        return (char *)s.out.start;
    tw_free(s.out.start);
    return NULL;
}
