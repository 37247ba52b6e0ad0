/* Checks and normalizes a request's sampling parameters, as <tokenwire/sampling.h> describes.
 *
 * The rules are those of SamplingParams in the newest supported SGLang. Older releases check less,
 * so what passes here passes there. */
#include <tokenwire/builder.h>
#include <tokenwire/sampling.h>

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "message/view.h"
#include "sglang/client/regex.h"

#define REFUSE(n, ...) tw_error_set((n)->error, TW_ERR_ARGUMENT, 0, "sampling_params." __VA_ARGS__)

#define GREEDY_BELOW 1e-6
#define LARGEST_BIAS 1e30

enum {
    WHOLE_VOCABULARY = 1 << 30, /* as a top_k */
    MOST_STOPS = 32,
    MOST_END_TOKENS = 32,
};

typedef struct normalizer {
    tw_value params;
    tw_builder *out; /* has a copy of the parameters, over which the changes are put */
    int64_t vocab_size;
    tw_count_tokens_fn *count_tokens;
    void *user;
    tw_error *error;
} normalizer;

static tw_value param(const normalizer *n, const char *name)
{
    return tw_find(n->params, name);
}

/* Numbers */

static void check_ranges(const normalizer *n)
{
    static const struct {
        const char *name;
        double least, most;
        const char *range;
    } rules[] = {
        {"temperature", 0, DBL_MAX, "finite and at least 0"},
        {"top_p", DBL_TRUE_MIN, 1, "in (0, 1]"},
        {"min_p", 0, 1, "in [0, 1]"},
        {"frequency_penalty", -2, 2, "in [-2, 2]"},
        {"presence_penalty", -2, 2, "in [-2, 2]"},
        {"repetition_penalty", DBL_TRUE_MIN, 2, "in (0, 2]"},
        {"max_new_tokens", 0, INFINITY, "at least 0"},
        {"min_new_tokens", 0, INFINITY, "at least 0"},
        {"n", 1, INFINITY, "at least 1"},
        {"beam_width", 1, INFINITY, "at least 1"},
    };
    for (size_t i = 0; i < TW_COUNT(rules); i++) {
        tw_value value = param(n, rules[i].name);
        double number = tw_is_set(value) ? tw_as_float(value) : rules[i].least;
        if (!(number >= rules[i].least && number <= rules[i].most))
            REFUSE(n, "%s must be %s, not %g", rules[i].name, rules[i].range, number);
    }
    if (tw_is_set(param(n, "sampling_seed")))
        (void)tw_as_int(param(n, "sampling_seed")); /* it must fit */
}

static void check_lengths(const normalizer *n)
{
    tw_value most = param(n, "max_new_tokens");
    int64_t least = tw_as_int(param(n, "min_new_tokens"));
    if (tw_is_set(most) && least > tw_as_int(most))
        REFUSE(n, "min_new_tokens must be at most max_new_tokens, not %" PRId64, least);
    if (least > 0 && !n->count_tokens)
        REFUSE(n, "min_new_tokens needs a tokenizer");
}

static void put_greedy_and_top_k(const normalizer *n)
{
    int64_t top_k = tw_as_int(param(n, "top_k"));
    if (tw_as_float(param(n, "temperature")) < GREEDY_BELOW) {
        tw_put_float(n->out, "temperature", 1);
        top_k = 1;
    }
    if (top_k == -1 || top_k > WHOLE_VOCABULARY)
        top_k = WHOLE_VOCABULARY;
    if (top_k < 1)
        REFUSE(n, "top_k must be -1 or at least 1, not %" PRId64, top_k);
    tw_put_int(n->out, "top_k", top_k);
}

/* Token ids */

static bool is_token_id(const normalizer *n, tw_text text)
{
    int64_t id = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] > '9' || id > INT32_MAX)
            return false;
        id = 10 * id + (text.data[i] - '0');
    }
    return text.size > 0 && id < n->vocab_size;
}

static void check_logit_bias(const normalizer *n)
{
    for (tw_cursor c = tw_items(param(n, "logit_bias")); tw_next(&c);) {
        double bias = tw_as_float(c.value);
        if (!is_token_id(n, tw_as_str(c.key)))
            REFUSE(n, "logit_bias must have token ids below %" PRId64 " as keys", n->vocab_size);
        if (!(bias >= -LARGEST_BIAS && bias <= LARGEST_BIAS))
            REFUSE(n, "logit_bias must be within %g of 0, not %g", LARGEST_BIAS, bias);
    }
}

static void check_custom_params(const normalizer *n)
{
    tw_value custom = param(n, "custom_params");
    if (tw_find(custom, "__uncommitted_output_ids__").at)
        REFUSE(n, "custom_params has a key that is the engine's own");

    tw_value ids = tw_find(custom, "__sglang_reasoning_end_token_ids");
    size_t count = tw_kind_of(ids) == TW_VALUE_LIST ? tw_length(ids) : 0;
    bool valid = count > 0 && count <= MOST_END_TOKENS;
    for (size_t i = 0; valid && i < count; i++) {
        tw_view id = tw_look(tw_at(ids, i));
        valid = id.kind == TW_VALUE_INT && id.token.i >= 0 && id.token.i < n->vocab_size;
    }
    if (ids.at && !valid)
        REFUSE(n, "custom_params must end reasoning with 1 to %d token ids", MOST_END_TOKENS);
}

/* Grammars and stop conditions */

static void put_grammar(const normalizer *n)
{
    static const char *const names[] = {"json_schema", "regex", "ebnf", "structural_tag"};
    const char *first = NULL;
    for (size_t i = 0; i < TW_COUNT(names); i++) {
        tw_value value = param(n, names[i]);
        if (!tw_is_set(value))
            continue;
        if (tw_as_str(value).size == 0)
            tw_put_none(n->out, names[i]);
        else if (first)
            REFUSE(n, "%s cannot be set beside %s", names[i], first);
        else
            first = names[i];
    }
}

static uint64_t stop_length(const normalizer *n, tw_text text, bool is_regex)
{
    uint64_t length = 0;
    const char *fault = is_regex ? tw_regex_max_length(tw_span_of_text(text), &length) : NULL;
    if (fault)
        REFUSE(n, "stop_regex %s", fault);
    return is_regex || !n->count_tokens ? length : n->count_tokens(n->user, text);
}

/* Moves a string or a list of them to the list that the scheduler reads, with the longest length.
 */
static void put_stops(const normalizer *n, bool is_regex)
{
    const char *name = is_regex ? "stop_regex" : "stop";
    tw_value given = param(n, name);
    bool is_one = tw_kind_of(given) == TW_VALUE_STR;
    size_t count = is_one ? 1 : tw_length(given);
    if (count > MOST_STOPS)
        REFUSE(n, "%s may have at most %d strings, not %zu", name, MOST_STOPS, count);
    if (count > 0 && !n->count_tokens)
        REFUSE(n, "%s needs a tokenizer", name);

    uint64_t longest = 0;
    tw_begin_list(n->out, is_regex ? "stop_regex_strs" : "stop_strs");
    for (size_t i = 0; i < count && n->error->status == TW_OK; i++) {
        tw_text text = tw_as_str(is_one ? given : tw_at(given, i));
        uint64_t length = stop_length(n, text, is_regex);
        longest = length > longest ? length : longest;
        tw_put_text(n->out, NULL, text);
    }
    tw_end(n->out);
    tw_put_uint(n->out, is_regex ? "stop_regex_max_len" : "stop_str_max_len", longest);
    tw_put_none(n->out, name);
}

static void put_normalized(const normalizer *n)
{
    check_ranges(n);
    check_lengths(n);
    check_logit_bias(n);
    check_custom_params(n);

    tw_put_all(n->out, n->params);
    put_grammar(n);
    if (tw_as_bool(param(n, "is_normalized")))
        return;
    put_greedy_and_top_k(n);
    put_stops(n, false);
    put_stops(n, true);
    if (tw_length(param(n, "stop_token_ids")) == 0)
        tw_put_none(n->out, "stop_token_ids");
    tw_put_bool(n->out, "is_normalized", true);
}

tw_message *tw_normalize_sampling(tw_message *message, int64_t vocab_size,
                                  tw_count_tokens_fn *count_tokens, void *user, tw_error *error)
{
    if (!tw_message_check(message, error))
        return NULL;
    bool is_request = !tw_message_is(message, "SamplingParams");
    if (!message->type || (is_request && !tw_type_find(message->type, "sampling_params"))) {
        tw_error_set(error, TW_ERR_ARGUMENT, 0, "%s has no sampling parameters",
                     tw_message_title(message).data);
        return NULL;
    }

    tw_builder *out = tw_builder_new(message->schema, tw_type_name(message->type));
    normalizer n = {message->root, out, vocab_size, count_tokens, user, error};
    if (is_request) {
        n.params = tw_get(message->root, "sampling_params");
        tw_put_all(out, message->root);
        tw_begin_dict(out, "sampling_params");
    }
    put_normalized(&n);
    if (is_request)
        tw_end(out);
    (void)tw_message_check(message, error);
    return tw_builder_finish(out, error);
}
