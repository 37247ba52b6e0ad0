#include "cli/source.h"

#include <errno.h>
#include <sys/stat.h>

#include "cli/output.h"

bool is_named_as_recording(const char *path)
{
    const char *suffix = strrchr(path, '.');
    return suffix && strcasecmp(suffix, TW_RECORDING_SUFFIX) == 0;
}

static void take_description(source *s, const tw_entry *entry, tw_error *error)
{
    tw_named *known = present(tw_names_add(&s->shelf->schemas, entry->data));
    if (!known->pointer)
        known->pointer = tw_schema_parse((const char *)entry->data.data, entry->data.size, error);
    if (known->pointer)
        tw_schema_set_limits(known->pointer, s->shelf->limits);
    s->next.schema = known->pointer;
    s->next.process = present(tw_arena_copy(&s->shelf->arena, entry->label));
    s->next.pid = s->player.pid;
}

static void read_frame(source *s)
{
    frame *f = &s->next;
    tw_error error = {0};
    s->has_next = tw_player_next(&s->player, &f->entry, &error);
    if (s->has_next && f->entry.kind == TW_ENTRY_SOURCE) {
        take_description(s, &f->entry, &error);
        s->has_next = tw_player_next(&s->player, &f->entry, &error);
    }
    f->offset = s->player.offset;
    if (s->has_next && f->entry.kind == TW_ENTRY_FULL)
        s->has_next = TW_FAIL(&error, TW_ERR_LIMIT, 0,
                              "the recording reached its size cap, so later frames are missing");
    if (!s->player.is_recording && is_named_as_recording(f->file))
        s->has_next = TW_FAIL(&error, TW_ERR_MALFORMED, 0,
                              "this is not a recording: it is empty, or its start is damaged");
    if (error.status == TW_OK)
        return;
    complain_of_frame(f, error.message);
    if (f->index == 0 && !s->player.is_recording && !is_named_as_recording(f->file) &&
        error.status != TW_ERR_SYSTEM)
        report_unread("%s may be neither a recording nor a .frames file", f->file);
}

void source_advance(source *s)
{
    s->next.index++;
    read_frame(s);
}

/* Reads on from the player's position. */
static void open_file(source *s, bool is_stdin)
{
    FILE *file = s->player.file = is_stdin ? stdin : fopen(s->next.file, "rbe");
    s->shelf->open_count += file != NULL;
    s->has_next = false;
    if (file && (s->player.position == 0 || fseeko(file, (off_t)s->player.position, SEEK_SET) == 0))
        read_frame(s);
    else
        report_unread("%s: %s", s->next.file, strerror(errno));
}

source *source_open(shelf *home, const char *path)
{
    const bool is_stdin = strcmp(path, "-") == 0;
    source *s = present(tw_arena_alloc(&home->arena, 1, sizeof *s));
    *s = (source){.player.max_frame = home->limits.max_frame, .shelf = home};
    s->next.file =
        is_stdin ? "standard input" : present(tw_arena_copy(&home->arena, tw_span_of(path)));
    open_file(s, is_stdin);
    if (s->player.file && s->player.position == 0 && feof(s->player.file) &&
        !is_named_as_recording(path))
        complain("warning: %s is empty", s->next.file);
    struct stat status;
    if (s->player.file && fstat(fileno(s->player.file), &status) == 0 && S_ISREG(status.st_mode))
        s->size = (uint64_t)status.st_size;
    return s;
}

void source_rest(source *s)
{
    FILE *file = s->player.file;
    if (!file || (s->has_next && (file == stdin || s->size == 0)))
        return;
    if (file != stdin)
        (void)fclose(file);
    s->player.file = NULL;
    s->shelf->open_count--;
    tw_player_reset(&s->player);
}

bool source_wake(source *s)
{
    if (s->player.file)
        return true;
    open_file(s, false);
    if (!s->has_next)
        complain_of_frame(&s->next, "the file changed while it was read");
    return s->has_next;
}

void shelf_reset(shelf *home)
{
    for (size_t i = 0; i < home->schemas.capacity; i++)
        tw_schema_free(home->schemas.slots[i].pointer);
    tw_names_reset(&home->schemas);
    tw_arena_reset(&home->arena);
}
