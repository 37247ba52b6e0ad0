#include "cli/command.h"

#include <errno.h>
#include <getopt.h>

#include "base/names.h"
#include "base/settings.h"

enum {
    MOST_OPTIONS = 16,
    FIRST_OPTION = 256, /* what getopt_long gives for it, which is no letter */
};

static const char *const transports[] = {
    [TW_FORMAT_PICKLE] = "pickle",
    [TW_FORMAT_MSGPACK] = "msgpack",
    [TW_FORMAT_NATIVE] = "native",
};

static void store(const command_option *option, int argc)
{
    static tw_arena lists;
    words *list = option->values;
    if (list && !list->items)
        list->items = present(tw_arena_alloc(&lists, (size_t)argc, sizeof *list->items));
    if (list)
        list->items[list->count++] = optarg;
    else if (option->flag)
        *option->flag = true;
    else if (option->once && *option->value)
        exit_with_usage("--%s is given twice", option->name);
    else
        *option->value = optarg;
}

words parse_options(int argc, char **argv, const command_option *options, const char *help)
{
    struct option table[MOST_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0; i < MOST_OPTIONS && options[i].name; i++)
        table[i + 1] =
            (struct option){options[i].name, options[i].flag ? no_argument : required_argument,
                            NULL, FIRST_OPTION + i};
    int found;
    optind = 0;
    while ((found = getopt_long(argc, argv, ":h", table, NULL)) >= FIRST_OPTION)
        store(&options[found - FIRST_OPTION], argc);
    if (found == -1)
        return (words){argv + optind, (size_t)(argc - optind)};

    const char *last = argv[optind - 1], letter[] = {'-', (char)optopt, '\0'};
    if (found == ':')
        exit_with_usage("%s needs a value", last);
    if (found == '?')
        exit_with_usage("there is no option %s; see tokenwire %s --help",
                        optopt && strncmp(last, "--", 2) != 0 ? letter : last, argv[0]);
    (void)fputs(help, stdout);
    exit(finish_output(EXIT_SUCCESS));
}

tw_limits limits_setting(void)
{
    tw_limits limits = TW_DEFAULT_LIMITS;
    tw_error error = {0};
    if (!tw_read_limits(&limits, &error))
        exit_with_usage("%s", error.message);
    return limits;
}

const tw_schema *schema_argument(const char *release_or_path)
{
    static tw_names loaded;
    tw_named *known = present(tw_names_add(&loaded, tw_span_of(release_or_path)));
    if (known->pointer)
        return known->pointer;
    tw_error error = {0};
    known->pointer = tw_schema_load(release_or_path, &error);
    if (!known->pointer)
        exit_with_usage("%s", error.message);
    tw_schema_set_limits(known->pointer, limits_setting());
    return known->pointer;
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
