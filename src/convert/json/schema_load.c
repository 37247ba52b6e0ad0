/* Finds the text of a schema: built in, or in a file. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "convert/json/builtin.h"
#include "message/message.h"
#include "message/path.h"

enum {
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

tw_span tw_schema_text(const char *release_or_path, tw_writer *w)
{
    for (const tw_builtin *builtin = tw_builtins; builtin->name; builtin++) {
        if (strcmp(builtin->name, release_or_path) == 0)
            return builtin->text;
    }
    FILE *file = fopen(release_or_path, "rbe");
    for (size_t got = CHUNK; file && got == CHUNK && tw_reserve(w, CHUNK); w->pos += got)
        got = fread(w->pos, 1, CHUNK, file);
    if (!file || ferror(file))
        cannot_read(errno, w->error);
    if (file)
        (void)fclose(file);
    return tw_writer_finish(w) ? tw_written(w) : (tw_span){0};
}

tw_schema *tw_schema_load(const char *release_or_path, tw_error *error)
{
    if (error->status != TW_OK)
        return NULL;
    tw_writer w = tw_writer_on_heap(TW_LARGEST_SCHEMA, error);
    const tw_span text = tw_schema_text(release_or_path, &w);
    tw_schema *schema = tw_schema_parse((const char *)text.data, text.size, error);
    if (!schema)
        tw_path_blame(&(tw_path){0}, tw_span_of(release_or_path), false, error);
    free(w.start);
    return schema;
}
