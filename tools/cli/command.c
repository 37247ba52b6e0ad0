#include "cli/command.h"

#include <errno.h>
#include <stdarg.h>

#include "base/settings.h"
#include "cli/output.h"

static const char *const transports[] = {
    [TW_FORMAT_PICKLE] = "pickle",
    [TW_FORMAT_MSGPACK] = "msgpack",
    [TW_FORMAT_NATIVE] = "native",
};

void exit_with_usage(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vcomplain(format, arguments);
    va_end(arguments);
    exit(EXIT_USAGE);
}

int next_option(int argc, char **argv, const struct option *options, const char *help)
{
    int option = getopt_long(argc, argv, ":h", options, NULL);
    if (option == ':')
        exit_with_usage("%s needs a value", argv[optind - 1]);
    if (option == '?' && optopt && strncmp(argv[optind - 1], "--", 2) != 0)
        exit_with_usage("there is no option -%c; see tokenwire %s --help", optopt, argv[0]);
    if (option == '?')
        exit_with_usage("there is no option %s; see tokenwire %s --help", argv[optind - 1],
                        argv[0]);
    if (option == 'h') {
        (void)fputs(help, stdout);
        exit(finish_output(EXIT_SUCCESS));
    }
    return option;
}

tw_limits limits_setting(void)
{
    tw_limits limits = TW_DEFAULT_LIMITS;
    tw_error error = {0};
    if (!tw_read_limits(&limits, &error))
        exit_with_usage("%s", error.message);
    return limits;
}

tw_schema *schema_argument(const char *release_or_path)
{
    if (!release_or_path)
        exit_with_usage("--schema is needed; `tokenwire schema list` names the built-in ones");
    tw_error error = {0};
    tw_schema *schema = tw_schema_load(release_or_path, &error);
    if (!schema)
        exit_with_usage("%s", error.message);
    tw_schema_set_limits(schema, limits_setting());
    return schema;
}

tw_format transport_argument(const char *name)
{
    for (tw_format format = TW_FORMAT_PICKLE; format <= TW_FORMAT_NATIVE; format++) {
        if (strcmp(name, transports[format]) == 0)
            return format;
    }
    exit_with_usage("--transport must be pickle, msgpack or native, not \"%s\"", name);
}

const char *transport_name(tw_format format)
{
    return transports[format];
}

unsigned number_argument(const char *option, const char *text, unsigned most)
{
    char *end;
    errno = 0;
    unsigned long number = strtoul(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno || number > most)
        exit_with_usage("%s must be a whole number up to %u, not \"%s\"", option, most, text);
    return (unsigned)number;
}

void *present(void *memory)
{
    if (!memory) {
        complain("out of memory");
        exit(EXIT_FAILURE);
    }
    return memory;
}

void *allocate(size_t count, size_t item_size)
{
    return present(calloc(count ? count : 1, item_size ? item_size : 1));
}
