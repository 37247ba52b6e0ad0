/* What the tests of the layers above the core share: a small schema, and ways to make messages. */
#ifndef TW_TESTS_MESSAGES_H
#define TW_TESTS_MESSAGES_H

#include <stdio.h>
#include <tokenwire/tokenwire.h>

#include "support.h"

/* JSON with ' for ", which is easier to read in C. It lasts until the next call. */
static inline const char *quoted(const char *text)
{
    static char json[4096];
    assert_true(strlen(text) < sizeof json);
    size_t i = 0;
    do
        json[i] = (char)(text[i] == '\'' ? '"' : text[i]);
    while (text[i++]);
    return json;
}

static inline tw_schema *parse_schema(const char *text, tw_error *error)
{
    return tw_schema_parse(quoted(text), strlen(text), error);
}

#define SCHEMA_OF(types)                                                                           \
    "{'format': 1, 'name': 'test', 'buffers': 'tuple', 'classes': {'m:C': 'state', 'm:Stats': "    \
    "'state'}, "                                                                                   \
    "'types': {" types "}}"

/* The schema of a group whose setup is make_schema. */
static tw_schema *schema;

static inline int make_schema(__attribute__((unused)) void **state)
{
    tw_error error = {0};
    schema = parse_schema(
        SCHEMA_OF(
            "'t.Mood': {'kind': 'enum', 'module': 't', 'members': {'UP': 1, 'DOWN': 2}},"
            "'t.Pen': {'kind': 'record', 'module': 't', 'as_map': true, 'fields': ["
            "  {'name': 'ink', 'type': 'bytes'},"
            "  {'name': 'width', 'type': 'float', 'default': 0.5}]},"
            "'t.Job': {'kind': 'record', 'module': 't', 'message': true, 'tag': 'Job',"
            "  'fields': ["
            "  {'name': 'rows', 'type': {'list': {'list': 'int'}}},"
            "  {'name': 'ids', 'type': {'union': ['array', 'nil']}, 'default': null},"
            "  {'name': 'stats', 'type': {'union': ['wrapped', 'nil']}, 'default': null},"
            "  {'name': 'pen', 'type': {'union': [{'ref': 't.Pen'}, 'nil']}, 'default': null},"
            "  {'name': 'mood', 'type': {'ref': 't.Mood'}, 'default': 2},"
            "  {'name': 'note', 'type': 'str', 'default': 'hi'},"
            "  {'name': 'extra', 'type': 'any', 'default': null}]}"),
        &error);
    assert_string_equal(error.message, "");
    return 0;
}

static inline int free_schema(__attribute__((unused)) void **state)
{
    tw_schema_free(schema);
    return 0;
}

static inline tw_message *decode(tw_span frame)
{
    tw_error error = {0};
    tw_message *message = tw_decode(schema, frame.data, frame.size, &error);
    assert_string_equal(error.message, "");
    return message;
}

static inline tw_message *from_json(const char *type, const char *text, tw_error *error)
{
    return tw_from_json(schema, type, quoted(text), strlen(text), error);
}

static inline void assert_json(tw_value value, const char *expected)
{
    tw_error error = {0};
    char *json = tw_to_json(value, 0, &error);
    assert_string_equal(json ? json : error.message, quoted(expected));
    tw_free(json);
}

/* Calls `visit` with each frame of the fixtures, in memory of exactly its size. */
static inline void each_fixture_frame(void (*visit)(const tw_schema *release, tw_span frame))
{
    static const char *const files[][2] = {
        {"0.5.15", "pickle"}, {"0.5.15", "msgpack"}, {"0.5.18", "pickle"}, {"0.5.18", "msgpack"}};
    for (size_t i = 0; i < TW_COUNT(files); i++) {
        char path[1024];
        (void)snprintf(path, sizeof path, FIXTURES "/%s-%s-sample.frames", files[i][0],
                       files[i][1]);
        FILE *file = fopen(path, "rb");
        if (!file)
            abort();
        tw_schema *release = tw_schema_load(files[i][0], &(tw_error){0});
        uint8_t frame[4096];
        uint32_t size;
        while (fread(&size, sizeof size, 1, file) == 1 && size <= sizeof frame &&
               fread(frame, 1, size, file) == size) {
            uint8_t *copy = exact_copy(frame, size);
            visit(release, (tw_span){copy, size});
            free(copy);
        }
        assert_true(feof(file));
        tw_schema_free(release);
        (void)fclose(file);
    }
}

#endif
