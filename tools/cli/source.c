#include "cli/source.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "cli/output.h"

static void take_description(source *s, const tw_entry *entry, tw_error *error)
{
    (void)snprintf(s->process, sizeof s->process, "%.*s", TW_SHOW(entry->label));
    s->schema = tw_schema_parse((const char *)entry->data.data, entry->data.size, error);
    s->next.schema = s->schema;
    s->next.process = s->process;
    s->next.pid = s->player.pid;
}

static void explain_end(source *s, const tw_error *error)
{
    const frame *f = &s->next;
    if (error->status == TW_ERR_TRUNCATED && s->player.is_recording) {
        complain("warning: %s: %s; the %" PRIu64 " frames before that were read", f->file,
                 error->message, s->frames);
        return;
    }
    complain_of_frame(f, error->message);
    if (s->frames == 0 && !s->player.is_recording && error->status != TW_ERR_SYSTEM)
        complain("%s may be neither a recording nor a .frames file", f->file);
    s->has_failed = true;
}

void source_advance(source *s)
{
    frame *f = &s->next;
    tw_error error = {0};
    s->has_next = false;
    while (!s->has_next && tw_player_next(&s->player, &f->entry, &error)) {
        if (f->entry.kind == TW_ENTRY_SOURCE)
            take_description(s, &f->entry, &error);
        else if (f->entry.kind == TW_ENTRY_FULL)
            complain("warning: %s reached its size cap, so later frames are missing", f->file);
        else
            s->has_next = true;
    }
    f->index = s->frames;
    f->offset = s->player.offset;
    s->frames += s->has_next;
    if (error.status != TW_OK)
        explain_end(s, &error);
}

void source_open(source *s, const char *path)
{
    bool is_stdin = strcmp(path, "-") == 0;
    FILE *file = is_stdin ? stdin : fopen(path, "rbe");
    *s = (source){.next.file = is_stdin ? "standard input" : path, .player.file = file};
    if (!file) {
        complain("%s: %s", path, strerror(errno));
        s->has_failed = true;
        return;
    }
    struct stat status;
    if (fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode))
        s->size = (uint64_t)status.st_size;
    source_advance(s);
}

void source_close(source *s)
{
    if (s->player.file && s->player.file != stdin)
        (void)fclose(s->player.file);
    tw_player_reset(&s->player);
    tw_schema_free(s->schema);
}
