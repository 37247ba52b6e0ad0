#include "cli/fit.h"

#include "cli/command.h"
#include "cli/output.h"
#include "message/view.h"

/* Whether each struct that goes by position has all of its fields, and no more. */
static bool is_complete(tw_value value)
{
    if (tw_embedded_at(value))
        return true;
    tw_view view = tw_look(value);
    bool is_struct = view.kind == TW_VALUE_STRUCT;
    if (is_struct && view.token.family == TW_ARRAY && view.token.count != view.type->count)
        return false;
    bool lists_structs = view.kind == TW_VALUE_LIST && view.type &&
                         tw_has_option(view.type->members[0].type, TW_KIND_RECORD);
    if (!is_struct && !lists_structs)
        return true;
    for (tw_cursor c = tw_view_items(&view); tw_next(&c);) {
        if (!is_complete(c.value))
            return false;
    }
    return true;
}

static bool is_short(tw_message *message)
{
    return message->format == TW_FORMAT_MSGPACK && message->pickle.size == 0 &&
           !is_complete(message->root);
}

void cast_votes(fitter *f, tw_span bytes)
{
    for (; f->count < MOST_BUILTINS && tw_schema_builtin(f->count); f->count++)
        f->schemas[f->count] = schema_argument(tw_schema_builtin(f->count));
    for (size_t i = 0; i < f->count; i++) {
        tw_message *message = tw_decode(f->schemas[i], bytes.data, bytes.size, &(tw_error){0});
        f->votes[i] += message && !is_short(message);
        tw_message_free(message);
    }
}

schema_names count_votes(fitter *f)
{
    size_t most = 1;
    for (size_t i = 0; i < f->count; i++)
        most = f->votes[i] > most ? f->votes[i] : most;
    schema_names names = {""};
    for (size_t i = 0; i < f->count; i++) {
        size_t used = strlen(names.text);
        if (f->votes[i] == most)
            (void)snprintf(names.text + used, sizeof names.text - used, "%s%s", used ? " or " : "",
                           tw_schema_name(f->schemas[i]));
        f->votes[i] = 0;
    }
    return names;
}

tw_message *decode_if_fitting(fitter *f, const tw_schema *schema, tw_span bytes, tw_error *error)
{
    tw_error cause = {0};
    tw_message *message = tw_decode(schema, bytes.data, bytes.size, &cause);
    if (message && !is_short(message))
        return message;

    cast_votes(f, bytes);
    const schema_names fitting = count_votes(f);
    if (message && !*fitting.text) {
        if (!f->has_warned)
            complain(
                "warning: a %s leaves fields out, which are shown with their defaults, or has "
                "more, "
                "which are not shown; if the sender's release is not %s, the names may be wrong",
                tw_type_name(message->type), tw_schema_name(schema));
        f->has_warned = true;
        return message;
    }
    if (message)
        tw_error_set(&cause, TW_ERR_SCHEMA, 0, "this %s has fewer or more fields than in schema %s",
                     tw_type_name(message->type), tw_schema_name(schema));
    tw_error_set(error, cause.status, cause.offset, "%.300s%s%s", cause.message,
                 *fitting.text ? "; it fits --schema " : "", fitting.text);
    tw_message_free(message);
    return NULL;
}

void fitter_reset(fitter *f)
{
    while (f->count > 0)
        tw_schema_free(f->schemas[--f->count]);
}
