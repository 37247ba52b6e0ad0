/* A schema in the shape of SGLang's batches, for the tests of fast paths. */
#ifndef TW_TESTS_MESSAGE_BATCHES_H
#define TW_TESTS_MESSAGE_BATCHES_H

#include "messages.h"

#define OR_NIL(type) "{'union': [" type ", 'nil']}"
#define LIST(type) "{'list': " type "}"
#define OPTIONAL(name, type) "{'name': '" name "', 'type': " OR_NIL(type) ", 'default': null}"

static inline int make_batch_schema(__attribute__((unused)) void **state)
{
    tw_error error = {0};
    /* clang-format off */
    schema = parse_schema(SCHEMA_OF(
        "'t.Mood': {'kind': 'enum', 'module': 't', 'members': {'UP': 1, 'DOWN': 2}},"
        "'t.Times': {'kind': 'record', 'module': 't', 'fields': ["
            "{'name': 'wait', 'type': 'float', 'default': 0.5}," OPTIONAL("end", "'float'") "]},"
        "'t.Row': {'kind': 'record', 'module': 't', 'fields': ["
            "{'name': 'count', 'type': 'int'}," OPTIONAL("times", "{'ref': 't.Times'}") ","
            OPTIONAL("done", "'bool'") "," OPTIONAL("note", "'str'") "]},"
        "'t.Batch': {'kind': 'record', 'module': 't', 'message': true, 'tag': 'Batch', 'fields': ["
            OPTIONAL("ids", LIST("'str'")) ","
            OPTIONAL("rows", LIST(OR_NIL("{'ref': 't.Row'}"))) ","
            OPTIONAL("scores", LIST(LIST(OR_NIL("'float'")))) ","
            OPTIONAL("stats", "'wrapped'") ","
            OPTIONAL("counts", LIST("'int'")) ","
            OPTIONAL("moods", LIST("{'ref': 't.Mood'}")) ","
            OPTIONAL("tokens", LIST("'array'")) ","
            OPTIONAL("flat", "'array'") ","
            OPTIONAL("reasons", LIST(OR_NIL("{'dict': ['str', 'int']}"))) ","
            OPTIONAL("details", LIST(OR_NIL(LIST("{'dict': ['str', 'int']}")))) ","
            OPTIONAL("flags", "{'set': 'bool'}") ","
            "{'name': 'extra', 'type': 'any', 'default': null}]}"), &error);
    /* clang-format on */
    assert_string_equal(error.message, "");
    return 0;
}

#endif
