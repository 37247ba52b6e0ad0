#include "sglang/protocol/notice.h"

#include "sglang/frames.h"

/* `words` is the whole of a stock frame, as sglang/frames.h writes values. */
static bool is_notice(const char *words)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(TW_DEFAULT_LIMITS.max_frame, &error);
    while (*words) {
        tw_span word = {(const uint8_t *)words, strcspn(words, " ")};
        (void)write_word(&w, word);
        words += word.size + strspn(words + word.size, " ");
    }
    const tw_span frame = written(&w);
    for (size_t size = 1; size < frame.size; size++) { /* no cut makes it read past the end */
        uint8_t *cut = exact_copy(frame.data, size);
        (void)tw_is_notice((tw_span){cut, size});
        free(cut);
    }
    const bool is = tw_is_notice(frame);
    free(w.start);
    return is;
}

TEST(a_notice_is_told_by_the_error_type_in_its_reason)
{
    assert_true(is_notice("[6 'AbortReq 'r nil false {2 'a [1 0 'err_type 'TransportError nil"));
    assert_true(is_notice("[4 'AbortReq shared:2 1 'TransportError nil {1 'err_type ref:1 1"));

    assert_false(is_notice("[5 'AbortReq 'TransportError nil nil 'TransportError"));
    assert_false(is_notice("[4 'AbortReq 'r nil {2 'message 'TransportError 'err_type 'Other"));
    assert_false(is_notice("[4 'AbortReq 'r nil {2 'a 'err_type 'TransportError 0"));
    assert_false(is_notice("[4 'OtherReq 'r nil {1 'err_type 'TransportError"));
    assert_false(tw_is_notice(SPAN("")));
}

/* rebuild(AbortReq, {"rid": "TransportError", "finished_reason": {key: "TransportError"}}) */
#define PICKLED_ABORT(key)                                                                         \
    SPAN("\200\004cmsgspec._core\nrebuild\n\214\001m\214\010AbortReq\223}("                        \
         "\214\003rid\214\016TransportError\214\017finished_reason}"                               \
         "\214\010" key "\214\016TransportErrorsu\206R.")

TEST(so_is_a_notice_that_was_pickled_for_its_peer)
{
    assert_true(tw_is_notice(PICKLED_ABORT("err_type")));
    assert_false(tw_is_notice(PICKLED_ABORT("whatever")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_notice_is_told_by_the_error_type_in_its_reason),
        cmocka_unit_test(so_is_a_notice_that_was_pickled_for_its_peer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
