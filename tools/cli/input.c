#include "cli/input.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/fit.h"
#include "cli/interpreter.h"
#include "cli/source.h"
#include "message/message.h"

enum {
    SAMPLE_FRAMES = 1000,     /* that are read to tell which schema is missing */
    MOST_OPEN = 8,            /* files between their frames; any others are opened for each */
    PROGRESS_STEP = 16 << 20, /* bytes */
};

typedef struct reading {
    const input_plan *in;
    const tw_schema *schema; /* for a file that has none of its own */
    shelf shelf;
    source **sources; /* those that have a frame; while they are read, a heap by its time */
    size_t count;
    uint64_t total, done, shown;
    bool shows_progress, has_visited, has_warned, is_misused;
} reading;

/* Opening */

static bool decodes(const input_plan *in)
{
    return !in->wants_bytes || filters_content(&in->chosen);
}

static void suggest_schema(source *s)
{
    uint64_t fitting = 0;
    for (; s->has_next && s->next.index < SAMPLE_FRAMES; source_advance(s)) {
        const uint64_t schemas = fitting_schemas(s->next.entry.data);
        if (!fitting || (fitting & schemas))
            fitting = fitting ? fitting & schemas : schemas;
    }
    if (fitting)
        complain("%s needs a schema%s", s->next.file, suggestion_of(fitting));
    else
        complain("%s needs --schema, and no built-in one fits; `tokenwire export` "
                 "writes that of an installed SGLang",
                 s->next.file);
}

/* Says why the options do not suit a source, if they do not. */
static void check_options(reading *r, source *s)
{
    const tw_schema *own = s->next.schema;
    if (own && r->in->schema && !r->has_warned &&
        strcmp(tw_schema_name(own), tw_schema_name(r->schema)) != 0) {
        complain("warning: %s is read by its own schema, %s", s->next.file, tw_schema_name(own));
        r->has_warned = true;
    }
    if (own || !s->has_next)
        return;
    if (decodes(r->in) && !r->schema && installed_schema())
        r->schema = schema_argument(installed_schema());
    if (filters_origin(&r->in->chosen))
        complain("%s is no recording, so it has no process or direction", s->next.file);
    else if (decodes(r->in) && !r->schema)
        suggest_schema(s);
    else
        return;
    r->is_misused = true;
}

static void add_file(reading *r, const char *path)
{
    if (r->is_misused)
        return;
    source *s = source_open(&r->shelf, path);
    check_options(r, s);
    source_rest(s);
    if (!s->has_next)
        return;
    if ((r->count & (r->count - 1)) == 0) /* a power of two, or none */
        r->sources = present(reallocarray(r->sources, 2 * r->count + 1, sizeof(source *)));
    s->rank = r->count;
    r->sources[r->count++] = s;
    r->total += s->size;
}

/* Also what was a recording before it was compressed or renamed, so that it can be reported. */
static int may_be_recording(const struct dirent *member)
{
    return member->d_name[0] != '.' && strcasestr(member->d_name, TW_RECORDING_SUFFIX);
}

/* Adds a file, or the recordings in a folder. */
static void add_path(reading *r, const char *path)
{
    struct stat status;
    if (strcmp(path, "-") == 0 || stat(path, &status) != 0 || !S_ISDIR(status.st_mode)) {
        add_file(r, path);
        return;
    }
    struct dirent **members = NULL;
    const int count = scandir(path, &members, may_be_recording, alphasort);
    if (count <= 0)
        report_unread("%s: %s", path,
                      count ? strerror(errno)
                            : "there is no recording (*" TW_RECORDING_SUFFIX
                              ") to read in this folder");
    for (int i = 0; i < count; i++) {
        char member[PATH_MAX + NAME_MAX + 2];
        (void)snprintf(member, sizeof member, "%s/%s", path, members[i]->d_name);
        if (is_named_as_recording(member))
            add_file(r, member);
        else
            report_unread("%s is not read, since its name does not end in %s", member,
                          TW_RECORDING_SUFFIX);
        free(members[i]);
    }
    free(members);
}

/* Reading */

static bool is_earlier(const source *a, const source *b)
{
    const uint64_t left = a->next.entry.time, right = b->next.entry.time;
    return left != right ? left < right : a->rank < b->rank;
}

/* Moves a source down the heap to its place. */
static void sink(reading *r, size_t at)
{
    for (size_t child; (child = 2 * at + 1) < r->count; at = child) {
        child += child + 1 < r->count && is_earlier(r->sources[child + 1], r->sources[child]);
        source *s = r->sources[at];
        if (is_earlier(s, r->sources[child]))
            return;
        r->sources[at] = r->sources[child];
        r->sources[child] = s;
    }
}

static tw_message *decode(reading *r, frame *f, tw_error *error)
{
    if (f->schema)
        return tw_decode(f->schema, f->entry.data.data, f->entry.data.size, error);
    f->schema = r->schema;
    return decode_if_fitting(f->schema, f->entry.data, error);
}

/* Returns whether to go on. */
static bool offer(reading *r, frame f)
{
    const input_plan *in = r->in;
    if (!passes_origin(&in->chosen, &f))
        return true;
    tw_error error = {0};
    if (!f.entry.data.data)
        tw_error_set(&error, TW_ERR_LIMIT, 0, "a frame of %zu bytes is over the limit of %zu",
                     f.entry.data.size, r->shelf.limits.max_frame);
    else if (decodes(in))
        f.message = decode(r, &f, &error);

    bool go_on = true;
    if (error.status == TW_OK ? passes_content(&in->chosen, f.message)
                              : in->wants_bad && f.entry.data.data) {
        go_on = in->visit(in->user, &f, &error);
        r->has_visited = true;
    }
    if (f.message && f.message->has_skipped && !in->wants_bytes)
        tw_error_set(&error, TW_ERR_SCHEMA, 0,
                     "it has fields that schema %s lacks, which are not read",
                     tw_schema_name(f.schema));
    if (!tw_message_check(f.message, &error)) /* a pickle in it may not have opened */
        complain_of_frame(&f, error.message);
    tw_message_free(f.message);
    return go_on;
}

static void count_progress(reading *r, uint64_t bytes)
{
    r->done += bytes;
    if (r->shows_progress && r->done - r->shown >= PROGRESS_STEP) {
        r->shown = r->done;
        show_progress(r->done, r->total);
    }
}

static void read_sources(reading *r)
{
    for (size_t i = r->count / 2; i-- > 0;)
        sink(r, i);
    while (r->count > 0) {
        source *s = r->sources[0];
        if (source_wake(s)) {
            if (!offer(r, s->next))
                break;
            if (s->size == 0) /* the next frame of a stream may be long in coming */
                (void)flush_output();
            count_progress(r, s->player.position - s->player.offset);
            source_advance(s);
        }
        if (!s->has_next || r->shelf.open_count > MOST_OPEN)
            source_rest(s);
        if (!s->has_next)
            r->sources[0] = r->sources[--r->count];
        sink(r, 0);
    }
    clear_progress();
    if (!r->has_visited && (filters_content(&r->in->chosen) || filters_origin(&r->in->chosen)))
        complain("warning: no frame passed the filters");
}

int read_input(const input_plan *in, words paths)
{
    for (char **way = in->chosen.directions.items; way && *way; way++) {
        if (strcmp(*way, "sent") != 0 && strcmp(*way, "received") != 0)
            exit_with_usage("--direction must be sent or received, not \"%s\"", *way);
    }
    if (paths.count == 0 && isatty(STDIN_FILENO))
        exit_with_usage("name a file to read, or pipe one in");
    reading r = {
        .in = in,
        .schema = in->schema ? schema_argument(in->schema) : NULL,
        .shelf.limits = limits_setting(),
        .shows_progress = isatty(STDERR_FILENO) && !(in->prints_along && isatty(STDOUT_FILENO)),
    };
    for (size_t i = 0; i < paths.count; i++)
        add_path(&r, paths.items[i]);
    if (paths.count == 0)
        add_file(&r, "-");
    if (!r.is_misused)
        read_sources(&r);

    for (size_t i = 0; i < r.count; i++) {
        r.sources[i]->has_next = false;
        source_rest(r.sources[i]);
    }
    free(r.sources);
    shelf_reset(&r.shelf);
    return r.is_misused ? EXIT_USAGE : has_unread() ? EXIT_FAILURE : EXIT_SUCCESS;
}
