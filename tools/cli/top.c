/* tokenwire top: the counters of a running server. */
#include <dirent.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/stats.h"
#include "cli/command.h"
#include "cli/report.h"

static const char help[] =
    "usage: tokenwire top [--interval SECONDS] [--count N] [--json] [PID...]\n\n"
    "Shows the counters of the SGLang processes that run on tokenwire: these and their\n"
    "descendants, or all that are yours. The server needs no flag and no restart.\n\n"
    "  --interval SECONDS  between reports, and over which rates are taken (1)\n"
    "  --count N           stop after N reports; by default never on a terminal, and else after 1\n"
    "  --json              print a line of JSON for each report, not tables\n\n"
    "Examples:\n"
    "  tokenwire top\n"
    "  tokenwire top --json | jq '[.processes[].failed] | add'\n";

enum {
    LARGEST_PID = 1 << 22,
    LONGEST_INTERVAL = 3600,
};

typedef struct process {
    tw_stats stats;
    pid_t pid;           /* as seen from here. In a container, the pids in its record are others */
    ino_t pid_namespace; /* in which those are valid */
    bool is_shown;
} process;

typedef struct sample {
    process *processes; /* by pid */
    size_t count, shown_count;
    uint64_t time;
} sample;

/* Finding the processes */

/* 0 if it has none, or has gone. */
static pid_t parent_of(pid_t pid)
{
    char text[512];
    (void)snprintf(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "re");
    if (!file)
        return 0;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    (void)fclose(file);
    const char *name_end = strrchr(text, ')'); /* then " S 123" */
    return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

static bool descends_from(pid_t pid, words roots)
{
    for (; pid > 0; pid = parent_of(pid)) {
        for (size_t i = 0; i < roots.count; i++) {
            if (pid == (pid_t)number_argument("a PID", roots.items[i], LARGEST_PID))
                return true;
        }
    }
    return false;
}

static ino_t pid_namespace_of(pid_t pid)
{
    char path[32];
    struct stat file;
    (void)snprintf(path, sizeof path, "/proc/%d/ns/pid", pid);
    return stat(path, &file) == 0 ? file.st_ino : 0;
}

/* It has the processes that are not shown too, since they may know the backlog of one that is. */
static sample take_sample(words roots)
{
    sample s = {.time = tw_now()};
    DIR *folder = opendir("/proc");
    if (!folder)
        return s;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        process p = {.pid = (pid_t)strtol(entry->d_name, NULL, 10)};
        if (p.pid <= 0)
            continue;
        p.is_shown = roots.count == 0 || descends_from(p.pid, roots);
        if (!tw_stats_of_process(p.pid, &p.stats))
            continue;
        p.pid_namespace = pid_namespace_of(p.pid);
        s.processes = present(reallocarray(s.processes, s.count + 1, sizeof p));
        s.processes[s.count++] = p;
        s.shown_count += p.is_shown;
    }
    (void)closedir(folder);
    return s;
}

static uint64_t backlog_of(const process *p, const sample *s)
{
    uint64_t bytes = p->stats.queued_bytes;
    for (const process *sender = s->processes; sender < s->processes + s->count; sender++) {
        if (sender->pid_namespace != p->pid_namespace)
            continue;
        for (size_t i = 0; i < TW_MAX_QUEUES; i++) {
            const tw_queue *queue = &sender->stats.queues[i];
            bytes += queue->pid == p->stats.pid ? queue->bytes : 0;
        }
    }
    return bytes;
}

/* The report */

static json_t *number(uint64_t value)
{
    return json_integer((json_int_t)value);
}

static json_t *row_of(const process *p)
{
    return json_pack("{so so}", "pid", number((uint64_t)p->pid), "process",
                     json_of_text(tw_span_of(p->stats.name)));
}

static json_t *traffic_of(const process *p, uint64_t queued, const sample *before, double seconds)
{
    const tw_counters *now = &p->stats.counters, *then = now;
    for (size_t i = 0; i < before->count; i++)
        then = before->processes[i].pid == p->pid ? &before->processes[i].stats.counters : then;
#define RATE(a, b) ((double)(int64_t)(now->a + now->b - then->a - then->b) / seconds)
    json_t *row = row_of(p);
    json_object_update_new(
        row, json_pack("{so so so so so so so so so}", "received", number(now->decoded), "sent",
                       number(now->encoded), "msg_per_s",
                       number((uint64_t)(int64_t)RATE(encoded, decoded)), "mb_per_s",
                       json_real(RATE(encoded_bytes, decoded_bytes) / 1e6), "busy",
                       json_real(RATE(encode_ns, decode_ns) / 1e9), "queued", number(queued),
                       "pool", number(p->stats.pool_used_bytes), "failed",
                       number(tw_total(now->failed)), "dropped", number(tw_total(now->dropped))));
#undef RATE
    return row;
}

static void add_losses(json_t *table, const process *p)
{
    static const char *const causes[TW_CAUSE_COUNT] = {"encode", "decode", "delivery"};
    for (tw_cause cause = 0; cause < TW_CAUSE_COUNT; cause++) {
        const uint64_t failed = p->stats.counters.failed[cause],
                       dropped = p->stats.counters.dropped[cause];
        if (failed == 0 && dropped == 0)
            continue;
        json_t *row = row_of(p);
        json_object_update_new(row, json_pack("{ss so so}", "cause", causes[cause], "failed",
                                              number(failed), "dropped", number(dropped)));
        json_array_append_new(table, row);
    }
}

static void add_parts(json_t *table, const process *p)
{
    for (const tw_part *part = p->stats.parts; part < p->stats.parts + TW_MAX_PARTS; part++) {
        if (!*part->name)
            continue;
        json_t *row = row_of(p);
        json_object_update_new(row,
                               json_pack("{so so}", "part", json_of_text(tw_span_of(part->name)),
                                         "state", json_of_text(tw_span_of(part->state))));
        json_array_append_new(table, row);
    }
}

static json_t *report_of(const sample *before, const sample *now)
{
    const double seconds = (double)(now->time - before->time) / 1e9;
    json_t *processes = json_array(), *losses = json_array(), *parts = json_array();
    for (const process *p = now->processes; p < now->processes + now->count; p++) {
        if (!p->is_shown)
            continue;
        json_array_append_new(processes, traffic_of(p, backlog_of(p, now), before, seconds));
        add_losses(losses, p);
        add_parts(parts, p);
    }
    return json_pack("{so so so}", "processes", processes, "losses", losses, "parts", parts);
}

int run_top(int argc, char **argv)
{
    const char *interval = "1", *count = NULL;
    bool as_json = false;
    const command_option options[] = {{"interval", .value = &interval},
                                      {"count", .value = &count},
                                      {"json", .flag = &as_json},
                                      {0}};
    const words roots = parse_options(argc, argv, options, help);
    char *end;
    const double seconds = strtod(interval, &end);
    if (*end || !(seconds >= 0.01 && seconds <= (double)LONGEST_INTERVAL))
        exit_with_usage("--interval must be from 0.01 to %d seconds, not \"%s\"", LONGEST_INTERVAL,
                        interval);
    const bool is_live = isatty(STDOUT_FILENO);
    unsigned left = count ? number_argument("--count", count, UINT_MAX) : is_live ? UINT_MAX : 1;

    sample now = take_sample(roots);
    for (; left > 0 && now.shown_count > 0 && flush_output(); left--) {
        const sample before = now;
        tw_sleep((uint64_t)(seconds * 1e9));
        now = take_sample(roots);
        if (now.shown_count > 0 && is_live && !as_json)
            (void)fputs("\033[H\033[J", stdout); /* from the top of a clear screen */
        if (now.shown_count > 0)
            print_report(report_of(&before, &now), as_json);
        if (now.shown_count > 0 && left > 1 && !is_live && !as_json)
            (void)putchar('\n');
        free(before.processes);
    }
    free(now.processes);
    if (now.shown_count > 0)
        return EXIT_SUCCESS;
    complain("no %s on tokenwire. A server needs SGLANG_USE_PICKLE_IPC=0, and top must run as its "
             "user or as root",
             roots.count > 0 ? "such process, or descendant of one, runs" : "process runs");
    return EXIT_FAILURE;
}
