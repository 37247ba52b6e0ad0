#include "stream/template.h"

#include <stdlib.h>

#include "stream/chunk.h"
#include "stream/json_text.h"

typedef struct hole {
    size_t at; /* its place in the fixed text */
    tw_hole_kind kind;
    unsigned count;
    int64_t constant;
} hole;

struct tw_template {
    bool is_cumulative, has_tokens;
    uint32_t learned_counts[TW_STEP_COUNTS];
    /* The JSON for the holes: that of the last step, or of all steps if they are cumulative. */
    tw_writer text, tokens;
    hole holes[TW_MAX_HOLES];
    size_t hole_count;
    size_t fixed_size;
    uint8_t fixed[]; /* the event, without what stood in the holes */
};

static void add_step(tw_template *template, const tw_step *step, tw_error *error)
{
    if (!template->is_cumulative)
        tw_template_rewind(template);
    template->text.error = template->tokens.error = error;
    tw_write_escaped(&template->text, step->text);
    if (template->has_tokens)
        tw_write_decimals(&template->tokens, step->tokens, step->token_count);
}

/* Learning */

/* The event that is being cut. All before `done` has gone to the fixed text or into a hole. */
typedef struct lesson {
    tw_template *template;
    const uint8_t *done, *end;
} lesson;

/* Moves past the byte or the escape at `p` in a string. */
static const uint8_t *next_in_string(const uint8_t *p, const uint8_t *end)
{
    const ptrdiff_t size = *p != '\\' ? 1 : end - p > 1 && p[1] == 'u' ? 6 : 2;
    return end - p > size ? p + size : end;
}

/* The closing quote of the string whose first character is at `p`, or else `end`. */
static const uint8_t *end_of_string(const uint8_t *p, const uint8_t *end)
{
    while (p < end && *p != '"')
        p = next_in_string(p, end);
    return p;
}

static bool is_digit(uint8_t byte)
{
    return byte >= '0' && byte <= '9';
}

/* The first byte from `p` on that a list of integers cannot have, or else `end`. */
static const uint8_t *end_of_integers(const uint8_t *p, const uint8_t *end)
{
    while (p < end && (is_digit(*p) || *p == '-' || *p == ','))
        p++;
    return p;
}

/* Whether `at` is between two items of the string or the list whose inside begins at `start`. */
static bool is_between_items(tw_hole_kind kind, const uint8_t *start, const uint8_t *at,
                             const uint8_t *end)
{
    if (kind == TW_HOLE_TOKENS)
        return at == start || at == end || at[-1] == ',';
    while (start < at)
        start = next_in_string(start, end);
    return start == at;
}

static void keep_until(lesson *l, const uint8_t *until)
{
    const size_t size = (size_t)(until - l->done);
    memcpy(l->template->fixed + l->template->fixed_size, l->done, size);
    l->template->fixed_size += size;
    l->done = until;
}

static bool cut(lesson *l, const uint8_t *start, const uint8_t *end, hole made)
{
    tw_template *template = l->template;
    if (template->hole_count == TW_MAX_HOLES)
        return false;
    keep_until(l, start);
    made.at = template->fixed_size;
    template->holes[template->hole_count++] = made;
    l->done = end;
    return true;
}

/* Cuts a string or an array, whose inside runs from `start` to `end` and must be the step's `json`.
 * In a cumulative event it must only end with that, and all of it stays as fixed text. */
static bool cut_run(lesson *l, const uint8_t *start, const uint8_t *end, tw_span json, hole made)
{
    const size_t size = (size_t)(end - start);
    const bool is_cumulative = l->template->is_cumulative;
    const size_t earlier = is_cumulative && size > json.size ? size - json.size : 0;
    return end < l->end && tw_span_equal((tw_span){start + earlier, size - earlier}, json) &&
           is_between_items(made.kind, start, start + earlier, end) &&
           cut(l, is_cumulative ? end : start, end, made);
}

static bool cut_number(lesson *l, const uint8_t *start, hole made)
{
    int64_t value = 0;
    const uint8_t *p = start;
    for (; p < l->end && is_digit(*p) && value <= UINT32_MAX; p++)
        value = 10 * value + (*p - '0');
    made.constant = value - l->template->learned_counts[made.count];
    const bool is_whole = p > start && p < l->end && (*p == ',' || *p == '}');
    const bool is_padded = *start == '0' && p - start > 1;
    const bool follows = made.kind == TW_HOLE_TOTAL ? made.constant >= 0 : made.constant == 0;
    return is_whole && !is_padded && follows && cut(l, start, p, made);
}

/* `value` is the first byte of the key's value. */
static bool cut_value(lesson *l, const tw_hole_key *key, const uint8_t *value)
{
    const hole made = {.kind = key->kind, .count = key->count};
    const size_t left = (size_t)(l->end - value);
    if (tw_span_starts((tw_span){value, left}, "null"))
        return true;
    if (key->kind == TW_HOLE_TEXT) {
        const uint8_t *end = end_of_string(value + 1, l->end);
        return *value == '"' && cut_run(l, value + 1, end, tw_written(&l->template->text), made);
    }
    if (key->kind == TW_HOLE_TOKENS) {
        const uint8_t *end = end_of_integers(value + 1, l->end);
        return *value == '[' && end < l->end && *end == ']' &&
               cut_run(l, value + 1, end, tw_written(&l->template->tokens), made);
    }
    return key->count < TW_STEP_COUNTS && cut_number(l, value, made);
}

static const tw_hole_key *key_named(const tw_event_style *style, tw_span name)
{
    for (size_t i = 0; i < style->key_count; i++) {
        if (tw_span_equal(style->keys[i].name, name))
            return &style->keys[i];
    }
    return NULL;
}

/* Goes from string to string, so nothing inside one can be taken for a key. It fails where a key
 * could go unseen: at a space before the colon, and at an escape in the name. */
static bool cut_holes(lesson *l, const tw_event_style *style)
{
    for (const uint8_t *p = l->done; p < l->end; p++) {
        if (*p != '"')
            continue;
        const uint8_t *name = p + 1;
        p = end_of_string(name, l->end);
        if (p == l->end)
            return false;
        if (l->end - p < 3)
            continue;
        if (p[1] <= ' ')
            return false;
        if (p[1] != ':' || name < l->done)
            continue;
        const size_t size = (size_t)(p - name);
        const tw_hole_key *key = key_named(style, (tw_span){name, size});
        if (key ? !cut_value(l, key, p + 2) : memchr(name, '\\', size) != NULL)
            return false;
    }
    keep_until(l, l->end);
    return true;
}

static bool has_hole(const tw_template *template, tw_hole_kind kind)
{
    for (size_t i = 0; i < template->hole_count; i++) {
        if (template->holes[i].kind == kind)
            return true;
    }
    return false;
}

tw_template *tw_template_learn(const tw_event_style *style, tw_span chunk, const tw_step *step,
                               tw_error *error)
{
    tw_span event;
    if (step->text.size == 0 || !tw_chunk_data(chunk, &event))
        return NULL;
    tw_template *template = malloc(sizeof *template + event.size);
    if (!template) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    *template = (tw_template){
        .is_cumulative = style->is_cumulative,
        .has_tokens = true,
        .text = tw_writer_on_heap(PTRDIFF_MAX, error),
        .tokens = tw_writer_on_heap(PTRDIFF_MAX, error),
    };
    memcpy(template->learned_counts, step->counts, sizeof step->counts);
    add_step(template, step, error);

    lesson l = {template, event.data, event.data + event.size};
    if (error->status != TW_OK || !cut_holes(&l, style) || !has_hole(template, TW_HOLE_TEXT)) {
        tw_template_destroy(template);
        return NULL;
    }
    template->has_tokens = has_hole(template, TW_HOLE_TOKENS);
    tw_template_rewind(template);
    return template;
}

void tw_template_destroy(tw_template *template)
{
    if (!template)
        return;
    free(template->text.start);
    free(template->tokens.start);
    free(template);
}

/* Writing */

bool tw_template_fits(const tw_template *template, const tw_step *step)
{
    for (size_t i = 0; i < TW_STEP_COUNTS; i++) {
        if ((step->counts[i] == 0) != (template->learned_counts[i] == 0))
            return false;
    }
    return true;
}

static void fill(const tw_template *template, const hole *h, const tw_step *step, tw_writer *out)
{
    const tw_span json = tw_written(h->kind == TW_HOLE_TEXT ? &template->text : &template->tokens);
    if (h->kind == TW_HOLE_COUNT || h->kind == TW_HOLE_TOTAL) {
        tw_write_decimal(out, step->counts[h->count] + h->constant);
    } else if (json.size > 0) {
        if (h->kind == TW_HOLE_TOKENS && template->fixed[h->at - 1] != '[')
            tw_write_raw(out, tw_span_of(",")); /* after the tokens of the event that was learned */
        tw_write_raw(out, json);
    }
}

tw_span tw_template_render(tw_template *template, const tw_step *step, tw_writer *out)
{
    add_step(template, step, out->error);
    tw_chunk_begin(out);
    size_t done = 0;
    for (const hole *h = template->holes; h < template->holes + template->hole_count; h++) {
        tw_write_raw(out, (tw_span){template->fixed + done, h->at - done});
        fill(template, h, step, out);
        done = h->at;
    }
    tw_write_raw(out, (tw_span){template->fixed + done, template->fixed_size - done});
    return tw_chunk_end(out);
}

void tw_template_rewind(tw_template *template)
{
    template->text.pos = template->text.start;
    template->tokens.pos = template->tokens.start;
}
