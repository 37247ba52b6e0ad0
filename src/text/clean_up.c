#include "text/clean_up.h"

/* None has a space but at its ends, so after a mismatch only the new byte can start a match. */
static const char patterns[TW_CLEAN_UP_RULES][5] = {" .",   " ?",  " !",  " ,",   " ' ",
                                                    " n't", " 'm", " 's", " 've", " 're"};

static void feed(tw_clean_up *state, size_t rule, uint8_t byte, tw_writer *w);

/* Gives what a rule holds to the next one. */
static void pass_on(tw_clean_up *state, size_t rule, bool has_matched, tw_writer *w)
{
    for (size_t i = 0; i < state->held[rule]; i++) {
        if (!has_matched || patterns[rule][i] != ' ')
            feed(state, rule + 1, (uint8_t)patterns[rule][i], w);
    }
    state->held[rule] = 0;
}

static void feed(tw_clean_up *state, size_t rule, uint8_t byte, tw_writer *w)
{
    for (; rule < TW_CLEAN_UP_RULES; rule++) {
        const uint8_t *pattern = (const uint8_t *)patterns[rule];
        if (byte != pattern[state->held[rule]])
            pass_on(state, rule, false, w);
        if (byte == pattern[state->held[rule]]) {
            if (pattern[++state->held[rule]] == '\0')
                pass_on(state, rule, true, w);
            return;
        }
    }
    tw_write_raw(w, (tw_span){&byte, 1});
}

void tw_clean_up_write(tw_clean_up *state, tw_span text, tw_writer *w)
{
    for (size_t i = 0; i < text.size; i++)
        feed(state, 0, text.data[i], w);
}

void tw_clean_up_finish(tw_clean_up *state, tw_writer *w)
{
    for (size_t rule = 0; rule < TW_CLEAN_UP_RULES; rule++)
        pass_on(state, rule, false, w);
}
