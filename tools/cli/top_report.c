#include "cli/top_report.h"

#include "cli/output.h"
#include "cli/verdict.h"

static json_t *number(uint64_t value)
{
    return json_integer((json_int_t)value);
}

/* For what a process has written, which may be any bytes. */
static json_t *text(const char *bytes)
{
    return bytes ? json_of_text(tw_span_of(bytes)) : json_null();
}

static json_t *row_of(const process *p, const char *name)
{
    return json_pack("{si so}", "pid", p->pid, "process", text(name));
}

/* The counters of the processes that run on tokenwire */

static uint64_t backlog_of(const process *p, const sample *s)
{
    uint64_t bytes = p->stats->queued_bytes;
    for_each_process (sender, s) {
        if (!sender->stats || sender->pid_namespace != p->pid_namespace)
            continue;
        for (size_t i = 0; i < TW_MAX_QUEUES; i++) {
            const tw_queue *queue = &sender->stats->queues[i];
            bytes += queue->pid == p->stats->pid ? queue->bytes : 0;
        }
    }
    return bytes;
}

static json_t *traffic_of(const process *p, const process *before, uint64_t queued)
{
    const bool is_new = !before || !before->stats;
    const tw_counters *now = &p->stats->counters, *then = is_new ? now : &before->stats->counters;
    const double seconds = is_new ? 1 : (double)(p->stats_read_at - before->stats_read_at) / 1e9;
#define RATE(a, b) ((double)(int64_t)(now->a + now->b - then->a - then->b) / seconds)
    json_t *row = row_of(p, p->stats->name);
    json_object_update_new(
        row, json_pack("{so so so so so so so so so}", "received", number(now->decoded), "sent",
                       number(now->encoded), "msg_per_s",
                       number((uint64_t)(int64_t)RATE(encoded, decoded)), "mb_per_s",
                       json_real(RATE(encoded_bytes, decoded_bytes) / 1e6), "busy",
                       json_real(RATE(encode_ns, decode_ns) / 1e9), "queued", number(queued),
                       "pool", number(p->stats->pool_used_bytes), "failed",
                       number(tw_total(now->failed)), "dropped", number(tw_total(now->dropped))));
#undef RATE
    return row;
}

static void add_losses(json_t *table, const process *p)
{
    static const char *const causes[TW_CAUSE_COUNT] = {"encode", "decode", "delivery"};
    for (tw_cause cause = 0; cause < TW_CAUSE_COUNT; cause++) {
        const uint64_t failed = p->stats->counters.failed[cause],
                       dropped = p->stats->counters.dropped[cause];
        if (failed == 0 && dropped == 0)
            continue;
        json_t *row = row_of(p, p->stats->name);
        json_object_update_new(row, json_pack("{ss so so}", "cause", causes[cause], "failed",
                                              number(failed), "dropped", number(dropped)));
        json_array_append_new(table, row);
    }
}

static void add_parts(json_t *table, const process *p)
{
    for (const tw_part *part = p->stats->parts; part < p->stats->parts + TW_MAX_PARTS; part++) {
        if (!*part->name)
            continue;
        json_t *row = row_of(p, p->stats->name);
        json_object_update_new(
            row, json_pack("{so so}", "part", text(part->name), "state", text(part->state)));
        json_array_append_new(table, row);
    }
}

/* The servers, whether or not they run on tokenwire */

static json_t *share(const process_load *load, double value)
{
    return load->is_measured ? json_real(value) : json_null();
}

static json_t *cpu_of(const process_load *load)
{
    const process *p = load->process;
    json_t *row = row_of(p, p->name);
    json_object_update_new(row, json_pack("{ss si so so so}", "role", role_name(p->role), "server",
                                          p->server, "cpu", json_real(load->cpu), "loop",
                                          share(load, load->loop), "waiting",
                                          share(load, load->waiting)));
    return row;
}

/* The verdict is on the whole server, even if only some of its processes are shown. */
static void add_server(json_t *cpu, json_t *servers, const server_load *server)
{
    const size_t rows_before = json_array_size(cpu);
    for (size_t i = 0; i < server->count; i++) {
        if (server->processes[i].process->is_shown)
            json_array_append_new(cpu, cpu_of(&server->processes[i]));
    }
    if (json_array_size(cpu) == rows_before)
        return;
    const verdict v = judge(server);
    json_array_append_new(servers, json_pack("{si so ss so}", "server", server->launcher->pid,
                                             "mode", text(server->mode), "verdict", v.word,
                                             "advice", text(v.advice)));
}

json_t *top_report(const sample *before, const sample *now)
{
    json_t *processes = json_array(), *losses = json_array(), *parts = json_array();
    json_t *cpu = json_array(), *servers = json_array();
    for_each_process (p, now) {
        if (p->stats && p->is_shown) {
            json_array_append_new(processes,
                                  traffic_of(p, find_process(before, p->pid), backlog_of(p, now)));
            add_losses(losses, p);
            add_parts(parts, p);
        }
        if (p->server == p->pid) {
            const server_load server = measure_server(p, before, now);
            add_server(cpu, servers, &server);
            free(server.processes);
        }
    }
    return json_pack("{so so so so so}", "processes", processes, "losses", losses, "parts", parts,
                     "cpu", cpu, "servers", servers);
}
