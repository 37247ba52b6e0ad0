/* A byte that picks the schema, then a message as JSON. */
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return NOT_FOR_CORPUS;
    tw_error error = {0};
    const tw_schema *schema = schema_numbered(data[0]);
    tw_message *message = tw_from_json(schema, NULL, (const char *)data + 1, size - 1, &error);
    REQUIRE(!message == (error.status != TW_OK), error.message);
    if (!message)
        return 0;
    exercise(message);

    /* What was accepted can be printed, and that is accepted too. */
    char *json = tw_to_json(tw_root(message), TW_JSON_TYPE, &error);
    REQUIRE(json, error.message);
    tw_message *copy = tw_from_json(schema, NULL, json, strlen(json), &error);
    REQUIRE(copy || error.status == TW_ERR_LIMIT, error.message);
    tw_message_free(copy);
    tw_free(json);
    tw_message_free(message);
    return 0;
}
