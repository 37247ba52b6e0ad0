#include "cli/load.h"

#include <unistd.h>

#include "cli/output.h"

/* A process */

/* A total falls only if its id has passed to another thread or process. */
static uint64_t gain(uint64_t before, uint64_t now)
{
    return now > before ? now - before : 0;
}

/* What a thread has added to its figures. One that is new has added all of them. */
static thread progress_of(thread t, const process *before)
{
    for (const thread *old = before->threads; old < before->threads + before->thread_count; old++) {
        if (old->id != t.id)
            continue;
        t.running = gain(old->running, t.running);
        t.waiting = gain(old->waiting, t.waiting);
        t.turns = gain(old->turns, t.turns);
    }
    return t;
}

static uint64_t frames_of(const tw_stats *stats)
{
    return stats->counters.encoded + stats->counters.decoded;
}

static process_load load_of(const process *before, const process *now)
{
    process_load load = {.process = now};
    if (!before || !before->role)
        return load;
    const double elapsed = (double)(now->cpu_read_at - before->cpu_read_at);
    load.cpu = (double)gain(before->cpu_time, now->cpu_time) / elapsed;
    load.is_measured = before->thread_count > 0 && now->thread_count > 0;

    /* A process without counters sends everything through ZeroMQ, whose threads wake for that and
     * for nothing else. Its other threads also wake when it is idle. */
    uint64_t messages = 0;
    for (size_t i = 0; i < now->thread_count; i++) {
        const thread t = progress_of(now->threads[i], before);
        const double running = (double)t.running / elapsed, waiting = (double)t.waiting / elapsed;
        if (strncmp(t.name, "ZMQbg/", strlen("ZMQbg/")) == 0) {
            load.zmq += running;
            messages += t.turns;
        } else if (now->role == ROLE_ROUTER /* that of the tokenizers has a thread of its own */
                       ? running + waiting > load.loop + load.waiting
                       : t.id == now->pid) {
            load.loop = running;
            load.waiting = waiting;
        }
    }
    if (before->stats && now->stats) {
        messages = gain(frames_of(before->stats), frames_of(now->stats));
        load.native_events = gain(before->stats->native_events, now->stats->native_events);
        load.python_events = gain(before->stats->python_events, now->stats->python_events);
    }
    load.messages_per_s = (double)messages / elapsed * 1e9;
    return load;
}

/* A server */

static const char *mode_of(const server_load *server)
{
    for (size_t i = 0; i < server->count; i++) {
        if (server->processes[i].process->stats)
            return server->processes[i].process->stats->mode;
    }
    /* Counters that we cannot read are another user's, or those of another release. */
    const mapping counters = find_mapping(server->launcher->pid, "*" TW_STATS_SUFFIX "*");
    return counters == MAPPING_ABSENT ? "off" : NULL;
}

static bool has_rust_front_end(const server_load *server)
{
    for (size_t i = 0; i < server->count; i++) {
        const process *p = server->processes[i].process;
        if (p->role == ROLE_SCHEDULER &&
            find_mapping(p->pid, "*/rust_extensions*/_server.*") == MAPPING_PRESENT)
            return true;
    }
    return false;
}

/* A launcher that takes tokenizer workers leaves its arguments for them in shared memory. */
static bool takes_workers(pid_t launcher)
{
    char path[96];
    (void)snprintf(path, sizeof path, "/proc/%d/root/dev/shm/multi_tokenizer_args_%d", launcher,
                   inner_pid_of(launcher));
    return access(path, F_OK) == 0;
}

server_load measure_server(const process *launcher, const sample *before, const sample *now)
{
    server_load server = {launcher, .processes = allocate(now->count, sizeof(process_load))};
    for_each_process (p, now) {
        if (p->server == launcher->pid)
            server.processes[server.count++] = load_of(find_process(before, p->pid), p);
    }
    server.mode = mode_of(&server);
    server.has_rust_front_end = launcher->role == ROLE_OTHER && has_rust_front_end(&server);
    server.has_untitled_workers = launcher->role == ROLE_HTTP && takes_workers(launcher->pid);
    return server;
}
