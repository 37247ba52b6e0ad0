/* tokenwire schema: layouts, their differences, and what is generated from them. */
#include <inttypes.h>
#include <limits.h>
#include <tokenwire/json.h>

#include "cli/command.h"
#include "cli/output.h"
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

typedef struct request {
    tw_schema **schemas;
    size_t schema_count;
    char **types; /* each is in the first schema */
    size_t type_count;
    const char *prefix;
    bool as_json;
} request;

static int list(const request *r)
{
    json_t *table = json_array();
    for (size_t i = 0; tw_schema_builtin(i); i++) {
        tw_schema *schema = schema_argument(tw_schema_builtin(i));
        json_int_t messages = 0;
        for (size_t k = 0; k < schema->record_count; k++)
            messages += tw_type_is_message(schema->records[k]);
        json_array_append_new(table,
                              json_pack("{ss sI}", "schema", schema->name, "messages", messages));
        tw_schema_free(schema);
    }
    print_report(json_pack("{so}", "schemas", table), r->as_json);
    return EXIT_SUCCESS;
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

static json_t *fields_of(const request *r)
{
    json_t *table = json_array();
    for (size_t i = 0; i < r->type_count; i++) {
        const tw_type *type = tw_schema_find(r->schemas[0], r->types[i]);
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

static int show(const request *r)
{
    print_report(r->type_count ? fields_of(r) : types_of(r->schemas[0]), r->as_json);
    return EXIT_SUCCESS;
}

static int diff(const request *r)
{
    json_t *report = diff_schemas(r->schemas[0], r->schemas[1]);
    bool compatible = json_is_true(json_object_get(report, "compatible"));
    print_report(report, r->as_json);
    return compatible ? EXIT_SUCCESS : EXIT_FOUND;
}

static int openapi(const request *r)
{
    tw_error error = {0};
    char *text = tw_openapi(r->schemas[0], (const char *const *)r->types, r->type_count, &error);
    if (!text) {
        complain("%s", error.message);
        return EXIT_FAILURE;
    }
    print_json_text(text);
    tw_free(text);
    return EXIT_SUCCESS;
}

static int structs(const request *r)
{
    tw_generate_structs((const tw_schema *const *)r->schemas, r->schema_count, r->prefix, stdout);
    return EXIT_SUCCESS;
}

typedef struct action {
    const char *name;
    size_t least_schemas, most_schemas;
    bool takes_types;
    int (*run)(const request *r);
} action;

static const action *find_action(const char *name)
{
    static const action actions[] = {
        {"list", 0, 0, false, list},        {"show", 1, 1, true, show},
        {"diff", 2, 2, false, diff},        {"openapi", 1, 1, true, openapi},
        {"c", 1, SIZE_MAX, false, structs},
    };
    for (size_t i = 0; name && i < TW_COUNT(actions); i++) {
        if (strcmp(name, actions[i].name) == 0)
            return &actions[i];
    }
    exit_with_usage("schema needs list, show, diff, openapi or c; see tokenwire schema --help");
}

static const char *prefix_argument(const char *text)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    if (!*text || *text <= '9' || text[strspn(text, allowed)])
        exit_with_usage("--prefix must be a C identifier, not \"%s\"", text);
    return text;
}

static int run_action(const action *a, request *r, char **names)
{
    r->schemas = allocate(r->schema_count, sizeof(tw_schema *));
    for (size_t i = 0; i < r->schema_count; i++)
        r->schemas[i] = schema_argument(names[i]);
    tw_error error = {0};
    for (size_t i = 0; i < r->type_count; i++)
        (void)tw_schema_require(r->schemas[0], tw_span_of(r->types[i]), &error);

    int status = EXIT_USAGE;
    if (error.status == TW_OK)
        status = a->run(r);
    else
        complain("%s", error.message);
    for (size_t i = 0; i < r->schema_count; i++)
        tw_schema_free(r->schemas[i]);
    free(r->schemas);
    return status;
}

int run_schema(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"prefix", required_argument, NULL, 'P'},
        LAST_OPTIONS,
    };
    request r = {.prefix = "tw"};
    for (int option; (option = next_option(argc, argv, options, help)) != -1;) {
        if (option == 'j')
            r.as_json = true;
        else
            r.prefix = prefix_argument(optarg);
    }
    const action *a = find_action(argv[optind]);
    char **operands = argv + optind + 1;
    size_t count = (size_t)(argc - optind - 1);
    r.schema_count = count < a->most_schemas ? count : a->most_schemas;
    r.types = operands + r.schema_count;
    r.type_count = count - r.schema_count;
    if (count < a->least_schemas || (r.type_count > 0 && !a->takes_types))
        exit_with_usage("schema %s has too %s arguments; see tokenwire schema --help", a->name,
                        r.type_count > 0 ? "many" : "few");
    return run_action(a, &r, operands);
}
