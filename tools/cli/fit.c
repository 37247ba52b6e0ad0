#include "cli/fit.h"

#include "cli/command.h"
#include "message/message.h"

static bool is_whole(const tw_message *message)
{
    return message && !message->has_left_out && !message->has_skipped;
}

uint64_t fitting_schemas(tw_span bytes)
{
    uint64_t schemas = 0;
    for (size_t i = 0; tw_schema_builtin(i); i++) {
        tw_message *message = tw_decode(schema_argument(tw_schema_builtin(i)), bytes.data,
                                        bytes.size, &(tw_error){0});
        schemas |= (uint64_t)is_whole(message) << i;
        tw_message_free(message);
    }
    return schemas;
}

const char *suggestion_of(uint64_t schemas)
{
    static char text[160];
    for (text[0] = '\0'; schemas; schemas &= schemas - 1) {
        const size_t used = strlen(text);
        (void)snprintf(text + used, sizeof text - used, "%s%s",
                       used ? " or " : "; it fits --schema ",
                       tw_schema_builtin((size_t)__builtin_ctzll(schemas)));
    }
    return text;
}

tw_message *decode_if_fitting(const tw_schema *schema, tw_span bytes, tw_error *error)
{
    static bool has_warned;
    tw_error cause = {0};
    tw_message *message = tw_decode(schema, bytes.data, bytes.size, &cause);
    if (is_whole(message))
        return message;

    const uint64_t fitting = fitting_schemas(bytes);
    if (message && !fitting) {
        if (message->has_left_out && !has_warned)
            complain("warning: a %s leaves fields out, which are shown with their defaults; if the "
                     "sender's release is not %s, the names may be wrong",
                     tw_type_name(message->type), tw_schema_name(schema));
        has_warned |= message->has_left_out;
        return message;
    }
    if (message)
        tw_error_set(&cause, TW_ERR_SCHEMA, 0, "this %s has %s fields than in schema %s",
                     tw_type_name(message->type), message->has_skipped ? "more" : "fewer",
                     tw_schema_name(schema));
    tw_error_set(error, cause.status, cause.offset, "%.300s%s", cause.message,
                 suggestion_of(fitting));
    tw_message_free(message);
    return NULL;
}
