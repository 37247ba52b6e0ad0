#include "messages.h"

#define VERSION(mood, point, pen, job)                                                             \
    "{'format': 1, 'name': 'test', 'buffers': 'ext', 'layouts': true, "                            \
    "'tuples': {'t.Point': {'module': 't', 'fields': [" point "]}}, 'types': {"                    \
    "'t.Mood': {'kind': 'enum', 'module': 't', 'members': {" mood "}},"                            \
    "'t.Pen': {'kind': 'record', 'module': 't', " pen "},"                                         \
    "'t.Job': {'kind': 'record', 'module': 't', 'message': true, 'tag': 'Job', 'fields': [" job    \
    "]}}}"

#define FIELD(name, type) "{'name': '" name "', 'type': " type "}"
#define PENS FIELD("pens", "{'list': {'ref': 't.Pen'}}")
#define MOOD FIELD("mood", "{'ref': 't.Mood'}")
#define EXTRA FIELD("extra", "'any'")

static tw_schema *old, *new;

static int make_versions(__attribute__((unused)) void **state)
{
    tw_error error = {0};
    old = parse_schema(VERSION("'UP': 1, 'DOWN': 2, 'GONE': 3",
                               FIELD("x", "'any'") "," FIELD("y", "'any'"),
                               "'as_map': true, 'fields': [" MOOD "," FIELD("ids", "'array'") "]",
                               FIELD("count", "{'union': ['int', 'nil']}") "," FIELD(
                                   "gone", "{'set': 'str'}") "," PENS "," EXTRA),
                       &error);
    new = parse_schema(
        VERSION("'FLAT': 1, 'UP': 2, 'DOWN': 3", FIELD("y", "'any'") "," FIELD("x", "'any'"),
                "'fields': [" FIELD("ids", "'array'") "," MOOD "]",
                EXTRA "," PENS ", {'name': 'note', 'type': 'str', 'default': 'hi'}," FIELD(
                    "count", "'int'")),
        &error);
    assert_string_equal(error.message, "");
    return 0;
}

static int free_versions(__attribute__((unused)) void **state)
{
    tw_schema_free(old);
    tw_schema_free(new);
    return 0;
}

static tw_message *old_job(const char *count, int mood)
{
    char text[400];
    (void)snprintf(
        text, sizeof text,
        "{'count': %s, 'gone': ['a'], 'pens': [{'mood': %d, 'ids': [7]}], 'extra': ["
        "{'$class': 't.Mood', '$state': 2}, {'$class': 't.Point', '$state': {'new': [1, 2]}}]}",
        count, mood);
    tw_error error = {0};
    tw_message *job = tw_from_json(old, "Job", quoted(text), strlen(text), &error);
    assert_string_equal(error.message, "");
    return job;
}

static tw_message *receive(const tw_schema *receiver, const tw_message *sent, tw_error *error)
{
    return tw_decode(receiver, tw_message_frame(sent).data, tw_message_frame(sent).size, error);
}

TEST(fields_members_and_items_are_matched_by_name)
{
    tw_error error = {0};
    tw_message *sent = old_job("5", 1), *got = receive(new, sent, &error);
    assert_string_equal(error.message, "");
    assert_json(tw_root(got), "{'extra':[{'$class':'t.Mood','$state':3},"
                              "{'$class':'t.Point','$state':{'new':[2,1]}}],"
                              "'pens':[{'ids':[7],'mood':2}],'note':'hi','count':5}");
    tw_message_free(got);
    tw_message_free(sent);
}

TEST(a_frame_of_our_own_layout_is_read_in_place)
{
    tw_message *sent = old_job("5", 1), *got = receive(old, sent, &(tw_error){0});
    const tw_span frame = tw_message_frame(sent);
    const uint8_t *ids = tw_as_tokens(tw_get(tw_at(tw_get(tw_root(got), "pens"), 0), "ids")).data;
    assert_true(ids > frame.data && ids < frame.data + frame.size);
    tw_message_free(got);
    tw_message_free(sent);
}

static void assert_refused(const tw_schema *receiver, tw_message *sent, tw_status status,
                           const char *reason)
{
    tw_error error = {0};
    assert_null(receive(receiver, sent, &error));
    assert_error(error, status, reason);
    tw_message_free(sent);
}

TEST(what_cannot_be_matched_is_named)
{
    assert_refused(new, old_job("null", 1), TW_ERR_TYPE, "Job.count: expected int, got");
    assert_refused(new, old_job("5", 3), TW_ERR_SCHEMA,
                   "Job.pens[0].mood: the layouts differ: our Mood has no member 'GONE'");
    const char *text = "{'extra': null, 'pens': [], 'count': 1}";
    assert_refused(old, tw_from_json(new, "Job", quoted(text), strlen(text), &(tw_error){0}),
                   TW_ERR_SCHEMA, "the sender's Job lacks the required field 'gone'");
}

/* Far more layouts than a schema keeps, too. */
TEST(a_frame_with_any_byte_changed_is_refused_or_can_be_read_whole)
{
    tw_message *sent = old_job("5", 1);
    const tw_span frame = tw_message_frame(sent);
    size_t accepted = 0, refused = 0;
    for (size_t i = 0; i < frame.size * 64; i++) {
        uint8_t *changed = exact_copy(frame.data, frame.size);
        changed[i / 64] = (uint8_t)(i % 2 ? i * 37 : changed[i / 64] + i % 64 / 2 - 16);
        tw_error error = {0};
        tw_message *got = tw_decode(new, changed, frame.size, &error);
        size_t size;
        void *again = got ? tw_encode(got, TW_FORMAT_NATIVE, &size, &error) : NULL;
        assert_true(again || error.message[0]);
        ++*(got ? &accepted : &refused);
        tw_free(again);
        tw_message_free(got);
        free(changed);
    }
    assert_true(accepted > 1000 && refused > 1000);
    tw_message_free(sent);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fields_members_and_items_are_matched_by_name),
        cmocka_unit_test(a_frame_of_our_own_layout_is_read_in_place),
        cmocka_unit_test(what_cannot_be_matched_is_named),
        cmocka_unit_test(a_frame_with_any_byte_changed_is_refused_or_can_be_read_whole),
    };
    return cmocka_run_group_tests(tests, make_versions, free_versions);
}
