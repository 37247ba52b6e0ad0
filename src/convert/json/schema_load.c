/* Finds the text of a schema: built in, or in a file. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "convert/json/builtin.h"
#include "message/message.h"
#include "message/path.h"

enum {
    LARGEST_FILE = 64 << 20,
    CHUNK = 64 << 10,
};

const char *tw_schema_builtin(size_t index)
{
    const tw_builtin *builtin = tw_builtins;
    for (; builtin->name && index > 0; index--)
        builtin++;
    return builtin->name;
}

static bool cannot_read(int code, tw_error *error)
{
    char reason[64], releases[128] = "";
    for (const tw_builtin *builtin = tw_builtins; builtin->name; builtin++) {
        size_t used = strlen(releases);
        (void)snprintf(releases + used, sizeof releases - used, "%s%s", used ? ", " : "",
                       builtin->name);
    }
    return TW_FAIL(error, TW_ERR_SYSTEM, 0,
                   "neither a built-in schema (%s) nor a readable file (%s)", releases,
                   strerror_r(code, reason, sizeof reason));
}

static bool read_file(const char *path, tw_writer *w)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return cannot_read(errno, w->error);
    size_t got = CHUNK;
    while (got == CHUNK && tw_reserve(w, CHUNK)) {
        got = fread(w->pos, 1, CHUNK, file);
        w->pos += got;
    }
    if (ferror(file))
        cannot_read(errno, w->error);
    (void)fclose(file);
    return tw_writer_finish(w);
}

tw_schema *tw_schema_load(const char *release_or_path, tw_error *error)
{
    if (error->status != TW_OK)
        return NULL;
    for (const tw_builtin *builtin = tw_builtins; builtin->name; builtin++) {
        if (strcmp(builtin->name, release_or_path) == 0)
            return tw_schema_parse((const char *)builtin->text.data, builtin->text.size, error);
    }

    tw_writer text = tw_writer_on_heap(LARGEST_FILE, error);
    tw_schema *schema = NULL;
    if (read_file(release_or_path, &text))
        schema = tw_schema_parse((const char *)text.start, tw_writer_size(&text), error);
    if (!schema)
        tw_path_blame(&(tw_path){0}, tw_span_of(release_or_path), false, error);
    free(text.start);
    return schema;
}
