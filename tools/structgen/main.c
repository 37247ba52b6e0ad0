/* The build runs this to make <tokenwire/sglang.h> of the built-in schemas. */
#include <stdlib.h>

#include "structgen/structgen.h"

enum {
    MOST_SCHEMAS = 64,
};

static bool write_header(const char *path, tw_schema *const *schemas, size_t count)
{
    FILE *out = fopen(path, "w");
    if (!out)
        return false;
    tw_generate_structs((const tw_schema *const *)schemas, count, "tw", out);
    bool written = !ferror(out);
    return fclose(out) == 0 && written;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        (void)fprintf(stderr, "usage: structgen HEADER\n");
        return EXIT_FAILURE;
    }
    tw_schema *schemas[MOST_SCHEMAS];
    tw_error error = {0};
    size_t count = 0;
    for (; count < MOST_SCHEMAS && tw_schema_builtin(count); count++)
        schemas[count] = tw_schema_load(tw_schema_builtin(count), &error);

    bool ok = error.status == TW_OK && write_header(argv[1], schemas, count);
    if (error.status != TW_OK)
        (void)fprintf(stderr, "structgen: %s\n", error.message);
    else if (!ok)
        perror(argv[1]);
    while (count > 0)
        tw_schema_free(schemas[--count]);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
