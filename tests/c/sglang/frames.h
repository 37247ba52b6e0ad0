/* Frames written as text, and a small protocol in SGLang's shape, for the tests of routing.
 *
 * Words stand for tokens: 7, -7, ~0.5 for a float32, nil, true, false, 'text, #bytes, [3 for an
 * array of three items, {2 for a map of two pairs, and shared:2 or the like for a form of two
 * items. */
#ifndef TW_TESTS_ROUTE_FRAMES_H
#define TW_TESTS_ROUTE_FRAMES_H

#include "schema/type.h"
#include "support.h"
#include "wire/native.h"

static inline tw_form form_named(tw_span name)
{
    static const char *const names[] = {
        [TW_FORM_ANY] = "any",       [TW_FORM_TUPLE] = "tuple",   [TW_FORM_BIGINT] = "bigint",
        [TW_FORM_TENSOR] = "tensor", [TW_FORM_OBJECT] = "object", [TW_FORM_TABLE] = "table",
        [TW_FORM_SHARED] = "shared", [TW_FORM_REF] = "ref",       [TW_FORM_PICKLE] = "pickle",
        [TW_FORM_POOLED] = "pooled",
    };
    tw_form form = TW_FORM_POOLED;
    while (form > TW_FORM_NONE && !(names[form] && tw_span_is(name, names[form])))
        form--;
    assert_int_not_equal(form, TW_FORM_NONE);
    return form;
}

/* Returns the flags that the word calls for. */
static inline unsigned write_word(tw_writer *w, tw_span word)
{
    const char *text = (const char *)word.data, *colon = memchr(text, ':', word.size);
    tw_span rest = {word.data + 1, word.size - 1};
    if (*text == '\'') {
        tw_write_str(w, rest);
    } else if (*text == '#') {
        tw_write_bin(w, rest);
    } else if (*text == '[' || *text == '{') {
        tw_write_length(w, *text == '[' ? TW_ARRAY : TW_MAP, strtoul(text + 1, NULL, 10));
    } else if (*text == '~') {
        const float value = strtof(text + 1, NULL);
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        if (tw_reserve(w, TW_MAX_HEAD))
            w->pos = tw_pack_head(w->pos, TW_MP_FLOAT32, sizeof bits, bits);
    } else if (colon) {
        tw_form form = form_named((tw_span){word.data, (size_t)(colon - text)});
        tw_write_form(w, form, strtoul(colon + 1, NULL, 10));
        return form == TW_FORM_SHARED   ? TW_FLAG_SHARED
               : form == TW_FORM_POOLED ? TW_FLAG_POOLED
                                        : 0;
    } else if (tw_span_is(word, "nil")) {
        tw_write_nil(w);
    } else if (tw_span_is(word, "true") || tw_span_is(word, "false")) {
        tw_write_bool(w, *text == 't');
    } else if (*text == '-') {
        tw_write_int(w, strtoll(text, NULL, 10));
    } else {
        tw_write_uint(w, strtoull(text, NULL, 10));
    }
    return 0;
}

/* Copies bytes into the arena. */
static inline tw_span keep(tw_arena *arena, tw_span bytes)
{
    return (tw_span){(const uint8_t *)tw_arena_copy(arena, bytes), bytes.size};
}

/* A native frame of `type` with these fields, or of one plain value if that is NULL. */
static inline tw_span frame_of(tw_arena *arena, const tw_type *type, const char *words)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(TW_DEFAULT_LIMITS.max_frame, &error);
    tw_write_header(&w, type ? type->fingerprint : 0, type ? 1 + type->count : 1);
    if (type)
        tw_write_str(&w, type->name);
    while (*words) {
        tw_span word = {(const uint8_t *)words, strcspn(words, " ")};
        tw_set_frame_flags(&w, write_word(&w, word));
        words += word.size + strspn(words + word.size, " ");
    }
    tw_span frame = keep(arena, written(&w));
    free(w.start);
    return frame;
}

static inline void assert_says(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("\"%s\" does not say \"%s\"", text, part);
}

/* A tagged record whose fields are named by words. Each may hold anything, except that one whose
 * name starts with ? is a flag, and one with * is a list. */
static inline const tw_type *define_record(tw_types *types, const char *name, const char *fields)
{
    size_t count = 1;
    for (const char *c = fields; *c; c++)
        count += *c == ' ';
    tw_type *record = tw_types_add(types, TW_KIND_RECORD, count);
    record->name = record->tag = tw_span_of(name);
    for (size_t i = 0; i < count; i++) {
        tw_kind kind = *fields == '?' ? TW_KIND_BOOL : *fields == '*' ? TW_KIND_LIST : TW_KIND_ANY;
        tw_type *type = tw_types_add(types, kind, kind == TW_KIND_LIST);
        if (kind == TW_KIND_LIST)
            type->members[0].type = tw_types_add(types, TW_KIND_ANY, 0);
        fields += kind != TW_KIND_ANY;
        tw_span word = {(const uint8_t *)fields, strcspn(fields, " ")};
        record->members[i].type = type;
        assert_true(tw_types_name(types, word, &record->members[i].name));
        fields += word.size + 1;
    }
    tw_error error = {0};
    assert_true(tw_types_seal(types, &error));
    return record;
}

#endif
