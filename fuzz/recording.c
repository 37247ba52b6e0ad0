/* A byte that picks one of the command's readers, then a recording or a .frames file. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cli/command.h"
#include "support.h"

/* After a bad frame the command would load every release, to see if one fits. That takes as long
 * as a hundred inputs do. */
/* NOLINTNEXTLINE(*-reserved-identifier,cert-dcl*,misc-use-internal-linkage) */
const char *__wrap_tw_schema_builtin(size_t index)
{
    (void)index;
    return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct {
        int (*run)(int argc, char **argv);
        char *option;
    } readers[] = {
        {run_decode, "--meta"}, {run_decode, "--rid=a"}, {run_audit, "--json"},
        {run_audit, "--"},      {run_stats, "--json"},   {run_stats, "--"},
    };
    if (size == 0)
        return NOT_FOR_CORPUS;
    int file = memfd_create("recording", 0);
    REQUIRE(write(file, data + 1, size - 1) == (ssize_t)size - 1, "the input is stored");
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);

    size_t choice = data[0] % TW_COUNT(readers);
    char *argv[] = {"fuzz", "--schema", getenv("FUZZ_SCHEMA"), readers[choice].option, path, NULL};
    (void)readers[choice].run(TW_COUNT(argv) - 1, argv);
    close(file);
    return 0;
}
