/* A byte of options; an event; the step that it is learned from; and the steps to render. They are
 * parted by 0xff, which UTF-8 lacks. A step is a byte for each count, one for the number of tokens,
 * one for each token, and then its text. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "stream/template.h"
#include "support.h"

enum {
    IS_CUMULATIVE = 1,
    IS_FRAMED = 2, /* the input has the whole chunk, and not only its event */
    SEPARATOR = 0xff,
    MAX_TOKENS = 3,
    MAX_STEPS = 16,
    MAX_HEAD = 2 * sizeof(size_t) + sizeof "\r\n",
};

#define NAME(literal) {(const uint8_t *)(literal), sizeof(literal) - 1}

static const tw_hole_key keys[] = {
    {NAME("text"), TW_HOLE_TEXT, 0},     {NAME("content"), TW_HOLE_TEXT, 0},
    {NAME("ids"), TW_HOLE_TOKENS, 0},    {NAME("done"), TW_HOLE_COUNT, 0},
    {NAME("thought"), TW_HOLE_COUNT, 1}, {NAME("total"), TW_HOLE_TOTAL, 0},
};

/* The input */

static tw_span take_part(tw_span *input)
{
    const uint8_t *end = memchr(input->data, SEPARATOR, input->size);
    const tw_span part = {input->data, end ? (size_t)(end - input->data) : input->size};
    const size_t taken = part.size + (end != NULL);
    *input = (tw_span){input->data + taken, input->size - taken};
    return part;
}

static uint8_t take_byte(tw_span *input)
{
    if (input->size == 0)
        return 0;
    input->size--;
    return *input->data++;
}

/* A byte from 0x80 up stands for a number near an end of its range. */
static tw_step take_step(tw_span *input, int64_t tokens[MAX_TOKENS])
{
    tw_step step = {take_part(input), .tokens = tokens};
    for (size_t i = 0; i < TW_STEP_COUNTS; i++) {
        const uint8_t byte = take_byte(&step.text);
        step.counts[i] = byte < 0x80 ? byte : UINT32_MAX - (byte - 0x80U);
    }
    step.token_count = take_byte(&step.text) % (MAX_TOKENS + 1);
    for (size_t i = 0; i < step.token_count; i++) {
        const uint8_t byte = take_byte(&step.text);
        tokens[i] = byte < 0x80   ? byte
                    : byte < 0xc0 ? INT64_MIN + (byte - 0x80)
                                  : INT64_MAX - (byte - 0xc0);
    }
    if (!tw_is_utf8(step.text))
        step.text.size = 0;
    return step;
}

/* Chunks, without the code that is under test */

static tw_span new_chunk(tw_span event)
{
    char head[MAX_HEAD];
    const size_t head_size = (size_t)snprintf(head, sizeof head, "%zx\r\n", event.size);
    uint8_t *chunk = malloc(head_size + event.size + 2);
    REQUIRE(chunk, "there is memory");
    mempcpy(mempcpy(mempcpy(chunk, head, head_size), event.data, event.size), "\r\n", 2);
    return (tw_span){chunk, head_size + event.size + 2};
}

static tw_span event_of(tw_span chunk)
{
    const uint8_t *newline = chunk.size > 0 ? memchr(chunk.data, '\n', chunk.size) : NULL;
    REQUIRE(newline && chunk.data + chunk.size - newline > 3, "a chunk has a head and some data");
    const tw_span event = {newline + 1, (size_t)(chunk.data + chunk.size - newline - 3)};
    const tw_span expected = new_chunk(event);
    REQUIRE(tw_span_equal(chunk, expected), "it is one well-framed chunk");
    free((void *)expected.data);
    return event;
}

/* JSON, as jansson reads it */

/* What stands before an event's JSON, such as "data: ". */
static tw_span prefix_of(tw_span event)
{
    size_t size = 0;
    while (size < event.size && event.data[size] != '{' && event.data[size] != '"')
        size++;
    return (tw_span){event.data, size};
}

/* NULL if it is not valid. */
static json_t *json_of(tw_span event)
{
    const size_t skipped = prefix_of(event).size;
    if (memchr(event.data, 0, event.size)) /* which jansson overlooks after a number or a word */
        return NULL;
    return json_loadb((const char *)event.data + skipped, event.size - skipped,
                      JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
}

static tw_span text_of(const json_t *string)
{
    return (tw_span){(const uint8_t *)json_string_value(string), json_string_length(string)};
}

typedef struct change {
    bool is_cumulative;
    const tw_step *before, *step;
} change;

typedef void visit_fn(json_t *value, const tw_hole_key *key, const change *c);

static const tw_hole_key *key_named(const char *name)
{
    for (size_t i = 0; i < TW_COUNT(keys); i++) {
        if (tw_span_is(keys[i].name, name))
            return &keys[i];
    }
    return NULL;
}

static void visit_holes(json_t *json, visit_fn *visit, const change *c)
{
    for (size_t i = 0; i < json_array_size(json); i++)
        visit_holes(json_array_get(json, i), visit, c);
    for (void *it = json_object_iter(json); it; it = json_object_iter_next(json, it)) {
        const tw_hole_key *key = key_named(json_object_iter_key(it));
        json_t *value = json_object_iter_value(it);
        if (key && !json_is_null(value))
            visit(value, key, c);
        else
            visit_holes(value, visit, c);
    }
}

/* How many items come before the step's `count` in a value that has `size`. */
static size_t count_earlier(size_t size, size_t count, const change *c)
{
    REQUIRE(c->is_cumulative ? size >= count : size == count, "the value has the step's length");
    return size - count;
}

static void check_learned(json_t *value, const tw_hole_key *key, const change *c)
{
    const tw_step *step = c->step;
    if (key->kind == TW_HOLE_TEXT) {
        const tw_span text = text_of(value);
        const size_t earlier = count_earlier(text.size, step->text.size, c);
        REQUIRE(tw_span_equal((tw_span){text.data + earlier, step->text.size}, step->text),
                "the event has the step's text");
    } else if (key->kind == TW_HOLE_TOKENS) {
        REQUIRE(json_is_array(value), "tokens are an array");
        const size_t earlier = count_earlier(json_array_size(value), step->token_count, c);
        for (size_t i = 0; i < step->token_count; i++) {
            const json_t *token = json_array_get(value, earlier + i);
            REQUIRE(json_is_integer(token) && json_integer_value(token) == step->tokens[i],
                    "the event has the step's tokens");
        }
    } else {
        const json_int_t more = json_integer_value(value) - step->counts[key->count];
        REQUIRE(json_is_integer(value) && (key->kind == TW_HOLE_TOTAL ? more >= 0 : more == 0),
                "the event has the step's count");
    }
}

static void apply_step(json_t *value, const tw_hole_key *key, const change *c)
{
    const tw_step *step = c->step;
    if (key->kind == TW_HOLE_TEXT) {
        const tw_span earlier = text_of(value);
        json_t *text = json_pack("s%+%", earlier.data, c->is_cumulative ? earlier.size : 0,
                                 step->text.data, step->text.size);
        json_string_setn(value, json_string_value(text), json_string_length(text));
        json_decref(text);
    } else if (key->kind == TW_HOLE_TOKENS) {
        if (!c->is_cumulative)
            json_array_clear(value);
        for (size_t i = 0; i < step->token_count; i++)
            json_array_append_new(value, json_integer(step->tokens[i]));
    } else {
        const json_int_t constant = json_integer_value(value) - c->before->counts[key->count];
        json_integer_set(value, constant + step->counts[key->count]);
    }
}

/* The properties */

static void check_steps(tw_template *template, tw_span learned, change c, tw_span input,
                        tw_writer *out)
{
    json_t *expected = json_of(learned);
    visit_holes(expected, check_learned, &c);
    tw_step before = *c.step;
    for (size_t i = 0; i < MAX_STEPS && input.size > 0; i++) {
        int64_t tokens[MAX_TOKENS];
        const tw_step step = take_step(&input, tokens);
        const tw_span event = event_of(tw_template_render(template, &step, out));
        if (expected) {
            visit_holes(expected, apply_step, &(change){c.is_cumulative, &before, &step});
            json_t *rendered = json_of(event);
            REQUIRE(rendered, "valid JSON stays valid");
            REQUIRE(json_equal(rendered, expected) &&
                        tw_span_equal(prefix_of(event), prefix_of(learned)),
                    "the holes have the step, and all else is unchanged");
            json_decref(rendered);
        }
        before = step;
    }
    json_decref(expected);
}

/* A cumulative template holds the learned step's text and tokens already. */
static void check_learned_again(tw_template *template, tw_span chunk, change c, tw_writer *out)
{
    tw_step step = *c.step;
    if (c.is_cumulative)
        step.text.size = step.token_count = 0;
    tw_template_rewind(template);
    REQUIRE(tw_template_fits(template, &step), "the learned step fits");
    REQUIRE(tw_span_equal(tw_template_render(template, &step, out), chunk),
            "the learned step gives the learned chunk");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return NOT_FOR_CORPUS;
    tw_span input = {data + 1, size - 1};
    const tw_event_style style = {keys, TW_COUNT(keys), data[0] & IS_CUMULATIVE};
    const tw_span given = take_part(&input), framed = new_chunk(given);
    const tw_span chunk = data[0] & IS_FRAMED ? given : framed;
    int64_t tokens[MAX_TOKENS];
    const tw_step step = take_step(&input, tokens);

    tw_error error = {0};
    tw_writer out = tw_writer_on_heap(PTRDIFF_MAX, &error);
    tw_template *template = tw_template_learn(&style, chunk, &step, &error);
    if (template) {
        const change learned = {style.is_cumulative, .step = &step};
        check_steps(template, event_of(chunk), learned, input, &out);
        check_learned_again(template, chunk, learned, &out);
    }
    REQUIRE(error.status == TW_OK, error.message);
    tw_template_destroy(template);
    free(out.start);
    free((void *)framed.data);
    return 0;
}
