#include "cli/interpreter.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/command.h"

const char *python_program = "python3";

/* The current folder may hold someone else's files, so nothing is imported from it. */
#define SCRIPT(text) "import sys; sys.path = [p for p in sys.path if p]\n" text

static const char run_subcommand[] = SCRIPT(
    "import importlib.util\n"
    "if not importlib.util.find_spec('tokenwire'):\n"
    "    sys.exit(f'tokenwire: this needs the Python package, which {sys.executable} lacks')\n"
    "from tokenwire.__main__ import main; main()");

static const char print_release[] =
    SCRIPT("import importlib.metadata as m\n"
           "print(next((d.version for d in m.distributions(name='sglang')), ''), end='')");

/* Returns only if Python cannot be started. */
static void become_python(const char *script, words arguments)
{
    const char **argv = (const char **)allocate(arguments.count + 4, sizeof *argv);
    argv[0] = python_program;
    argv[1] = "-c";
    argv[2] = script;
    for (size_t i = 0; i < arguments.count; i++)
        argv[3 + i] = arguments.items[i];
    execvp(python_program, (char **)argv);
    free((void *)argv);
}

int run_in_python(int argc, char **argv)
{
    become_python(run_subcommand, (words){argv, (size_t)argc});
    complain("%s needs %s: %s", argv[0], python_program, strerror(errno));
    return EXIT_FAILURE;
}

/* A file of what a script prints, or -1 if it fails. */
static int output_of(const char *script, words arguments)
{
    const int file = memfd_create("output", MFD_CLOEXEC);
    const pid_t child = file < 0 ? -1 : fork();
    if (child == 0) {
        if (dup2(file, STDOUT_FILENO) >= 0)
            become_python(script, arguments);
        _exit(EXIT_FAILURE);
    }
    int status;
    if (child > 0 && waitpid(child, &status, 0) == child && status == 0)
        return file;
    if (file >= 0)
        (void)close(file);
    return -1;
}

static const char *find_schema(void)
{
    static char release[64], path[32];
    int file = output_of(print_release, (words){0});
    if (file < 0)
        return NULL;
    const bool is_installed = pread(file, release, sizeof release - 1, 0) > 0;
    (void)close(file);
    if (!is_installed)
        return NULL;
    for (size_t i = 0; tw_schema_builtin(i); i++) {
        if (strcmp(tw_schema_builtin(i), release) == 0)
            return release;
    }
    complain("SGLang %s is not built in, so its schema is being exported; `tokenwire export -o "
             "FILE` and --schema FILE save that time",
             release);
    file = output_of(run_subcommand, (words){(char *[]){"export"}, 1});
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    return file < 0 ? NULL : path;
}

const char *installed_schema(void)
{
    static bool has_looked;
    static const char *found;
    if (!has_looked)
        found = find_schema();
    has_looked = true;
    return found;
}

const char *schema_or_installed(const char *given)
{
    if (!given && !installed_schema())
        exit_with_usage("--schema is needed, since no installed SGLang gives one; `tokenwire "
                        "schema list` names the built-in ones");
    return given ? given : installed_schema();
}
