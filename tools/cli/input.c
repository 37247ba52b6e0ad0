#include "cli/input.h"

#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/fit.h"
#include "cli/output.h"
#include "cli/source.h"

enum {
    VOTING_FRAMES = 1000,     /* that are read to tell which schema is missing */
    PROGRESS_STEP = 16 << 20, /* bytes */
};

typedef struct reading {
    const input_plan *in;
    tw_schema *schema; /* of --schema */
    fitter fitter;
    glob_t paths;
    source *sources; /* one for each path */
    uint64_t total, done, shown;
    bool shows_progress, has_visited, has_failed;
} reading;

void add_to_input(input_plan *in, int option, const char *value)
{
    if (option == 's')
        in->schema = value;
    else
        add_to_filter(&in->chosen, option, value);
}

/* Opening */

/* Adds a file, or the recordings in a folder. */
static void add_path(reading *r, const char *path)
{
    static const char members[] = "/*" TW_RECORDING_SUFFIX;
    struct stat status;
    bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);

    /* Only what is added to the path is a pattern. A missing file is kept, to be reported. */
    char *pattern = allocate(2 * strlen(path) + sizeof members, 1), *end = pattern;
    for (const char *c = path; *c; c++) {
        if (strchr("*?[\\", *c))
            *end++ = '\\';
        *end++ = *c;
    }
    if (is_folder)
        memcpy(end, members, sizeof members);
    int flags = (r->paths.gl_pathc ? GLOB_APPEND : 0) | (is_folder ? 0 : GLOB_NOCHECK);
    if (glob(pattern, flags, NULL, &r->paths) != 0) {
        complain("%s: there is no recording (*%s) to read in this folder", path,
                 TW_RECORDING_SUFFIX);
        r->has_failed = true;
    }
    free(pattern);
}

static void open_sources(reading *r, int path_count, char **paths)
{
    for (int i = 0; i < path_count; i++)
        add_path(r, paths[i]);
    if (path_count == 0)
        add_path(r, "-");
    r->sources = allocate(r->paths.gl_pathc, sizeof *r->sources);
    for (size_t i = 0; i < r->paths.gl_pathc; i++) {
        source_open(&r->sources[i], r->paths.gl_pathv[i]);
        r->total += r->sources[i].size;
    }
}

static bool decodes(const input_plan *in)
{
    return !in->wants_bytes || filters_content(&in->chosen);
}

static void suggest_schema(reading *r, source *s)
{
    for (; s->has_next && s->next.index < VOTING_FRAMES; source_advance(s))
        cast_votes(&r->fitter, s->next.entry.data);
    const schema_names fitting = count_votes(&r->fitter);
    if (*fitting.text)
        complain("%s needs a schema; it fits --schema %s", s->next.file, fitting.text);
    else
        complain("%s needs --schema, and no built-in one fits; `python -m tokenwire export` "
                 "writes that of an installed SGLang",
                 s->next.file);
}

/* Whether the options suit a source. If not, it says why. */
static bool suits(reading *r, source *s)
{
    const tw_schema *own = s->next.schema;
    if (own && r->schema && strcmp(tw_schema_name(own), tw_schema_name(r->schema)) != 0)
        complain("warning: %s is read by its own schema, %s", s->next.file, tw_schema_name(own));
    if (own || !s->has_next)
        return true;
    if (filters_origin(&r->in->chosen))
        complain("%s is no recording, so it has no process or direction", s->next.file);
    else if (decodes(r->in) && !r->schema)
        suggest_schema(r, s);
    else
        return true;
    return false;
}

/* Reading */

static source *earliest_source(const reading *r)
{
    source *earliest = NULL;
    for (source *s = r->sources; s < r->sources + r->paths.gl_pathc; s++) {
        if (s->has_next && (!earliest || s->next.entry.time < earliest->next.entry.time))
            earliest = s;
    }
    return earliest;
}

static tw_message *decode(reading *r, frame *f, tw_error *error)
{
    if (f->schema)
        return tw_decode(f->schema, f->entry.data.data, f->entry.data.size, error);
    f->schema = r->schema;
    return decode_if_fitting(&r->fitter, f->schema, f->entry.data, error);
}

/* Returns whether to go on. */
static bool offer(reading *r, frame f)
{
    const input_plan *in = r->in;
    if (!passes_origin(&in->chosen, &f))
        return true;
    tw_error error = {0};
    if (decodes(in))
        f.message = decode(r, &f, &error);

    bool go_on = true;
    if (error.status == TW_OK ? passes_content(&in->chosen, f.message) : in->wants_bad) {
        go_on = in->visit(in->user, &f, &error);
        r->has_visited = true;
    }
    if (error.status != TW_OK) {
        complain_of_frame(&f, error.message);
        r->has_failed = true;
    }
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
    for (source *s = earliest_source(r); s && offer(r, s->next); s = earliest_source(r)) {
        if (s->size == 0) /* the next frame of a stream may be long in coming */
            (void)flush_output();
        count_progress(r, s->player.position - s->player.offset);
        source_advance(s);
    }
    clear_progress();
    if (!r->has_visited && (filters_content(&r->in->chosen) || filters_origin(&r->in->chosen)))
        complain("warning: no frame passed the filters");
}

int read_input(const input_plan *in, int path_count, char **paths)
{
    if (path_count == 0 && isatty(STDIN_FILENO))
        exit_with_usage("name a file to read, or pipe one in");
    reading r = {
        .in = in,
        .schema = in->schema ? schema_argument(in->schema) : NULL,
        .shows_progress = isatty(STDERR_FILENO) && !(in->prints_along && isatty(STDOUT_FILENO)),
    };
    open_sources(&r, path_count, paths);
    bool is_usable = true;
    for (size_t i = 0; i < r.paths.gl_pathc; i++)
        is_usable &= suits(&r, &r.sources[i]);
    if (is_usable)
        read_sources(&r);

    for (size_t i = 0; i < r.paths.gl_pathc; i++) {
        r.has_failed |= r.sources[i].has_failed;
        source_close(&r.sources[i]);
    }
    free(r.sources);
    globfree(&r.paths);
    fitter_reset(&r.fitter);
    tw_schema_free(r.schema);
    return !is_usable ? EXIT_USAGE : r.has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
