#include "router/router.h"

#include "base/clock.h"
#include "wire/format.h"

enum {
    BURST = 64,    /* frames from one input before the next has its turn */
    QUIET_MS = 50, /* without input, after which none is thought to be on its way */
    DRAIN_MS = 5,  /* between looks at what the peers have read */
};

void tw_router_init(tw_router *router, tw_host *host, tw_stage stage,
                    tw_socket *const inputs[TW_MAX_AWAITED])
{
    router->stage = stage;
    memcpy((void *)router->inputs, (const void *)inputs, sizeof router->inputs);
    router->peers = (tw_peers){
        .host = host, .log = {.host = host}, .dropped = stage.dropped, .user = stage.state};
}

void tw_router_reset(tw_router *router)
{
    tw_log_turn(&router->peers.log, UINT64_MAX);
    tw_peers_reset(&router->peers);
}

static bool make_native(tw_host *host, tw_span *frame, tw_error *error)
{
    if (frame->size > host->limits.max_frame)
        return TW_FAIL(error, TW_ERR_LIMIT, 0, "it is over the limit of %zu bytes",
                       host->limits.max_frame);
    if (frame->size == 0)
        return TW_FAIL(error, TW_ERR_TRUNCATED, 0, "it is empty");
    return tw_format_of(*frame) == TW_FORMAT_NATIVE || host->to_native(host, *frame, frame, error);
}

void tw_router_route(tw_router *router, size_t input, tw_span frame)
{
    tw_error error;
    tw_error_clear(&error);
    if (make_native(router->peers.host, &frame, &error))
        router->stage.route(router->stage.state, input, frame);
    else
        tw_peers_drop(&router->peers, NULL, frame, error.message);
}

void tw_router_tend(tw_router *router)
{
    const uint64_t now = router->peers.host->now();
    if (now >= router->peers.due)
        tw_peers_tend(&router->peers, now, false);
}

/* Routes some of what has arrived at an input. False if that was all of it. */
static bool route_arrivals(tw_router *router, size_t index, tw_error *error)
{
    tw_peers *peers = &router->peers;
    tw_socket *input = router->inputs[index];
    for (size_t count = 0; count < BURST; count++) {
        tw_frame frame;
        frame.owner = NULL;
        tw_status status = input->transport->receive(input, &frame, TW_NO_WAIT, error);
        if (status != TW_OK)
            return status == TW_ERR_INTERRUPTED;
        peers->counters.decoded++;
        peers->counters.decoded_bytes += frame.bytes.size;
        peers->received = &frame;
        tw_router_route(router, index, frame.bytes);
        peers->received = NULL;
        tw_frame_release(&frame);
        if (peers->due == 0)
            break;
    }
    return true;
}

static tw_status wait_for_input(tw_router *router, uint64_t nanoseconds, tw_error *error)
{
    tw_socket *inputs[TW_MAX_AWAITED];
    size_t count = 0;
    for (size_t i = 0; i < TW_MAX_AWAITED; i++) {
        if (router->inputs[i])
            inputs[count++] = router->inputs[i];
    }
    if (count == 0) {
        router->peers.host->sleep(nanoseconds);
        return TW_ERR_TIMEOUT;
    }
    return inputs[0]->transport->wait(inputs, count, (int)((nanoseconds + TW_MS - 1) / TW_MS),
                                      error);
}

/* Returns whether more had arrived when the time was up. */
static bool run(tw_router *router, int milliseconds, tw_error *error)
{
    tw_peers *peers = &router->peers;
    uint64_t now = peers->host->now();
    for (const uint64_t deadline = now + (uint64_t)milliseconds * TW_MS;;) {
        if (now >= peers->due)
            tw_peers_tend(peers, now, false);
        bool more = false;
        for (size_t i = 0; i < TW_MAX_AWAITED; i++)
            more |= router->inputs[i] && route_arrivals(router, i, error);
        now = peers->host->now();
        if (now >= deadline || error->status != TW_OK)
            return more;
        const uint64_t until =
            peers->held_bytes > 0 && peers->due < deadline ? peers->due : deadline;
        if (more || until <= now)
            continue;
        const tw_status status = wait_for_input(router, until - now, error);
        if (status != TW_OK && status != TW_ERR_TIMEOUT)
            return status == TW_ERR_INTERRUPTED;
        if (status == TW_ERR_TIMEOUT)
            now = peers->host->now();
    }
}

bool tw_router_run(tw_router *router, int milliseconds, tw_error *error)
{
    const uint64_t start = tw_thread_time();
    (void)run(router, milliseconds, error);
    router->peers.counters.decode_ns += tw_thread_time() - start;
    return error->status == TW_OK;
}

bool tw_router_flush(tw_router *router, tw_error *error)
{
    tw_peers *peers = &router->peers;
    tw_host *host = peers->host;
    /* Steady traffic is never quiet, so in the end an empty queue is enough. */
    const uint64_t deadline = host->now() + host->patience;
    for (bool more = true; more && error->status == TW_OK;) {
        const uint64_t received = peers->counters.decoded;
        more = run(router, QUIET_MS, error) ||
               (peers->counters.decoded > received && host->now() < deadline);
    }
    /* Twice, since a transport's own thread may have had a last few bytes in hand. */
    for (unsigned clear = 0; clear < 2;) {
        const uint64_t sent = peers->counters.encoded;
        tw_peers_tend(peers, host->now(), true);
        const bool is_clear =
            peers->held_bytes == 0 && peers->unread_bytes == 0 && peers->counters.encoded == sent;
        clear = is_clear ? clear + 1 : 0;
        host->sleep(DRAIN_MS * TW_MS);
    }
    return error->status == TW_OK;
}
