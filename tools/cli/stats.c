/* tokenwire stats: what the traffic is made of, and where each request went. */
#include <limits.h>

#include "cli/input.h"
#include "cli/report.h"
#include "message/view.h"

/* clang-format off */
static const char help[] =
    "usage: tokenwire stats [OPTION...] [FILE...]\n\n"
    "Prints each request's timeline, the heaviest fields, and counts, sizes and rates by type.\n"
    "A frame counts once for each process that recorded it.\n"
    INPUT_HELP
    "  --requests N      follow only the first N requests (1000)\n"
    "  --json            print JSON, not tables\n\n"
    "Examples:\n"
    "  tokenwire stats --direction sent --requests 0 recordings/\n"
    "  tokenwire stats --rid 7f3a recordings/\n";
/* clang-format on */

enum {
    HEAVIEST_FIELDS = 20,
};

typedef struct stats {
    json_t *types, *fields; /* tallies */
    json_t *requests;       /* by id, a tally of its steps */
    size_t most_requests;
    bool has_more_requests;
    const words *rids;
    uint64_t first_time, last_time;
    const frame *frame; /* the one being counted */
} stats;

/* Counting */

static void count_fields(stats *s, tw_message *m, json_t *type)
{
    tw_view view = tw_look(m->root);
    if (view.kind != TW_VALUE_STRUCT)
        return;
    for (tw_cursor c = tw_view_items(&view); tw_next(&c);) {
        if (c.value.at == tw_detail_of(view.type)->fields[c.index].fallback.data)
            continue; /* it was left out */
        tw_reader r =
            tw_reader_of((tw_span){c.value.at, (size_t)(c.value.end - c.value.at)}, &m->error);
        (void)tw_skip(&r, 1);

        /* This runs for each field of each frame, so it finds its row by the quickest way. */
        char key[256];
        (void)snprintf(key, sizeof key, "%s.%s", tw_type_name(view.type), c.field->name);
        json_t *row = json_object_get(s->fields, key);
        if (!row) {
            row = json_pack("{sO ss}", "type", type, "field", c.field->name);
            json_object_setn_new_nocheck(s->fields, key, strlen(key), row);
        }
        tally_add(row, "bytes", r.pos - c.value.at);
    }
}

/* The tally of a request's steps, or NULL if it is not followed. */
static json_t *steps_of(stats *s, tw_span rid)
{
    json_t *steps = json_object_getn(s->requests, (const char *)rid.data, rid.size);
    if (steps || !is_chosen(s->rids, rid))
        return steps;
    if (json_object_size(s->requests) == s->most_requests) {
        s->has_more_requests = true;
        return NULL;
    }
    steps = json_object();
    json_object_setn_new_nocheck(s->requests, (const char *)rid.data, rid.size, steps);
    return steps;
}

static bool count_step(void *user, tw_span rid)
{
    stats *s = user;
    const frame *f = s->frame;
    json_t *steps = steps_of(s, rid);
    if (!steps)
        return false;
    json_t *row =
        tally_row(steps, json_pack("{so so? so? ss? so}", "rid", json_of_text(rid), "process",
                                   f->process ? json_of_text(tw_span_of(f->process)) : NULL, "pid",
                                   f->process ? json_integer(f->pid) : NULL, "direction",
                                   f->process ? direction_name(f->entry.kind) : NULL, "type",
                                   json_of_text(type_name_of(f->message))));
    tally_add(row, "count", 1);

    /* Until the report is made, these are the entries' own times. */
    json_t *time = f->process ? json_integer((json_int_t)f->entry.time) : json_null();
    if (tally_get(row, "count") == 1)
        json_object_set(row, "first_ms", time);
    json_object_set_new(row, "last_ms", time);
    return false;
}

static bool count_frame(void *user, const frame *f, tw_error *error)
{
    (void)error;
    stats *s = user;
    const json_int_t size = (json_int_t)f->entry.data.size;
    json_t *row =
        tally_row(s->types, json_pack("{so}", "type", json_of_text(type_name_of(f->message))));
    tally_add(row, "count", 1);
    tally_add(row, "bytes", size);
    json_int_t largest = tally_get(row, "largest");
    tally_add(row, "largest", size > largest ? size - largest : 0);
    count_fields(s, f->message, json_object_get(row, "type"));

    if (f->process && (!s->first_time || f->entry.time < s->first_time))
        s->first_time = f->entry.time;
    if (f->entry.time > s->last_time)
        s->last_time = f->entry.time;
    s->frame = f;
    (void)find_rid(tw_root(f->message), count_step, s);
    return true;
}

/* Reporting */

static void make_relative(json_t *row, const char *column, json_int_t start)
{
    if (json_is_integer(json_object_get(row, column)))
        json_object_set_new(
            row, column,
            json_real((double)(int64_t)((uint64_t)tally_get(row, column) - (uint64_t)start) / 1e6));
}

static json_t *timelines_of(const stats *s)
{
    json_t *table = json_array(), *steps, *row;
    const char *rid, *name;
    json_object_foreach (s->requests, rid, steps) {
        json_int_t start = 0;
        json_object_foreach (steps, name, row) {
            start = start ? start : tally_get(row, "first_ms");
            make_relative(row, "first_ms", start);
            make_relative(row, "last_ms", start);
            json_array_append(table, row);
        }
    }
    return table;
}

static json_t *rate_of(json_int_t amount, double seconds)
{
    return seconds > 0 ? json_real((double)amount / seconds) : json_null();
}

static json_t *report_of(const stats *s)
{
    const double seconds = (double)(s->last_time - s->first_time) / 1e9;
    const char *name;
    json_t *row;
    json_object_foreach (s->types, name, row) {
        json_int_t count = tally_get(row, "count"), bytes = tally_get(row, "bytes");
        json_object_update_new(row, json_pack("{sI so so}", "mean", count ? bytes / count : 0,
                                              "count_per_s", rate_of(count, seconds), "bytes_per_s",
                                              rate_of(bytes, seconds)));
    }
    return json_pack("{so so so so}", "timelines", timelines_of(s), "fields",
                     tally_ranking(s->fields, "bytes", HEAVIEST_FIELDS), "types",
                     tally_ranking(s->types, "bytes", SIZE_MAX), "seconds",
                     s->first_time ? json_real(seconds) : json_null());
}

int run_stats(int argc, char **argv)
{
    stats s = {.types = json_object(), .fields = json_object(), .requests = json_object()};
    input_plan in = {.visit = count_frame, .user = &s};
    const char *most = "1000";
    bool as_json = false;
    const command_option options[] = {
        INPUT_OPTIONS(in), {"requests", .value = &most}, {"json", .flag = &as_json}, {0}};
    const words paths = parse_options(argc, argv, options, help);
    s.most_requests = number_argument("--requests", most, INT_MAX);
    s.rids = &in.chosen.rids;

    int status = read_input(&in, paths);
    if (status != EXIT_USAGE)
        print_report(report_of(&s), as_json);
    if (s.has_more_requests && s.most_requests > 0)
        complain("warning: only the first %zu requests have timelines; see --requests and --rid",
                 s.most_requests);
    json_decref(s.types);
    json_decref(s.fields);
    json_decref(s.requests);
    return status;
}
