#include "pickle/reader.h"

#include "support.h"

/* {"a": [1, -2.5], "b": (the same list, 2**70, b"x", {None})}, at protocol 4. */
#define SAMPLE                                                                                     \
    "\x80\x04}\x94(\x8c\x01"                                                                       \
    "a\x94]\x94(K\x01G\xc0\x04\0\0\0\0\0\0e\x8c\x01"                                               \
    "b\x94(h\x02"                                                                                  \
    "\x8a\x09\0\0\0\0\0\0\0\0@C\x01x\x94\x8f\x94(N\x90t\x94u."

typedef struct fixture {
    tw_error error;
    tw_unpickler u;
} fixture;

static tw_node *load(fixture *f, tw_span input)
{
    tw_error_clear(&f->error);
    tw_unpickler_init(&f->u, input, TW_DEFAULT_LIMITS, &f->error);
    return tw_unpickle(&f->u);
}

TEST(plain_values_become_nodes_and_a_shared_one_is_one_node)
{
    fixture f;
    tw_node *dict = load(&f, SPAN(SAMPLE));
    assert_non_null(dict);
    assert_int_equal(dict->kind, TW_NODE_DICT);
    assert_int_equal(dict->count, 4);
    assert_span_equal(dict->items[0]->bytes, SPAN("a"));

    tw_node *list = dict->items[1], *tuple = dict->items[3];
    assert_true(list->items[0]->integer == 1 && list->items[1]->real == -2.5);
    assert_ptr_equal(tuple->items[0], list);
    assert_int_equal(tuple->items[1]->kind, TW_NODE_BIGINT);
    assert_span_equal(tuple->items[2]->bytes, SPAN("x"));
    assert_int_equal(tuple->items[3]->kind, TW_NODE_SET);
    tw_unpickler_reset(&f.u);
}

TEST(a_call_is_described_with_all_that_is_done_to_its_result)
{
    fixture f;
    tw_node *call = load(&f, SPAN("\x80\x02"
                                  "cmodule\nname\nK\x07\x85RK\x01"
                                  "aK\x02K\x03s\x88"
                                  "b."));
    assert_non_null(call);
    assert_int_equal(call->kind, TW_NODE_CALL);
    assert_span_equal(call->items[TW_CALL_CALLEE]->items[0]->bytes, SPAN("module"));
    assert_span_equal(call->items[TW_CALL_CALLEE]->items[1]->bytes, SPAN("name"));
    assert_int_equal(call->items[TW_CALL_ARGS]->items[0]->integer, 7);
    assert_null(call->items[TW_CALL_KWARGS]);
    assert_int_equal(call->items[TW_CALL_APPENDED]->count, 1);
    assert_int_equal(call->items[TW_CALL_ASSIGNED]->count, 2);
    assert_int_equal(call->items[TW_CALL_STATE]->kind, TW_NODE_BOOL);
    tw_unpickler_reset(&f.u);
}

TEST(a_later_pickle_can_use_but_not_change_an_earlier_one)
{
    fixture f;
    tw_node *first = load(&f, SPAN("\x80\x04]\x94.\x80\x04h\0.\x80\x04h\0Na."));
    assert_non_null(first);
    assert_ptr_equal(tw_unpickle(&f.u), first);
    assert_null(tw_unpickle(&f.u));
    assert_error(f.error, TW_ERR_MALFORMED, "earlier pickle");
    tw_unpickler_reset(&f.u);
}

TEST(a_bad_pickle_is_refused_with_its_cause)
{
    const struct {
        tw_span bytes;
        tw_status status;
        const char *words;
    } cases[] = {
        {SPAN("(l."), TW_ERR_UNSUPPORTED, "protocol 2 to 5"},
        {SPAN("\x80\x02i"), TW_ERR_UNSUPPORTED, "opcode 0x69"},
        {SPAN("\x80\x04]\x94h\0a."), TW_ERR_UNSUPPORTED, "cycle"},
        {SPAN("\x80\x04."), TW_ERR_MALFORMED, "exactly one value"},
        {SPAN("\x80\x04N(\x85."), TW_ERR_MALFORMED, "more values than the stack has"},
        {SPAN("\x80\x04Nt."), TW_ERR_MALFORMED, "needs a mark"},
        {SPAN("\x80\x04}(Nu."), TW_ERR_MALFORMED, "key has no value"},
        {SPAN("\x80\x04)Na."), TW_ERR_MALFORMED, "wrong kind"},
        {SPAN("\x80\x04NNb."), TW_ERR_MALFORMED, "not a new object"},
        {SPAN("\x80\x04h\x05."), TW_ERR_MALFORMED, "never stored"},
        {SPAN("\x80\x04Nr\xff\xff\xff\x7f."), TW_ERR_MALFORMED, "out of sequence"},
        {SPAN("\x80\x04\x8e\xff\xff\xff\xff\xff\xff\xff\xff."), TW_ERR_TRUNCATED, "cut short"},
    };
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        fixture f;
        assert_null(load(&f, cases[i].bytes));
        assert_error(f.error, cases[i].status, cases[i].words);
        tw_unpickler_reset(&f.u);
    }
}

/* Loads None wrapped `times` times: in a tuple, or if `doubling` in a pair of itself. */
static tw_status wrap_none(unsigned times, bool doubling)
{
    tw_error ignored = {0};
    tw_writer w = tw_writer_on_heap(1 << 20, &ignored);
    tw_write_raw(&w, SPAN("\x80\x02N"));
    for (unsigned i = 0; i < times; i++)
        tw_write_raw(&w, doubling ? SPAN("q\0h\0\x86") : SPAN("\x85"));
    tw_write_raw(&w, SPAN("."));
    fixture f;
    load(&f, written(&w));
    tw_unpickler_reset(&f.u);
    free(w.start);
    return f.error.status;
}

TEST(depth_and_expansion_are_limited)
{
    assert_int_equal(wrap_none(256, false), TW_OK);
    assert_int_equal(wrap_none(257, false), TW_ERR_LIMIT);
    assert_int_equal(wrap_none(500000, false), TW_ERR_LIMIT);
    assert_int_equal(wrap_none(20, true), TW_OK);
    assert_int_equal(wrap_none(100, true), TW_ERR_LIMIT);
}

TEST(damage_gives_a_graph_or_an_error)
{
    uint64_t seed = 1;
    tw_span sample = SPAN(SAMPLE);
    for (int round = 0; round < 20000; round++) {
        size_t size = round % 8 ? sample.size : 1 + next_random(&seed) % sample.size;
        uint8_t *copy = exact_copy(sample.data, size);
        for (int changes = round % 4; changes > 0; changes--) {
            uint64_t random = next_random(&seed);
            copy[random % size] =
                round % 2 ? (uint8_t)(random >> 32) : sample.data[(random >> 32) % size];
        }
        fixture f;
        bool loaded = load(&f, (tw_span){copy, size}) != NULL;
        assert_int_equal(loaded, f.error.status == TW_OK);
        tw_unpickler_reset(&f.u);
        free(copy);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_values_become_nodes_and_a_shared_one_is_one_node),
        cmocka_unit_test(a_call_is_described_with_all_that_is_done_to_its_result),
        cmocka_unit_test(a_later_pickle_can_use_but_not_change_an_earlier_one),
        cmocka_unit_test(a_bad_pickle_is_refused_with_its_cause),
        cmocka_unit_test(depth_and_expansion_are_limited),
        cmocka_unit_test(damage_gives_a_graph_or_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
