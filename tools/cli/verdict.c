/* A scheduler's own CPU is no evidence: it polls for work and for the GPU, so it fills a core
 * whatever the load. The processes in front of it sleep when they have nothing to do. So one of
 * them is the limit when its loop no longer sleeps. */
#include "cli/verdict.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/base.h"

/* A loop is full short of a whole core, since it also sleeps while it waits for Python's lock. */
static const double full = 0.85;
/* The share of its time for which a thread must wait for a core to be called starved. */
static const double starved = 0.25;
/* Health checks stay below this, and a single streamed answer is above it. */
static const double least_messages_per_s = 10;

/* The roles that native mode relieves. */
static const struct stage {
    const char *subject;
    const char *part;   /* that does its work in C */
    const char *gain;   /* from native mode */
    const char *remedy; /* once that is on */
} stages[ROLE_COUNT] = {
    [ROLE_HTTP] = {"The HTTP process", "streams",
                   "would write its streamed tokens from C and lighten its other work",
                   "Raise --tokenizer-worker-num."},
    [ROLE_DETOKENIZER] = {"The detokenizer", "detokenizer", "would do its work in C",
                          "Raise --detokenizer-worker-num."},
    [ROLE_ROUTER] = {"The router", "routers", "would do its work in C",
                     "Divide the load among several servers."},
};

const char *role_name(role r)
{
    static const char *const names[ROLE_COUNT] = {
        [ROLE_HTTP] = "http",     [ROLE_DETOKENIZER] = "detokenizer",
        [ROLE_ROUTER] = "router", [ROLE_SCHEDULER] = "scheduler",
        [ROLE_OTHER] = "other",
    };
    return names[r];
}

/* The evidence */

/* Each of these is 0 for a process of which it says nothing. */
typedef double measure(const process_load *load);

static bool is_stage(const process_load *load)
{
    return stages[load->process->role].subject != NULL;
}

/* The time for which the loop had work, whether or not it had a core to do it on. */
static double loop_demand(const process_load *load)
{
    return is_stage(load) ? load->loop + load->waiting : 0;
}

/* The most for which the interpreter lock can have been held. From outside, we cannot tell a thread
 * that renders a template under that lock from one that tokenizes without it. */
static double lock_demand(const process_load *load)
{
    return is_stage(load) ? load->cpu - load->zmq + load->waiting : 0;
}

static double scheduler_waiting(const process_load *load)
{
    return load->process->role == ROLE_SCHEDULER ? load->waiting : 0;
}

static double stage_cpu(const process_load *load)
{
    return is_stage(load) ? load->cpu : 0;
}

static double http_messages(const process_load *load)
{
    return load->process->role == ROLE_HTTP ? load->messages_per_s : 0;
}

static double unmeasured(const process_load *load)
{
    return is_stage(load) && !load->is_measured;
}

static double total(const server_load *server, measure *of)
{
    double sum = 0;
    for (size_t i = 0; i < server->count; i++)
        sum += of(&server->processes[i]);
    return sum;
}

/* The process with the highest measure, or NULL if that is below `least`. */
static const process_load *highest(const server_load *server, measure *of, double least)
{
    const process_load *best = NULL;
    for (const process_load *p = server->processes; p < server->processes + server->count; p++) {
        if (of(p) >= (best ? of(best) : least))
            best = p;
    }
    return best;
}

/* Why a part is not native in some process of the server, or NULL. */
static const char *why_not_native(const server_load *server, const char *name)
{
    for (size_t i = 0; i < server->count; i++) {
        const tw_stats *stats = server->processes[i].process->stats;
        for (size_t j = 0; stats && j < TW_MAX_PARTS; j++) {
            const tw_part *part = &stats->parts[j];
            if (strcmp(part->name, name) == 0 && strcmp(part->state, "native") != 0 &&
                strcmp(part->state, "not needed") != 0)
                return part->state;
        }
    }
    return NULL;
}

static bool is_native(const server_load *server)
{
    return server->mode && strcmp(server->mode, "native") == 0;
}

/* The advice */

/* Adds a sentence. */
TW_PRINTF(2, 3) static void say(verdict *v, const char *format, ...)
{
    size_t used = strlen(v->advice);
    if (used > 0 && used + 1 < sizeof v->advice)
        v->advice[used++] = ' ';
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(v->advice + used, sizeof v->advice - used, format, arguments);
    va_end(arguments);
}

static verdict plainly(const char *word, const char *advice)
{
    verdict v = {.word = word};
    say(&v, "%s", advice);
    return v;
}

/* The kernel adds a wait to its total only when the wait ends, so a share can come out above 1. */
static double percent(double share)
{
    return share < 1 ? 100 * share : 100;
}

static void say_what_would_help(verdict *v, const server_load *server, const process_load *load)
{
    const struct stage *stage = &stages[load->process->role];
    if (!is_native(server)) {
        /* With too few cores, the scheduler may be the limit as soon as this process is not. */
        const bool is_sure = server->mode && load->waiting < starved && loop_demand(load) >= full;
        say(v, "Native mode%s %s%s.", server->mode ? "" : ", unless it is on already,", stage->gain,
            is_sure ? ", so a gain is to be expected" : "");
        return;
    }
    const char *reason = why_not_native(server, stage->part);
    const double events = (double)(load->native_events + load->python_events);
    if (reason)
        say(v, "The part \"%s\" is not native (%s), so mend that first.", stage->part, reason);
    else if (load->python_events > load->native_events)
        say(v, "Native mode is on, but Python wrote %.0f%% of the streamed events.",
            percent((double)load->python_events / events));
    else
        say(v, "Native mode is on already.");
    if (load->waiting < starved) /* or more workers would only wait too */
        say(v, "%s", stage->remedy);
}

static verdict is_the_limit(const server_load *server, const process_load *load)
{
    const process *p = load->process;
    verdict v = {.word = role_name(p->role)};
    say(&v, "%s (%d) is the limit: its loop is busy %.0f%% of the time.", stages[p->role].subject,
        p->pid, percent(loop_demand(load)));
    if (load->waiting >= starved)
        say(&v, "It waits for a core %.0f%% of the time, so give the server more cores or quota.",
            percent(load->waiting));
    say_what_would_help(&v, server, load);
    return v;
}

static verdict may_be_the_limit(const server_load *server, const process_load *load)
{
    const process *p = load->process;
    verdict v = {.word = "unclear"};
    say(&v,
        "%s (%d) may be the limit: its loop is busy %.0f%% of the time, but its threads use %.1f "
        "cores and share Python's lock.",
        stages[p->role].subject, p->pid, percent(loop_demand(load)), load->cpu);
    if (p->role == ROLE_HTTP)
        say(&v, "Native mode relieves only the loop. %s", stages[p->role].remedy);
    else
        say_what_would_help(&v, server, load);
    return v;
}

static verdict lacks_cores(const server_load *server, const process_load *scheduler)
{
    verdict v = {.word = "cores"};
    say(&v,
        "The scheduler (%d) waits for a core %.0f%% of the time, so give the server more cores "
        "or quota.",
        scheduler->process->pid, percent(scheduler->waiting));
    if (!is_native(server))
        say(&v, "Native mode would free only part of the %.2f cores that the other processes use.",
            total(server, stage_cpu));
    return v;
}

static verdict has_room(const server_load *server)
{
    verdict v = {.word = "neither"};
    say(&v,
        "Neither the HTTP process nor the detokenizer is the limit at this load: no loop is busy "
        "over %.0f%% of the time.",
        percent(loop_demand(highest(server, loop_demand, 0))));
    say(&v, is_native(server) ? "No gain in throughput is to be expected from more workers."
                              : "No gain in throughput is to be expected from native mode.");
    return v;
}

verdict judge(const server_load *server)
{
    if (server->has_rust_front_end)
        return plainly(
            "rust",
            "SGLang's Rust front end does the work of the HTTP process and the detokenizer. Native "
            "mode leaves that as it is, and only lightens the scheduler.");
    if (server->launcher->role == ROLE_OTHER)
        return plainly("unknown",
                       "No HTTP process or detokenizer is to be seen here. If the server "
                       "has several nodes, run top on the first.");
    if (total(server, unmeasured) > 0)
        return plainly("unknown",
                       "A process has just started, or this kernel does not say how long "
                       "threads run (/proc/PID/schedstat).");

    /* A process can be full with few messages, if they are large. With none, its work is not that
     * of serving: it is starting, or it is a program that does more than hold an Engine. */
    const double messages_per_s = total(server, http_messages);
    const process_load *full_loop = highest(server, loop_demand, full),
                       *full_process = highest(server, lock_demand, full);
    if (messages_per_s > 0 && full_loop)
        return is_the_limit(server, full_loop);
    if (messages_per_s > 0 && full_process)
        return may_be_the_limit(server, full_process);
    if (server->has_untitled_workers)
        return plainly("unknown", "Its tokenizer workers cannot be found: they are starting, or "
                                  "have joined an Engine. One that fills a core is the limit.");
    if (messages_per_s < least_messages_per_s)
        return plainly("idle", "Few messages passed, or none, and an idle server proves nothing. "
                               "Look again under your heaviest load.");
    const process_load *scheduler = highest(server, scheduler_waiting, starved);
    return scheduler ? lacks_cores(server, scheduler) : has_room(server);
}
