/* tokenwire encode: JSON to a .frames file. */
#include <errno.h>
#include <unistd.h>

#include "base/settings.h"
#include "cli/command.h"
#include "cli/frame.h"
#include "cli/interpreter.h"

static const char help[] =
    "usage: tokenwire encode [--schema SCHEMA] [--transport NAME] [FILE...]\n\n"
    "Turns the JSON that decode prints into a .frames file on standard output. A field that is\n"
    "left out takes its default. With no FILE, or -, it reads standard input.\n\n"
    "  --schema SCHEMA   an SGLang release or a schema file; by default the installed SGLang\n"
    "  --transport NAME  pickle, msgpack or native; by default what SGLANG_USE_PICKLE_IPC and\n"
    "                    TOKENWIRE select, which is pickle if they are unset\n\n"
    "Examples:\n"
    "  echo '{\"$type\": \"AbortReq\", \"rid\": \"7f3a\"}' |\n"
    "    tokenwire encode --schema 1.0.1 > abort.frames\n"
    "  tokenwire encode --schema 1.0.1 edited.json | tokenwire replay ipc://input\n";

typedef struct encoding {
    const tw_schema *schema;
    tw_format format;

    FILE *file;
    const char *name;
    size_t line; /* of the next byte */
} encoding;

/* One byte at a time, so that jansson takes nothing of the next value. */
static size_t feed(void *buffer, size_t capacity, void *user)
{
    (void)capacity;
    encoding *e = user;
    int byte = getc_unlocked(e->file);
    if (byte == EOF)
        return 0;
    e->line += byte == '\n';
    *(uint8_t *)buffer = (uint8_t)byte;
    return 1;
}

static void fail(const encoding *e, size_t line, const char *what)
{
    report_unread("%s: line %zu: %s", e->name, line, what);
}

/* Passes over white space and byte-order marks, which joined files have in their middle too.
 * Returns whether a value follows. */
static bool find_value(encoding *e)
{
    for (int byte; !ferror(e->file) && (byte = getc(e->file)) != EOF;) {
        if (byte == '{' || byte == '[')
            return ungetc(byte, e->file) != EOF;
        e->line += byte == '\n';
        bool is_space = byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
        if (is_space || (byte == 0xef && getc(e->file) == 0xbb && getc(e->file) == 0xbf))
            continue;
        fail(e, e->line,
             byte >= 0xfe ? "this is UTF-16; save it as UTF-8" : "expected a JSON object");
        return false;
    }
    if (ferror(e->file))
        fail(e, e->line, strerror(errno));
    return false;
}

/* `place` says which item of an array it is. */
static void write_frame(const encoding *e, json_t *object, size_t line, const char *place)
{
    size_t size;
    tw_error error = {0};
    tw_message *message = message_from_json(e->schema, object, &error);
    void *bytes = tw_encode(message, e->format, &size, &error);
    if (!bytes || size > UINT32_MAX) {
        report_unread("%s: line %zu: %s%s", e->name, line, place,
                      bytes ? "a .frames file cannot hold a frame of 4 GiB" : error.message);
    } else {
        (void)fwrite(&(uint32_t){(uint32_t)size}, sizeof(uint32_t), 1, stdout);
        (void)fwrite(bytes, 1, size, stdout);
    }
    tw_free(bytes);
    tw_message_free(message);
}

static void encode_stream(encoding *e)
{
    const size_t flags = JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES;
    e->line = 1;
    while (flush_output() && find_value(e)) {
        size_t line = e->line;
        json_error_t failure;
        json_t *json = json_load_callback(feed, e, flags, &failure);
        if (!json) { /* and nothing tells where the next value starts */
            fail(e, line + (failure.line > 0 ? (size_t)failure.line - 1 : 0), failure.text);
            return;
        }
        if (json_is_object(json))
            write_frame(e, json, line, "");
        for (size_t i = 0; i < json_array_size(json); i++) {
            char place[32];
            (void)snprintf(place, sizeof place, "item %zu: ", i);
            write_frame(e, json_array_get(json, i), line, place);
        }
        json_decref(json);
    }
}

static void encode_file(encoding *e, const char *path)
{
    bool is_stdin = strcmp(path, "-") == 0;
    e->name = is_stdin ? "standard input" : path;
    e->file = is_stdin ? stdin : fopen(path, "rbe");
    if (!e->file) {
        report_unread("%s: %s", path, strerror(errno));
        return;
    }
    encode_stream(e);
    if (!is_stdin)
        (void)fclose(e->file);
}

static tw_format transport_of_environment(void)
{
    tw_format format;
    tw_error error = {0};
    if (!tw_read_format(&format, &error))
        exit_with_usage("%s", error.message);
    return format;
}

int run_encode(int argc, char **argv)
{
    const char *schema = NULL, *transport = NULL;
    const command_option options[] = {
        {"schema", .value = &schema}, {"transport", .value = &transport}, {0}};
    const words paths = parse_options(argc, argv, options, help);
    encoding e = {.format = transport ? transport_argument(transport) : transport_of_environment()};
    if (isatty(STDOUT_FILENO))
        exit_with_usage("frames are not for a terminal; send them to a file or a pipe");

    e.schema = schema_argument(schema_or_installed(schema));
    if (paths.count == 0)
        encode_file(&e, "-");
    for (size_t i = 0; i < paths.count; i++)
        encode_file(&e, paths.items[i]);
    return EXIT_SUCCESS;
}
