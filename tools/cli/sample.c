#include "cli/sample.h"

#include "base/clock.h"
#include "cli/output.h"

static const char title_prefix[] = "sglang::";

/* The first that a title starts with decides. */
static const struct {
    const char *start;
    role role;
} titles[] = {
    {"scheduler", ROLE_SCHEDULER},       {"data_parallel_controller", ROLE_ROUTER},
    {"detokenizer_router", ROLE_ROUTER}, {"detokenizer", ROLE_DETOKENIZER},
    {"tokenizer_worker", ROLE_HTTP},     {"", ROLE_OTHER},
};

static int by_pid(const void *pid, const void *p)
{
    return *(const pid_t *)pid - ((const process *)p)->pid;
}

process *find_process(const sample *s, pid_t pid)
{
    return bsearch(&pid, s->processes, s->count, sizeof(process), by_pid);
}

/* Nothing else of a command line is kept, since it may hold a key. */
static void read_title(process *p)
{
    const size_t skipped = strlen(title_prefix);
    char line[sizeof p->title];
    read_proc_file(p->pid, "cmdline", line, sizeof line);
    if (strncmp(line, title_prefix, skipped) == 0)
        memcpy(p->title, line + skipped, strcspn(line + skipped, ": "));
}

static void read_stats(process *p)
{
    tw_stats stats;
    if (!tw_stats_of_process(p->pid, &stats))
        return;
    p->stats = allocate(1, sizeof stats);
    *p->stats = stats;
    p->stats_read_at = tw_now();
    p->pid_namespace = pid_namespace_of(p->pid);
}

static bool descends_from(const sample *s, const process *p, const pid_t *roots, size_t count)
{
    for (; p; p = find_process(s, p->parent)) {
        for (size_t i = 0; i < count; i++) {
            if (p->pid == roots[i])
                return true;
        }
    }
    return false;
}

/* Roles */

static role role_of_title(const char *title)
{
    size_t i = 0;
    while (strncmp(title, titles[i].start, strlen(titles[i].start)) != 0)
        i++;
    return titles[i].role;
}

/* The launcher serves HTTP beside a detokenizer. If tokenizer workers do that, it routes their
 * messages. With neither it only waits: under the Rust front end, or on a server's later nodes. */
static role launchers_role(role so_far, role of_member)
{
    if (of_member == ROLE_HTTP || so_far == ROLE_ROUTER)
        return ROLE_ROUTER;
    return of_member == ROLE_DETOKENIZER || so_far == ROLE_HTTP ? ROLE_HTTP : ROLE_OTHER;
}

static void join_server(const sample *s, process *p)
{
    process *launcher = find_process(s, p->parent);
    if (launcher && strcmp(launcher->title, p->title) == 0)
        return; /* a fork, such as one that prepares images, which has only inherited the title */
    while (launcher && *launcher->title)
        launcher = find_process(s, launcher->parent);
    if (!launcher)
        return;
    p->role = role_of_title(p->title);
    p->server = launcher->server = launcher->pid;
    launcher->role = launchers_role(launcher->role, p->role);
}

static void measure(process *p)
{
    if (*p->title || p->stats)
        memcpy(p->name, *p->title ? p->title : p->stats->name, sizeof p->name);
    else
        read_program_name(p->pid, p->name);
    p->cpu_read_at = tw_now();
    p->cpu_time = cpu_time_of(p->pid);
    p->threads = list_threads(p->pid, &p->thread_count);
}

sample take_sample(const pid_t *roots, size_t root_count)
{
    sample s;
    pid_t *pids = list_processes(&s.count);
    s.processes = allocate(s.count, sizeof(process));
    for_each_process (p, &s) {
        p->pid = pids[p - s.processes];
        p->parent = parent_of(p->pid);
        read_title(p);
        read_stats(p);
    }
    free(pids);
    for_each_process (p, &s) {
        p->is_shown = root_count == 0 || descends_from(&s, p, roots, root_count);
        if (*p->title)
            join_server(&s, p);
    }
    for_each_process (p, &s) {
        if (p->role)
            measure(p);
    }
    return s;
}

void free_sample(sample s)
{
    for_each_process (p, &s) {
        free(p->stats);
        free(p->threads);
    }
    free(s.processes);
}
