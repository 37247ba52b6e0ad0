/* tokenwire schema: layouts, their differences, and what is generated from them. */
#include <inttypes.h>
#include <tokenwire/json.h>

#include "cli/command.h"
#include "cli/report.h"
#include "cli/schema_diff.h"
#include "schema/schema.h"
#include "structgen/structgen.h"

static const char help[] =
    "usage: tokenwire schema list                       the built-in schemas\n"
    "       tokenwire schema show SCHEMA [TYPE...]      its types, or the fields of these\n"
    "       tokenwire schema diff OLD NEW               what changed, and whether they can talk\n"
    "       tokenwire schema openapi SCHEMA [TYPE...]   an OpenAPI 3.1 document\n"
    "       tokenwire schema c SCHEMA...                a C header of structs; oldest first\n\n"
    "A SCHEMA is an SGLang release or a schema file.\n\n"
    "  --json            for list, show and diff: print JSON, not a table\n"
    "  --prefix NAME     for c: what opens every name (tw)\n\n"
    "Exit status of diff: 0 they can talk; 3 they cannot.\n\n"
    "Examples:\n"
    "  tokenwire schema show 1.0.1 AbortReq\n"
    "  tokenwire schema diff 0.5.18 1.0.1\n"
    "  tokenwire schema c --prefix app app.json > app_messages.h\n";

static json_t *builtins(void)
{
    json_t *table = json_array();
    for (size_t i = 0; tw_schema_builtin(i); i++) {
        const tw_schema *schema = schema_argument(tw_schema_builtin(i));
        json_int_t messages = 0;
        for (size_t k = 0; k < schema->record_count; k++)
            messages += tw_type_is_message(schema->records[k]);
        json_array_append_new(table,
                              json_pack("{ss sI}", "schema", schema->name, "messages", messages));
    }
    return json_pack("{so}", "schemas", table);
}

static json_t *types_of(const tw_schema *schema)
{
    json_t *table = json_array();
    for (size_t i = 0; i < schema->record_count; i++) {
        const tw_type *type = schema->records[i];
        json_array_append_new(table,
                              json_pack("{ss sb sI so}", "type", tw_type_name(type), "message",
                                        tw_type_is_message(type), "fields", (json_int_t)type->count,
                                        "fingerprint",
                                        json_sprintf("%012" PRIx64, tw_type_fingerprint(type))));
    }
    return json_pack("{so}", "types", table);
}

static json_t *fields_of(const tw_schema *schema, char **types)
{
    json_t *table = json_array();
    for (; *types; types++) {
        const tw_type *type = tw_schema_find(schema, *types);
        for (size_t k = 0; k < type->count; k++) {
            const tw_field *field = tw_type_field(type, k);
            json_array_append_new(table,
                                  json_pack("{ss sI ss sb ss}", "type", tw_type_name(type), "index",
                                            (json_int_t)k, "field", field->name, "required",
                                            field->required, "annotation", field->annotation));
        }
    }
    return json_pack("{so}", "fields", table);
}

/* The schema that the first name stands for, which must have the types that follow. */
static const tw_schema *schema_with_types(char **names)
{
    const tw_schema *schema = schema_argument(*names);
    tw_error error = {0};
    while (*++names) {
        if (!tw_schema_require(schema, tw_span_of(*names), &error))
            exit_with_usage("%s", error.message);
    }
    return schema;
}

static void print_openapi(words names)
{
    tw_error error = {0};
    char *text = present(tw_openapi(schema_with_types(names.items),
                                    (const char *const *)names.items + 1, names.count - 1, &error));
    print_json_text(text);
    tw_free(text);
}

static void print_structs(words names, const char *prefix)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    if (*prefix <= '9' || prefix[strspn(prefix, allowed)])
        exit_with_usage("--prefix must be a C identifier, not \"%s\"", prefix);
    const tw_schema **schemas = allocate(names.count, sizeof(tw_schema *));
    for (size_t i = 0; i < names.count; i++)
        schemas[i] = schema_argument(names.items[i]);
    tw_generate_structs(schemas, names.count, prefix, stdout);
    free(schemas);
}

/* Whether the operands start with this action. If so, it takes from `least` to `most` more. */
static bool asks(words operands, const char *action, size_t least, size_t most)
{
    if (operands.count == 0 || strcmp(operands.items[0], action) != 0)
        return false;
    if (operands.count - 1 < least || operands.count - 1 > most)
        exit_with_usage("schema %s has too %s arguments; see tokenwire schema --help", action,
                        operands.count - 1 > most ? "many" : "few");
    return true;
}

int run_schema(int argc, char **argv)
{
    const char *prefix = "tw";
    bool as_json = false, is_compatible = true;
    const command_option options[] = {
        {"json", .flag = &as_json}, {"prefix", .value = &prefix}, {0}};
    const words operands = parse_options(argc, argv, options, help);
    const words names = {operands.items + 1, operands.count - 1};

    if (asks(operands, "list", 0, 0)) {
        print_report(builtins(), as_json);
    } else if (asks(operands, "show", 1, SIZE_MAX)) {
        const tw_schema *schema = schema_with_types(names.items);
        print_report(names.count > 1 ? fields_of(schema, names.items + 1) : types_of(schema),
                     as_json);
    } else if (asks(operands, "diff", 2, 2)) {
        json_t *report =
            diff_schemas(schema_argument(names.items[0]), schema_argument(names.items[1]));
        is_compatible = json_is_true(json_object_get(report, "compatible"));
        print_report(report, as_json);
    } else if (asks(operands, "openapi", 1, SIZE_MAX)) {
        print_openapi(names);
    } else if (asks(operands, "c", 1, SIZE_MAX)) {
        print_structs(names, prefix);
    } else {
        exit_with_usage("schema needs list, show, diff, openapi or c; see tokenwire schema --help");
    }
    return is_compatible ? EXIT_SUCCESS : EXIT_FOUND;
}
