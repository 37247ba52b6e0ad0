#include "sglang/routers/routers.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "sglang/frames.h"
#include "sglang/protocol/lost_requests.h"

enum {
    TARGETS = 2, /* the first peers; the rest are the workers "w0" and "w1" */
    PEERS = 4,
    MAX_QUEUED = 200,
    PATIENCE_MS = 10 * 1000,
    NS_PER_MS = 1000 * 1000,
};

typedef enum message {
    REQUEST,
    BATCH,
    ABORT,
    STATUS,
    REGISTRATION,
    PAUSE,
    NOTICE,
    OUTPUT,
    FREEZE,
    DRAIN_CLEAR,
    MESSAGES,
} message;

static const char *const declarations[MESSAGES][2] = {
    {"TokenizedGenerateReqInput", "rid http_worker_ipc input_ids routed_dp_rank bootstrap_room"},
    {"BatchTokenizedGenerateReqInput", "batch"},
    {"AbortReq", "rid http_worker_ipc abort_message ?from_non_owner finished_reason"},
    {"ActiveRanksOutput", "status"},
    {"TokenizerWorkerRegistrationReq", "worker_ipc_name"},
    {"PauseGenerationReqInput", "mode control_id"},
    {"PauseContinueBroadcastReq", "?is_pause control_id"},
    {"BatchStrOutput", "rids http_worker_ipcs a_later_field"},
    {"FreezeGCReq", "rid"},
    {"ElasticDrainClearReq", "rid"},
};

/* A host of queues in memory, whose clock moves only while the router waits. */

typedef struct queue {
    tw_socket socket;
    tw_span frames[MAX_QUEUED];
    size_t count, taken;
    bool absent;
} queue;

typedef struct host {
    tw_host base;
    tw_types types;
    const tw_type *messages[MESSAGES];
    tw_arena arena;
    tw_routing_options options;
    tw_socket *targets[TARGETS];
    tw_routing *routing;
    queue input, peers[PEERS], way_back;
    uint64_t now;
    size_t waits, lines, open_sockets;
    bool discards;
    char last_log[600];
} host;

static host *current;

static bool take(queue *q, tw_span *frame)
{
    if (q->taken == q->count)
        return false;
    *frame = q->frames[q->taken++];
    return true;
}

static tw_status receive_frame(tw_socket *socket, tw_frame *frame, int timeout, tw_error *error)
{
    (void)timeout, (void)error;
    frame->more = false;
    return take((queue *)socket, &frame->bytes) ? TW_OK : TW_ERR_TIMEOUT;
}

static void pass_time(uint64_t nanoseconds)
{
    current->now += nanoseconds;
}

static tw_status wait_for_frame(tw_socket *const *sockets, size_t count, int timeout,
                                tw_error *error)
{
    (void)sockets, (void)count, (void)error;
    pass_time((uint64_t)timeout * NS_PER_MS);
    current->waits++;
    return TW_ERR_TIMEOUT;
}

static tw_status send_frame(tw_socket *socket, const tw_frame *frame, int timeout, tw_error *error)
{
    (void)timeout, (void)error;
    queue *q = (queue *)socket;
    if (q->absent || q->count >= MAX_QUEUED)
        return TW_ERR_TIMEOUT;
    if (!current->discards)
        q->frames[q->count++] = keep(&current->arena, frame->bytes);
    return TW_OK;
}

static tw_backlog check(tw_socket *socket, bool gives_up, tw_undelivered_fn *lost, void *user)
{
    (void)gives_up, (void)lost, (void)user;
    return (tw_backlog){.connected = !((queue *)socket)->absent};
}

static tw_socket *connect_socket(tw_host *base, const char *endpoint, tw_error *error)
{
    if (strcmp(endpoint, "w0") != 0 && strcmp(endpoint, "w1") != 0) {
        tw_error_set(error, TW_ERR_SYSTEM, 0, "no such endpoint");
        return NULL;
    }
    ((host *)base)->open_sockets++;
    return &((host *)base)->peers[TARGETS + endpoint[1] - '0'].socket;
}

static void disconnect_socket(tw_host *base, tw_socket *socket)
{
    (void)socket;
    ((host *)base)->open_sockets--;
}

static bool translate(tw_host *base, tw_span frame, tw_span *native, tw_error *error)
{
    (void)base, (void)frame, (void)native;
    return TW_FAIL(error, TW_ERR_UNSUPPORTED, 0, "not native");
}

static uint64_t read_clock(void)
{
    return current->now;
}

static void write_log(tw_host *base, tw_severity severity, const char *line)
{
    (void)severity;
    host *h = (host *)base;
    h->lines++;
    (void)snprintf(h->last_log, sizeof h->last_log, "%s", line);
}

static int set_up(void **state)
{
    static const tw_transport memory = {
        .send = send_frame, .receive = receive_frame, .wait = wait_for_frame, .check = check};
    host *h = *state = current = calloc(1, sizeof *h);
    h->base = (tw_host){.connect = connect_socket,
                        .disconnect = disconnect_socket,
                        .to_native = translate,
                        .log = write_log,
                        .now = read_clock,
                        .sleep = pass_time,
                        .limits = TW_DEFAULT_LIMITS,
                        .patience = (uint64_t)PATIENCE_MS * NS_PER_MS};
    for (size_t i = 0; i < MESSAGES; i++)
        h->messages[i] = define_record(&h->types, declarations[i][0], declarations[i][1]);
    h->input.socket.transport = h->way_back.socket.transport = &memory;
    for (size_t i = 0; i < PEERS; i++)
        h->peers[i].socket.transport = &memory;
    for (size_t i = 0; i < TARGETS; i++)
        h->targets[i] = &h->peers[i].socket;
    h->options = (tw_routing_options){
        .stage = {.host = &h->base, .messages = h->messages, .message_count = MESSAGES},
        .targets = h->targets,
        .target_count = TARGETS};
    return 0;
}

static int tear_down(void **state)
{
    host *h = *state;
    tw_routing_destroy(h->routing);
    tw_types_reset(&h->types);
    tw_arena_reset(&h->arena);
    free(h);
    return 0;
}

static tw_router *router_of(host *h)
{
    tw_error error = {0};
    if (!h->routing)
        h->routing = tw_routing_create(&h->options, &error);
    assert_non_null(h->routing);
    return &h->routing->stage.router;
}

static const tw_counters *counters_of(host *h)
{
    return &router_of(h)->peers.counters;
}

static void run_for(host *h, int milliseconds)
{
    assert_true(tw_router_run(router_of(h), milliseconds, &(tw_error){0}));
}

static void route(host *h, tw_flow flow, message type, const char *fields)
{
    tw_router_route(router_of(h), flow, frame_of(&h->arena, h->messages[type], fields));
}

static void assert_got_frame(host *h, size_t peer, tw_span expected)
{
    tw_span frame = {0};
    assert_true(take(&h->peers[peer], &frame));
    assert_span_equal(frame, expected);
}

static void assert_got(host *h, size_t peer, message type, const char *fields)
{
    assert_got_frame(h, peer, frame_of(&h->arena, h->messages[type], fields));
}

static void keep_request(void *context, const tw_lost_request *request)
{
    *(tw_lost_request *)context = *request;
}

static void assert_notice(queue *q, const char *rid, const char *cause)
{
    tw_span frame = {0};
    tw_lost_request request = {0};
    assert_true(take(q, &frame));
    assert_true(tw_span_is(tw_find_lost_requests(frame, keep_request, &request), "AbortReq"));
    assert_span_equal(request.rid, tw_span_of(rid));
    assert_true(frame.data && memmem(frame.data, frame.size, cause, strlen(cause)));
}

static void assert_no_more(host *h)
{
    for (size_t i = 0; i < PEERS; i++)
        assert_int_equal(h->peers[i].count, h->peers[i].taken);
}

/* The tests */

TEST(a_batch_of_requests_is_dealt_out_one_by_one)
{
    host *h = *state;
    route(h, TW_FLOW_DP, BATCH,
          "[3 [6 'TokenizedGenerateReqInput 'a nil shared:2 1 [0 nil nil "
          "[6 'TokenizedGenerateReqInput 'b 'w1 nil 9 nil "
          "[6 'TokenizedGenerateReqInput 'c nil ref:1 1 nil nil");
    assert_got(h, 0, REQUEST, "'a nil shared:2 1 [0 nil nil");
    assert_got(h, 1, REQUEST, "'c nil shared:2 1 [0 nil nil");
    assert_int_equal(h->peers[TARGETS + 1].count, 1);
    assert_says(h->last_log, "of b: data-parallel rank 9 is not active");
}

TEST(a_room_of_any_size_or_sign_has_pythons_remainder)
{
    host *h = *state;
    h->options.balancing.method = TW_FOLLOW_BOOTSTRAP_ROOM;
    const char *const odd[] = {"'r nil nil nil -3", "'r nil nil nil 18446744073709551615",
                               "'r nil nil nil bigint:1 #100000000"};
    for (size_t i = 0; i < TW_COUNT(odd); i++) {
        route(h, TW_FLOW_DP, REQUEST, odd[i]);
        assert_got(h, 1, REQUEST, odd[i]);
    }
}

static void publish_load(host *h, FILE *file, const char *snapshot)
{
    tw_span frame = frame_of(&h->arena, NULL, snapshot);
    size_t header = frame_of(&h->arena, NULL, "").size;
    uint32_t size = (uint32_t)(frame.size - header);
    assert_int_equal(pwrite(fileno(file), "SLNS\2\0\2\0\0\1\0\0", 12, 0), 12);
    assert_int_equal(pwrite(fileno(file), &size, sizeof size, 12), sizeof size);
    assert_int_equal(pwrite(fileno(file), frame.data + header, size, 16), size);
}

TEST(loads_are_read_at_intervals_and_never_waited_for)
{
    host *h = *state;
    FILE *file = tmpfile();
    if (!file)
        abort();
    char path[40];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    h->options.balancing.method = TW_TOTAL_REQUESTS;
    h->options.loads_path = path;

    publish_load(h, file, "{3 'timestamp 1 'num_running_reqs 5 'other [0");
    route(h, TW_FLOW_DP, REQUEST, "'reported nil nil nil nil");
    publish_load(h, file, "{1 'timestamp 2");
    route(h, TW_FLOW_DP, REQUEST, "'too-soon nil nil nil nil");
    h->now += (uint64_t)20 * NS_PER_MS;
    assert_int_equal(flock(fileno(file), LOCK_EX), 0);
    route(h, TW_FLOW_DP, REQUEST, "'locked nil nil nil nil");
    assert_int_equal(flock(fileno(file), LOCK_UN), 0);
    route(h, TW_FLOW_DP, REQUEST, "'fresh nil nil nil nil");

    assert_int_equal(fclose(file), 0);
    assert_int_equal(h->peers[1].count, 3);
    assert_got(h, 0, REQUEST, "'fresh nil nil nil nil");
}

TEST(frames_wait_in_order_for_a_peer_that_is_late)
{
    host *h = *state;
    h->peers[0].absent = true;
    route(h, TW_FLOW_DP, REQUEST, "'a nil nil 0 nil");
    h->peers[0].absent = false;
    route(h, TW_FLOW_DP, REQUEST, "'b nil nil 0 nil");
    run_for(h, 0);
    assert_got(h, 0, REQUEST, "'a nil nil 0 nil");
    assert_got(h, 0, REQUEST, "'b nil nil 0 nil");
}

TEST(a_flush_routes_what_has_arrived_and_counts_what_it_cannot_send)
{
    host *h = *state;
    h->options.inputs[TW_FLOW_DP] = &h->input.socket;
    h->peers[1].absent = true;
    while (h->input.count < MAX_QUEUED)
        h->input.frames[h->input.count++] =
            frame_of(&h->arena, h->messages[REQUEST], "'r nil nil nil nil");

    assert_true(tw_router_flush(router_of(h), &(tw_error){0}));

    const tw_counters *counters = counters_of(h);
    assert_int_equal(counters->decoded, MAX_QUEUED);
    assert_int_equal(counters->encoded, MAX_QUEUED / 2);
    assert_int_equal(tw_total(counters->dropped), MAX_QUEUED / 2);
}

TEST(an_idle_router_sleeps_in_one_wait)
{
    host *h = *state;
    h->options.inputs[TW_FLOW_OUTPUTS] = &h->input.socket;
    run_for(h, 5000);
    assert_int_equal(h->waits, 1);
}

TEST(a_pause_is_announced_to_each_registered_worker_once)
{
    host *h = *state;
    route(h, TW_FLOW_REQUESTS, REGISTRATION, "'w1");
    route(h, TW_FLOW_REQUESTS, REGISTRATION, "'w1");
    route(h, TW_FLOW_REQUESTS, PAUSE, "'abort 'id");
    route(h, TW_FLOW_REQUESTS, PAUSE, "'retract nil");
    assert_got(h, TARGETS + 1, NOTICE, "true 'id");
    assert_got(h, TARGETS + 1, NOTICE, "true nil");
    assert_got(h, 0, PAUSE, "'retract nil");
    assert_no_more(h);
}

TEST(an_early_abort_is_repeated_unless_an_output_shows_that_it_was_not)
{
    host *h = *state;
    h->options.inputs[TW_FLOW_OUTPUTS] = &h->input.socket;
    route(h, TW_FLOW_REQUESTS, ABORT, "'early nil nil true nil");
    route(h, TW_FLOW_REQUESTS, ABORT, "'running nil nil true nil");
    route(h, TW_FLOW_OUTPUTS, OUTPUT, "[1 'running [1 nil nil");
    h->peers[0].taken = 2;
    route(h, TW_FLOW_REQUESTS, REQUEST, "'running nil nil nil nil");
    route(h, TW_FLOW_REQUESTS, REQUEST, "'early nil nil nil nil");
    assert_got(h, 0, REQUEST, "'running nil nil nil nil");
    assert_got(h, 0, REQUEST, "'early nil nil nil nil");
    assert_got(h, 0, ABORT, "'early nil nil false nil");
    assert_no_more(h);
}

TEST(a_field_that_no_rule_names_is_split_with_the_rest)
{
    host *h = *state;
    route(h, TW_FLOW_OUTPUTS, OUTPUT, "[4 'a 'b 'c 'd  [4 'w0 'w1 'w0 'nowhere  [4 1 2 3 4");
    assert_notice(&h->peers[TARGETS], "d",
                  "no such endpoint"); /* each worker, since it names none */
    assert_notice(&h->peers[TARGETS + 1], "d", "no such endpoint");
    assert_got(h, TARGETS, OUTPUT, "[2 'a 'c  [2 'w0 'w0  [2 1 3");
    assert_got(h, TARGETS + 1, OUTPUT, "[1 'b  [1 'w1  [1 2");
    assert_int_equal(counters_of(h)->unrouted, 1);
    assert_no_more(h);
}

TEST(a_detokenizer_is_chosen_by_the_crc_of_the_id)
{
    host *h = *state;
    /* zlib gives 0xcbf43926 and 0xe8b7be43. */
    route(h, TW_FLOW_DETOKENIZERS, OUTPUT, "[2 '123456789 'a nil nil");
    route(h, TW_FLOW_DETOKENIZERS, FREEZE, "nil");
    assert_got(h, 0, OUTPUT, "[1 '123456789 nil nil");
    assert_got(h, 1, OUTPUT, "[1 'a nil nil");
    assert_got(h, 0, FREEZE, "nil");
    assert_got(h, 1, FREEZE, "nil");
}

TEST(a_narrow_float_keeps_its_width_in_a_part)
{
    host *h = *state;
    route(h, TW_FLOW_OUTPUTS, OUTPUT, "[2 'a 'b [2 'w0 'w1 [2 ~0.5 [1 ~2");
    assert_got(h, TARGETS, OUTPUT, "[1 'a [1 'w0 [1 ~0.5");
    assert_got(h, TARGETS + 1, OUTPUT, "[1 'b [1 'w1 [1 [1 ~2");
}

/* Words, for frames that are too long to spell. */
typedef struct phrase {
    const char *words;
    size_t times;
} phrase;

static void route_long(host *h, tw_flow flow, message type, const phrase *phrases)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(SIZE_MAX / 2, &error);
    for (; phrases->words; phrases++) {
        for (size_t i = 0; i < phrases->times; i++)
            tw_write_raw(&w, tw_span_of(phrases->words));
    }
    tw_write_raw(&w, (tw_span){(const uint8_t *)"", 1});
    route(h, flow, type, (const char *)w.start);
    free(w.start);
}

#define MEBIBYTE {"0123456789abcdef", 1 << 16}
#define A_REQUEST " [6 'TokenizedGenerateReqInput 'r nil "

static const tw_counters *count_only(host *h)
{
    h->discards = true;
    return counters_of(h);
}

TEST(requests_may_share_a_large_tensor_but_not_without_bound)
{
    host *h = *state;
    const tw_counters *counters = count_only(h);
    phrase batch[] = {{"[256", 1},
                      {A_REQUEST "shared:2 1 tensor:3 [1 1048576 'uint8 #", 1},
                      MEBIBYTE,
                      {" nil nil", 1},
                      {A_REQUEST "ref:1 1 nil nil", 255},
                      {0}};
    route_long(h, TW_FLOW_DP, BATCH, batch);
    route_long(h, TW_FLOW_REQUESTS, BATCH, batch);
    assert_int_equal(counters->encoded, 256 + 1);

    batch[0].words = "[1000";
    batch[4].times = 999;
    route_long(h, TW_FLOW_DP, BATCH, batch);
    assert_int_equal(counters->encoded, 256 + 1 + 1000);

    batch[0].words = "[3000";
    batch[4].times = 2999;
    route_long(h, TW_FLOW_DP, BATCH, batch);
    assert_int_equal(counters->encoded, 256 + 1 + 1000);
    assert_int_equal(tw_total(counters->failed), 3000);
    assert_says(h->last_log, "expands it past the limit");
}

TEST(references_cannot_make_a_router_read_a_value_without_bound)
{
    host *h = *state;
    const tw_counters *counters = count_only(h);
    route_long(h, TW_FLOW_REQUESTS, BATCH,
               (phrase[]){{"[10001 shared:2 1" A_REQUEST "[10000", 1},
                          {" 0", 10000},
                          {" nil nil", 1},
                          {" ref:1 1", 10000},
                          {0}});
    route_long(
        h, TW_FLOW_DETOKENIZERS, OUTPUT,
        (phrase[]){{"[1000 shared:2 1 '", 1}, MEBIBYTE, {" ref:1 1", 999}, {" nil nil", 1}, {0}});
    assert_int_equal(tw_total(counters->dropped), 2);
    assert_says(h->last_log, "past the limit");
}

TEST(what_goes_into_every_part_of_a_batch_is_bounded_too)
{
    host *h = *state;
    h->options.stage.row_by_row = true;
    const tw_counters *counters = count_only(h);
    route_long(
        h, TW_FLOW_OUTPUTS, OUTPUT,
        (phrase[]){
            {"[3000", 1}, {" 'r", 3000}, {" [3000", 1}, {" 'w0", 3000}, {" #", 1}, MEBIBYTE, {0}});
    assert_int_equal(counters->encoded, 3000);
    assert_in_range(tw_total(counters->failed), 900, 1000);
    assert_says(h->last_log, "expands it past the limit");
}

TEST(what_waits_for_a_peer_is_bounded_and_its_requests_end)
{
    host *h = *state;
    h->base.limits.max_frame = 2 << 20;
    h->options.inputs[TW_FLOW_DP] = &h->input.socket;
    h->peers[0].absent = true;
    const phrase request[] = {{"'r 'w0 #", 1}, MEBIBYTE, {" 0 nil", 1}, {0}};
    for (int i = 0; i < 70; i++) {
        route_long(h, TW_FLOW_DP, REQUEST, request);
        run_for(h, 0);
        assert_true(router_of(h)->peers.held_bytes <= 64 << 20);
    }
    assert_int_equal(h->peers[TARGETS].count, 70);
    assert_notice(&h->peers[TARGETS], "r", "rank 0 is not connected, and too much waits for it");
}

TEST(requests_for_an_absent_rank_end_when_patience_does_and_then_at_once)
{
    host *h = *state;
    h->options.stage.way_back = &h->way_back.socket;
    h->peers[0].absent = true;
    route(h, TW_FLOW_DP, REQUEST, "'held nil nil 0 nil");
    h->options.inputs[TW_FLOW_DP] = router_of(h)->inputs[TW_FLOW_DP] = &h->input.socket;
    run_for(h, PATIENCE_MS - 100);
    assert_says(h->last_log, "rank 0 is not connected; its frames wait");
    assert_int_equal(h->way_back.count, 0);
    run_for(h, 200);
    assert_notice(&h->way_back, "held", "tokenwire: data-parallel rank 0 is not connected");
    route(h, TW_FLOW_DP, REQUEST, "'next nil nil 0 nil");
    assert_notice(&h->way_back, "next", "is not connected");

    h->peers[0].absent = false;
    route(h, TW_FLOW_DP, REQUEST, "'served nil nil 0 nil");
    assert_got(h, 0, REQUEST, "'served nil nil 0 nil");
    assert_no_more(h);
}

TEST(a_worker_that_has_gone_is_forgotten_and_its_notices_end)
{
    host *h = *state;
    h->options.inputs[TW_FLOW_OUTPUTS] = &h->input.socket;
    h->peers[TARGETS].absent = true;
    route(h, TW_FLOW_OUTPUTS, OUTPUT, "[2 'a 'b [2 'w0 'w1 nil");
    for (int second = 0; second < 30; second++)
        run_for(h, 1000);
    assert_int_equal(h->open_sockets, 1);
    assert_int_equal(router_of(h)->peers.held_bytes, 0);
    assert_int_equal(tw_total(counters_of(h)->failed), 1);
    assert_got(h, TARGETS + 1, OUTPUT, "[1 'b [1 'w1 nil");
    assert_no_more(h);
}

TEST(a_bad_request_of_a_batch_fails_alone)
{
    host *h = *state;
    for (tw_flow flow = TW_FLOW_DP; flow <= TW_FLOW_REQUESTS; flow++) {
        route(h, flow, BATCH,
              "[3 [6 'TokenizedGenerateReqInput 'a nil nil 0 nil "
              "[4 'TokenizedGenerateReqInput 'short 'w0 nil "
              "[6 'TokenizedGenerateReqInput 'c nil nil 0 nil");
        assert_got(h, 0, REQUEST, "'a nil nil 0 nil");
        assert_got(h, 0, REQUEST, "'c nil nil 0 nil");
        assert_notice(&h->peers[TARGETS], "short", "layout");
        assert_no_more(h);
    }
}

static bool limit_outgoing(tw_host *base, tw_span native, tw_span *frame, tw_error *error)
{
    (void)base;
    *frame = native;
    return !memmem(native.data, native.size, "huge", 4) &&
                   (native.size < 48 || memmem(native.data, native.size, "Abort", 5))
               ? true
               : TW_FAIL(error, TW_ERR_LIMIT, 0, "over the limit");
}

TEST(a_part_over_the_limit_goes_in_smaller_parts_and_only_a_row_over_it_fails)
{
    host *h = *state;
    h->base.from_native = limit_outgoing;
    route(h, TW_FLOW_OUTPUTS, OUTPUT, "[4 'a 'b 'c 'd [4 'w0 'w0 'w0 'w0 [4 1 2 'huge 4");
    assert_got(h, TARGETS, OUTPUT, "[2 'a 'b [2 'w0 'w0 [2 1 2");
    assert_notice(&h->peers[TARGETS], "c", "over the limit");
    assert_got(h, TARGETS, OUTPUT, "[1 'd [1 'w0 [1 4");
    assert_no_more(h);
}

TEST(a_notice_keeps_its_place_among_the_rows_unless_its_detokenizer_is_absent)
{
    host *h = *state;
    h->options.relays_notices = true;
    h->options.stage.way_back = &h->way_back.socket;
    const tw_span frame = frame_of(&h->arena, h->messages[OUTPUT], "[2 '123456789 'a nil [1 1");
    h->peers[1].absent = true;
    tw_router_route(router_of(h), TW_FLOW_DETOKENIZERS, (tw_span){frame.data, frame.size - 1});
    assert_notice(&h->peers[0], "123456789", "cut short");
    run_for(h, PATIENCE_MS + 100);
    run_for(h, 0);
    assert_notice(&h->way_back, "a", "is not connected");
    assert_no_more(h);
}

TEST(an_id_can_be_used_again_after_its_abort_where_no_output_is_seen)
{
    host *h = *state;
    route(h, TW_FLOW_REQUESTS, REQUEST, "'r nil nil nil nil");
    route(h, TW_FLOW_REQUESTS, ABORT, "'r nil nil true nil");
    route(h, TW_FLOW_REQUESTS, REQUEST, "'r nil nil nil nil");
    assert_int_equal(h->peers[0].count, 3);
}

TEST(junk_cannot_flood_the_log)
{
    host *h = *state;
    for (int i = 0; i < 1000; i++)
        tw_router_route(router_of(h), TW_FLOW_OUTPUTS, tw_span_of("junk"));
    run_for(h, 0);
    assert_int_equal(h->lines, 21);
    assert_says(h->last_log, "980 more lines");
}

TEST(a_request_that_cannot_be_cut_from_its_batch_is_aborted_alone)
{
    host *h = *state;
    h->base.limits.max_frame = 1000;
    route_long(h, TW_FLOW_DP, BATCH,
               (phrase[]){{"[2 [6 'TokenizedGenerateReqInput 'a 'w0 table:102 'LongName [0", 1},
                          {" [0", 100},
                          {" nil nil" A_REQUEST "shared:2 1 [0 nil nil", 1},
                          {0}});
    assert_int_equal(h->peers[TARGETS].count, 1);
    assert_says(h->last_log, "of a: the frame is larger than the limit");
    assert_got(h, 0, REQUEST, "'r nil shared:2 1 [0 nil nil");
}

TEST(a_request_that_was_relayed_is_not_dropped_if_its_abort_cannot_be_repeated)
{
    host *h = *state;
    char fields[300] = "rid http_worker_ipc abort_message ?from_non_owner finished_reason";
    char values[600] = "'r nil nil true nil";
    for (size_t i = 0, size = strlen(fields), length = strlen(values); i < 100; i++) {
        memcpy(fields + size + 2 * i, " x", sizeof " x");
        memcpy(values + length + 4 * i, " nil", sizeof " nil");
    }
    h->messages[ABORT] = define_record(&h->types, "AbortReq", fields);
    route(h, TW_FLOW_REQUESTS, ABORT, values);
    h->base.limits.max_frame = 100; /* stands for a lack of memory */
    route(h, TW_FLOW_REQUESTS, REQUEST, "'r nil nil nil nil");
    assert_int_equal(counters_of(h)->encoded, 2);
    assert_int_equal(tw_total(counters_of(h)->dropped), 0);
    assert_says(h->last_log, "cannot repeat the abort of r");
}

TEST(a_pooled_buffer_is_inlined_only_for_a_peer_that_is_absent)
{
    host *h = *state;
    static const char request[] = "'r nil tensor:3 [1 4 'uint8 pooled:3 7 0 4 nil nil";
    tw_slot_file slot = {{7, 4}, -1, (uint8_t[]){'d', 'a', 't', 'a'}};
    router_of(h)->peers.received = &(tw_frame){.slots = {&slot, 1}};
    h->peers[1].absent = true;
    route(h, TW_FLOW_DP, REQUEST, request);
    route(h, TW_FLOW_DP, REQUEST, request);
    h->routing->stage.router.peers.received = NULL;
    h->peers[1].absent = false;
    tw_peers_tend(&h->routing->stage.router.peers, h->base.now(), false);

    assert_got(h, 0, REQUEST, request);
    assert_got(h, 1, REQUEST, "'r nil tensor:3 [1 4 'uint8 #data nil nil");
}

TEST(messages_that_lack_what_routing_needs_are_refused_at_the_start)
{
    host *h = *state;
    tw_error error = {0};
    h->messages[STATUS] = define_record(&h->types, "ActiveRanksOutput", "ranks");
    assert_null(tw_routing_create(&h->options, &error));
    assert_says(error.message, "ActiveRanksOutput has no field status");
}

TEST(no_damaged_frame_stops_a_router)
{
    host *h = *state;
    const char *const samples[MESSAGES] = {
        [REQUEST] = "'r 'w0 tensor:3 [1 1 'uint8 #a object:2 'C 1 bigint:1 #a",
        [BATCH] = "[1 [6 'TokenizedGenerateReqInput 'a 'w1 shared:2 1 [0 nil ref:1 1",
        [ABORT] = "'r 'w0 nil true nil",
        [STATUS] = "[2 true 1",
        [REGISTRATION] = "'w0",
        [PAUSE] = "'abort 'id",
        [OUTPUT] = "[2 'a 'b [2 'w0 'w1 {1 'k [2 shared:2 1 [0 ref:1 1",
    };
    h->options.balancing.method = TW_TOTAL_TOKENS;
    tw_router *router = router_of(h);
    for (message type = 0; type < MESSAGES; type++) {
        tw_span frame = frame_of(&h->arena, h->messages[type], samples[type] ? samples[type] : "1");
        uint8_t *copy = exact_copy(frame.data, frame.size);
        for (size_t i = 0; i < frame.size * 256; i++) {
            memcpy(copy, frame.data, frame.size);
            copy[i / 256] = (uint8_t)i;
            for (tw_flow flow = 0; flow < TW_FLOW_COUNT; flow++)
                tw_router_route(router, flow, (tw_span){copy, frame.size});
            for (size_t peer = 0; peer < PEERS; peer++)
                h->peers[peer].count = 0;
        }
        free(copy);
    }
    assert_true(tw_total(counters_of(h)->dropped) > 0);
    route(h, TW_FLOW_OUTPUTS, ABORT, "'r 'w0 nil false nil");
    assert_got(h, TARGETS, ABORT, "'r 'w0 nil false nil");
}

#define WITH_FIXTURE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_FIXTURE(a_batch_of_requests_is_dealt_out_one_by_one),
        WITH_FIXTURE(a_room_of_any_size_or_sign_has_pythons_remainder),
        WITH_FIXTURE(loads_are_read_at_intervals_and_never_waited_for),
        WITH_FIXTURE(frames_wait_in_order_for_a_peer_that_is_late),
        WITH_FIXTURE(a_flush_routes_what_has_arrived_and_counts_what_it_cannot_send),
        WITH_FIXTURE(an_idle_router_sleeps_in_one_wait),
        WITH_FIXTURE(a_pause_is_announced_to_each_registered_worker_once),
        WITH_FIXTURE(an_early_abort_is_repeated_unless_an_output_shows_that_it_was_not),
        WITH_FIXTURE(a_field_that_no_rule_names_is_split_with_the_rest),
        WITH_FIXTURE(a_detokenizer_is_chosen_by_the_crc_of_the_id),
        WITH_FIXTURE(a_narrow_float_keeps_its_width_in_a_part),
        WITH_FIXTURE(requests_may_share_a_large_tensor_but_not_without_bound),
        WITH_FIXTURE(references_cannot_make_a_router_read_a_value_without_bound),
        WITH_FIXTURE(what_goes_into_every_part_of_a_batch_is_bounded_too),
        WITH_FIXTURE(a_request_that_cannot_be_cut_from_its_batch_is_aborted_alone),
        WITH_FIXTURE(a_request_that_was_relayed_is_not_dropped_if_its_abort_cannot_be_repeated),
        WITH_FIXTURE(a_pooled_buffer_is_inlined_only_for_a_peer_that_is_absent),
        WITH_FIXTURE(messages_that_lack_what_routing_needs_are_refused_at_the_start),
        WITH_FIXTURE(no_damaged_frame_stops_a_router),
        WITH_FIXTURE(what_waits_for_a_peer_is_bounded_and_its_requests_end),
        WITH_FIXTURE(requests_for_an_absent_rank_end_when_patience_does_and_then_at_once),
        WITH_FIXTURE(a_worker_that_has_gone_is_forgotten_and_its_notices_end),
        WITH_FIXTURE(a_bad_request_of_a_batch_fails_alone),
        WITH_FIXTURE(a_part_over_the_limit_goes_in_smaller_parts_and_only_a_row_over_it_fails),
        WITH_FIXTURE(a_notice_keeps_its_place_among_the_rows_unless_its_detokenizer_is_absent),
        WITH_FIXTURE(an_id_can_be_used_again_after_its_abort_where_no_output_is_seen),
        WITH_FIXTURE(junk_cannot_flood_the_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
