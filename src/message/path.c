#include "message/path.h"

#include <inttypes.h>
#include <stdio.h>

#include "schema/describe.h"

enum {
    LONGEST_NAME = 60,
};

static bool prepend(tw_path *path, const char *step)
{
    size_t size = strlen(step);
    path->cut |= size >= sizeof path->text - path->size;
    if (!path->cut) {
        memmove(path->text + size, path->text, path->size);
        path->size += size;
        for (size_t i = 0; i < size; i++)
            path->text[i] = step[i];
    }
    return false;
}

bool tw_path_name(tw_path *path, tw_span name)
{
    char step[LONGEST_NAME + 2] = ".";
    if (name.size > 0)
        memcpy(step + 1, name.data, name.size < LONGEST_NAME ? name.size : LONGEST_NAME);
    return prepend(path, step);
}

bool tw_path_index(tw_path *path, size_t index)
{
    char step[32];
    (void)snprintf(step, sizeof step, "[%zu]", index);
    return prepend(path, step);
}

bool tw_path_key(tw_path *path, const tw_token *key, size_t index)
{
    char step[32];
    if (key->family == TW_STR)
        return tw_path_name(path, key->bytes);
    if (key->family != TW_INT)
        (void)snprintf(step, sizeof step, "[item %zu]", index);
    else if (key->negative)
        (void)snprintf(step, sizeof step, "[%" PRId64 "]", key->i);
    else
        (void)snprintf(step, sizeof step, "[%" PRIu64 "]", key->u);
    return prepend(path, step);
}

bool tw_path_blame(const tw_path *path, tw_span root, bool with_offset, tw_error *error)
{
    const tw_error cause = *error;
    char where[40] = "";
    if (with_offset)
        (void)snprintf(where, sizeof where, " (at byte %zu)", cause.offset);
    tw_error_clear(error);
    tw_error_set(error, cause.status, cause.offset, "%.*s%s%.*s: %s%s", TW_SHOW(root),
                 path->cut ? ".." : "", (int)path->size, path->text, cause.message, where);

    /* Names come from the peer, and the message may go to a terminal. */
    for (char *c = error->message; *c; c++) {
        if (*c < ' ' || *c > '~')
            *c = '?';
    }
    return false;
}

bool tw_fail_mismatch(tw_error *error, size_t offset, const tw_type *type, tw_span got)
{
    return TW_FAIL(error, TW_ERR_TYPE, offset, "expected %s, got %.*s", tw_describe(type).text,
                   TW_SHOW(got));
}
