/* A schema file, and perhaps a zero byte and a frame to read by it. */
#include "support.h"

static void use_types(const tw_schema *schema)
{
    tw_free(tw_openapi(schema, NULL, 0, &(tw_error){0}));
    for (size_t i = 0; tw_schema_type(schema, i); i++) {
        tw_builder *defaults = tw_builder_new(schema, tw_type_name(tw_schema_type(schema, i)));
        tw_message *message = tw_builder_finish(defaults, &(tw_error){0});
        exercise(message);
        tw_message_free(message);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t text_size = strnlen((const char *)data, size);
    tw_error error = {0};
    tw_schema *schema = tw_schema_parse((const char *)data, text_size, &error);
    REQUIRE(!schema == (error.status != TW_OK), error.message);
    if (!schema)
        return 0;
    tw_schema_set_limits(schema, (tw_limits){MAX_FRAME, TW_DEFAULT_LIMITS.max_depth});
    use_types(schema);
    if (text_size < size)
        exercise_frame(schema, (tw_span){data + text_size + 1, size - text_size - 1});
    tw_schema_free(schema);
    return 0;
}
