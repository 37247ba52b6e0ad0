#include <errno.h>
#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

#include "convert/json/json.h"

#include "base/stack.h"

const char *const tw_json_tags[] = {
    [TW_FORM_NONE] = "$bytes",          [TW_FORM_TUPLE] = "$tuple",  [TW_FORM_SET] = "$set",
    [TW_FORM_FROZENSET] = "$frozenset", [TW_FORM_BIGINT] = "$int",   [TW_FORM_TEXT] = "$text",
    [TW_FORM_BYTEARRAY] = "$bytearray", [TW_FORM_ARRAY] = "$array",  [TW_FORM_TENSOR] = "$tensor",
    [TW_FORM_NDARRAY] = "$ndarray",     [TW_FORM_OBJECT] = "$class",
};

/* Values */

json_t *tw_json_add(json_t *container, json_t *item)
{
    if (json_array_append_new(container, item) == 0)
        return container;
    json_decref(container);
    return NULL;
}

json_t *tw_json_set(json_t *container, tw_span key, json_t *item)
{
    if (json_object_setn_new(container, (const char *)key.data, key.size, item) == 0)
        return container;
    json_decref(container);
    return NULL;
}

json_t *tw_json_of_token(const tw_token *token)
{
    return token->family == TW_STR     ? tw_json_string(token->bytes)
           : token->family == TW_INT   ? json_integer(token->i)
           : token->family == TW_FLOAT ? json_real(token->real)
           : token->family == TW_BOOL  ? json_boolean(token->boolean)
                                       : json_null();
}

tw_token tw_token_of_json(const json_t *json)
{
    const json_int_t integer = json_integer_value(json);
    return json_is_string(json)    ? (tw_token){TW_STR, .bytes = tw_json_text(json)}
           : json_is_integer(json) ? (tw_token){TW_INT, .negative = integer < 0, .i = integer}
           : json_is_real(json)    ? (tw_token){TW_FLOAT, .real = json_real_value(json)}
           : json_is_boolean(json) ? (tw_token){TW_BOOL, .boolean = json_is_true(json)}
                                   : (tw_token){.family = json_is_null(json) ? TW_NIL : TW_EXT};
}

/* Text */

typedef struct source {
    tw_span rest;
    bool is_starved;
    tw_error *error;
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
    /* jansson recurses at each bracket, and calls this from its deepest level. */
    if ((*s->rest.data == '[' || *s->rest.data == '{') && !tw_check_stack(s->error))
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

    source s = {start ? (tw_span){text.data + start, text.size - start} : text, false, error};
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
