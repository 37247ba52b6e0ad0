/* tokenwire top: what a running server is doing, and what limits it. */
#include <limits.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/command.h"
#include "cli/report.h"
#include "cli/top_report.h"

static const char help[] =
    "usage: tokenwire top [--interval SECONDS] [--count N] [--json] [PID...]\n\n"
    "Shows the CPU of SGLang's processes, and says of each server what limits it and whether\n"
    "native mode would help. The server needs no flag, no restart, and no tokenwire. If it runs\n"
    "on tokenwire, its counters are shown too. Given PIDs, it shows only those processes and\n"
    "their descendants.\n\n"
    "  --interval SECONDS  between reports, and over which rates are taken (1)\n"
    "  --count N           stop after N reports; by default never on a terminal, and else after 1\n"
    "  --json              print a line of JSON for each report, not tables\n\n"
    "Examples:\n"
    "  tokenwire top\n"
    "  tokenwire top --interval 10 --count 1\n"
    "  tokenwire top --json | jq '[.processes[].failed] | add'\n";

enum {
    LARGEST_PID = 1 << 22,
    LONGEST_INTERVAL = 3600,
};

static bool has_anything_to_show(const sample *s)
{
    for_each_process (p, s) {
        if (p->is_shown && (p->role || p->stats))
            return true;
    }
    return false;
}

int run_top(int argc, char **argv)
{
    const char *interval = "1", *count = NULL;
    bool as_json = false;
    const command_option options[] = {{"interval", .value = &interval},
                                      {"count", .value = &count},
                                      {"json", .flag = &as_json},
                                      {0}};
    const words pids = parse_options(argc, argv, options, help);
    char *end;
    const double seconds = strtod(interval, &end);
    if (*end || !(seconds >= 0.01 && seconds <= (double)LONGEST_INTERVAL))
        exit_with_usage("--interval must be from 0.01 to %d seconds, not \"%s\"", LONGEST_INTERVAL,
                        interval);
    const bool is_live = isatty(STDOUT_FILENO);
    unsigned left = count ? number_argument("--count", count, UINT_MAX) : is_live ? UINT_MAX : 1;

    pid_t *roots = allocate(pids.count, sizeof *roots);
    for (size_t i = 0; i < pids.count; i++)
        roots[i] = (pid_t)number_argument("a PID", pids.items[i], LARGEST_PID);

    sample now = take_sample(roots, pids.count);
    bool is_running = has_anything_to_show(&now);
    for (; left > 0 && is_running && flush_output(); left--) {
        const sample before = now;
        tw_sleep((uint64_t)(seconds * 1e9));
        now = take_sample(roots, pids.count);
        is_running = has_anything_to_show(&now);
        if (is_running && is_live && !as_json)
            (void)fputs("\033[H\033[J", stdout); /* from the top of a clear screen */
        if (is_running)
            print_report(top_report(&before, &now), as_json);
        if (is_running && left > 1 && !is_live && !as_json)
            (void)putchar('\n');
        free_sample(before);
    }
    free_sample(now);
    free(roots);
    if (is_running)
        return EXIT_SUCCESS;
    complain("no %s SGLang or tokenwire. Run top on the server's host or in its container, as the "
             "server's user or as root",
             pids.count > 0 ? "such process, or descendant of one, runs" : "process runs");
    return EXIT_FAILURE;
}
