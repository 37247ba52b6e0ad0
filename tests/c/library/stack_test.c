/* However small a thread's stack is, a deep value gives a result or an error, and never a crash. */
#include <pthread.h>

#include <tokenwire/tokenwire.h>

#include "base/stack.h"
#include "support.h"
#include "wire/native.h"

enum {
    DEPTH = 250,
};

static const char schema_json[] =
    "{\"format\": 1, \"name\": \"deep\", \"buffers\": \"ext\", \"types\": {\"m.Deep\": {"
    "\"kind\": \"record\", \"module\": \"m\", \"message\": true, \"tag\": \"Deep\", "
    "\"fields\": [{\"name\": \"value\", \"type\": \"any\"}]}}}";

/* One deep message, in each of the ways that it can arrive. */
typedef struct inputs {
    tw_schema *schema;
    tw_message *message;
    tw_span frames[4];
    char *json;
} inputs;

typedef struct job {
    const inputs *in;
    size_t number;
    tw_error error;
} job;

enum {
    JOBS = 9,
};

static void *run(void *argument)
{
    job *j = argument;
    const inputs *in = j->in;
    size_t size;
    if (j->number < 4) {
        const tw_span frame = in->frames[j->number];
        tw_message_free(tw_decode(in->schema, frame.data, frame.size, &j->error));
    } else if (j->number < 7) {
        tw_free(tw_encode(in->message, (tw_format)(j->number - 4), &size, &j->error));
    } else if (j->number == 7) {
        tw_free(tw_to_json(tw_root(in->message), TW_JSON_TYPE, &j->error));
    } else {
        tw_message_free(tw_from_json(in->schema, NULL, in->json, strlen(in->json), &j->error));
    }
    return NULL;
}

static tw_error run_with_stack(const inputs *in, size_t number, size_t stack)
{
    job j = {in, number, {0}};
    pthread_attr_t attributes;
    pthread_t thread;
    assert_int_equal(pthread_attr_init(&attributes), 0);
    assert_int_equal(pthread_attr_setstacksize(&attributes, stack), 0);
    assert_int_equal(pthread_create(&thread, &attributes, run, &j), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(pthread_attr_destroy(&attributes), 0);
    return j.error;
}

/* Nested lists around a shared value, which the library must spell out. */
static tw_span sharing_frame(tw_error *error)
{
    tw_writer w = tw_writer_on_heap(SIZE_MAX / 2, error);
    tw_write_header(&w, 0, 1);
    tw_set_frame_flags(&w, TW_FLAG_SHARED);
    for (int i = 0; i < DEPTH; i++)
        tw_write_length(&w, TW_ARRAY, 1);
    tw_write_form(&w, TW_FORM_SHARED, 2);
    tw_write_uint(&w, 1);
    tw_write_nil(&w);
    return written(&w);
}

TEST(every_walk_succeeds_or_says_that_the_stack_is_too_small)
{
    tw_error error = {0};
    inputs in = {.schema = tw_schema_parse(schema_json, sizeof schema_json - 1, &error)};
    assert_non_null(in.schema);

    uint8_t stock[sizeof "\x92\xa4"
                         "Deep" +
                  DEPTH] = "\x92\xa4"
                           "Deep";
    memset(stock + strlen((char *)stock), TW_MP_FIXARRAY + 1, DEPTH);
    in.message = tw_decode(in.schema, stock, sizeof stock, &error);
    for (tw_format format = TW_FORMAT_PICKLE; format <= TW_FORMAT_NATIVE; format++)
        in.frames[format].data = tw_encode(in.message, format, &in.frames[format].size, &error);
    in.frames[3] = sharing_frame(&error);
    in.json = tw_to_json(tw_root(in.message), TW_JSON_TYPE, &error);
    assert_string_equal(error.message, "");

    /* From small to large, since a thread may be given the stack that an earlier one has left. */
    size_t refused = 0;
    for (size_t stack = TW_STACK_KIB(32); stack <= TW_STACK_KIB(1024); stack += stack / 2) {
        for (size_t number = 0; number < JOBS; number++) {
            error = run_with_stack(&in, number, stack);
            if (error.status != TW_OK)
                assert_error(error, TW_ERR_LIMIT, "this thread's stack");
            refused += error.status != TW_OK;
        }
    }
    assert_true(refused > 0);
    for (size_t number = 0; number < JOBS; number++)
        assert_int_equal(run_with_stack(&in, number, TW_STACK_KIB(1024)).status, TW_OK);

    for (size_t i = 0; i < TW_COUNT(in.frames); i++)
        free((void *)in.frames[i].data);
    tw_free(in.json);
    tw_message_free(in.message);
    tw_schema_free(in.schema);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_walk_succeeds_or_says_that_the_stack_is_too_small),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
