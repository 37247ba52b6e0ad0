/* tokenwire audit: where the pickles are, and what is in them. */
#include "cli/calls.h"
#include "cli/input.h"
#include "cli/report.h"
#include "message/view.h"
#include "pickle/opcodes.h"
#include "wire/format.h"

/* clang-format off */
static const char help[] =
    "usage: tokenwire audit [OPTION...] [FILE...]\n\n"
    "Lists the messages and fields that hold pickles, and what those would build and call.\n"
    "It says whether native mode would carry them, and prints the TOKENWIRE_ALLOW that it needs.\n"
    "Nothing in a pickle is run.\n"
    INPUT_HELP
    "  --json            print JSON, not a table\n\n"
    "Exit status: 0 no pickle; 3 pickles; 4 one would call a function; 1 some input is unread.\n\n"
    "Examples:\n"
    "  tokenwire audit --direction sent recordings/\n"
    "  tokenwire audit --schema 0.5.18 --json traffic.frames | jq '.pickles[].field'\n";
/* clang-format on */

typedef struct audit {
    json_t *places; /* a tally */
    json_int_t frames;
    bool has_calls;
    trial trial;
} audit;

/* ".batch[3].time_stats" becomes "batch[].time_stats", so that a batch's items share a row. */
static json_t *field_of(const tw_path *path)
{
    uint8_t text[sizeof path->text];
    size_t size = 0;
    bool in_index = false;
    for (size_t i = path->text[0] == '.'; i < path->size; i++) {
        in_index &= path->text[i] != ']';
        if (!in_index)
            text[size++] = (uint8_t)path->text[i];
        in_index |= path->text[i] == '[';
    }
    return size > 0 ? json_of_text((tw_span){text, size}) : json_null();
}

static json_t *names_in(json_t *row, const char *column)
{
    if (!json_object_get(row, column))
        json_object_set_new(row, column, json_array());
    return json_object_get(row, column);
}

/* Counts the pickle that `u` is about to read. */
static void count_pickle(audit *a, const frame *f, const tw_path *path, tw_unpickler *u)
{
    json_t *type = json_of_text(type_name_of(f->message));
    json_t *row = tally_row(a->places, json_pack("{so so}", "type", type, "field", field_of(path)));
    tally_add(row, "count", 1);
    tally_add(row, "bytes", (json_int_t)tw_reader_left(&u->input));
    json_t *calls = names_in(row, "calls");
    a->trial.schema = f->schema;
    a->trial.type = json_object_get(row, "type");
    survey_pickles(u, names_in(row, "classes"), calls, &a->trial);
    a->has_calls |= json_array_size(calls) > 0;
}

/* The pickle that a frame is, bare or in a wrapper. It needs no message, since a pickle that calls
 * things is the likeliest not to decode. */
static tw_span whole_pickle(const frame *f)
{
    const tw_span bytes = f->entry.data;
    /* Protocols 0 and 1 have no mark but their end. */
    if (tw_format_of(bytes) == TW_FORMAT_PICKLE ||
        (!f->message && bytes.size > 1 && bytes.data[0] < TW_OP_PROTO &&
         bytes.data[bytes.size - 1] == TW_OP_STOP))
        return bytes;
    tw_error ignored = {0};
    tw_reader r = tw_reader_of(bytes, &ignored);
    tw_token array, tag, pickle;
    bool is_wrapper = tw_expect(&r, TW_ARRAY, "", &array) && tw_expect(&r, TW_STR, "", &tag) &&
                      tw_span_is(tag.bytes, TW_WRAPPER_TAG) && tw_expect(&r, TW_BIN, "", &pickle);
    return is_wrapper ? pickle.bytes : (tw_span){0};
}

static void count_fields(audit *a, const frame *f, tw_error *error)
{
    tw_message *m = f->message;
    const tw_path *paths = present(tw_embedded_paths(m));
    const tw_embedded *last = NULL;
    tw_unpickler u = {0};
    for (const tw_embedded *s = m->embedded.items; s < m->embedded.items + m->embedded.count; s++) {
        if (!tw_is_pickled(s))
            continue;
        tw_error failure = {0};
        if (last && last->is_extension && s->is_extension && last->group == s->group) {
            u.input = tw_reader_of(s->content, &failure); /* with the memo of those before it */
        } else {
            tw_unpickler_reset(&u);
            tw_unpickler_init(&u, s->content, f->schema->limits, &failure);
        }
        const tw_path *path = &paths[s - m->embedded.items];
        count_pickle(a, f, path, &u);
        if (failure.status != TW_OK && error->status == TW_OK) {
            *error = failure;
            tw_path_blame(path, tw_message_title(m), false, error);
        }
        last = failure.status == TW_OK ? s : NULL;
    }
    tw_unpickler_reset(&u);
}

static bool count_frame(void *user, const frame *f, tw_error *error)
{
    audit *a = user;
    a->frames++;
    tw_span pickle = whole_pickle(f);
    if (pickle.size > 0) {
        tw_error ignored = {0}; /* decoding has met it */
        tw_unpickler u;
        tw_unpickler_init(&u, pickle, f->schema->limits, &ignored);
        count_pickle(a, f, &(tw_path){0}, &u);
        tw_unpickler_reset(&u);
    } else if (f->message && f->message->embedded.count > 0) {
        count_fields(a, f, error);
    }
    return true;
}

static void print_setting(const json_t *classes)
{
    for (size_t i = 0; i < json_array_size(classes); i++) {
        (void)fputs(i ? "," : "TOKENWIRE_ALLOW=", stdout);
        print_text(stdout, tw_span_of(json_string_value(json_array_get(classes, i))));
    }
    (void)fputs(json_array_size(classes) > 0 ? "\n\n" : "", stdout);
}

static void print_audit(const audit *a, bool is_whole, const char *verdict, bool as_json)
{
    json_t *allow = trial_classes(&a->trial);
    json_t *tables =
        json_pack("{so so sO}", "pickles", tally_ranking(a->places, "bytes", SIZE_MAX), "obstacles",
                  tally_ranking(a->trial.obstacles, "count", SIZE_MAX), "allow", allow);
    json_t *summary = json_pack("{ss sI ss}", "native", trial_verdict(&a->trial, is_whole),
                                "frames", a->frames, "verdict", verdict);
    if (as_json) {
        json_object_update_new(tables, summary);
        print_report(tables, true);
    } else {
        print_report(tables, false);
        (void)fputs(json_object_size(a->places) > 0 ? "\n" : "", stdout);
        print_setting(allow);
        print_report(summary, false);
    }
    json_decref(allow);
}

int run_audit(int argc, char **argv)
{
    audit a = {0};
    input_plan in = {.wants_bad = true, .visit = count_frame, .user = &a};
    bool as_json = false;
    const command_option options[] = {INPUT_OPTIONS(in), {"json", .flag = &as_json}, {0}};
    const words paths = parse_options(argc, argv, options, help);

    a.places = json_object();
    a.trial = (trial){.allow = json_object(), .obstacles = json_object()};
    if (in.schema)
        trust_schema(schema_argument(in.schema));
    for (size_t i = 0; tw_schema_builtin(i); i++)
        trust_schema(schema_argument(tw_schema_builtin(i)));
    int status = read_input(&in, paths);
    const bool is_whole = status == EXIT_SUCCESS;
    if (a.has_calls)
        status = EXIT_CALLS;
    else if (status == EXIT_SUCCESS && json_object_size(a.places) > 0)
        status = EXIT_FOUND;
    static const char *const verdicts[] = {[EXIT_SUCCESS] = "clean",
                                           [EXIT_FAILURE] = "incomplete",
                                           [EXIT_FOUND] = "pickles",
                                           [EXIT_CALLS] = "calls"};
    if (status != EXIT_USAGE)
        print_audit(&a, is_whole, verdicts[status], as_json);
    json_decref(a.places);
    json_decref(a.trial.allow);
    json_decref(a.trial.obstacles);
    return status;
}
