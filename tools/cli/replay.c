/* tokenwire replay: sends recorded frames again. */
#include <inttypes.h>

#include "base/clock.h"
#include "cli/endpoint.h"
#include "cli/input.h"
#include "cli/output.h"
#include "transport/zmq/socket.h"

/* clang-format off */
static const char help[] =
    "usage: tokenwire replay [OPTION...] ENDPOINT [FILE...]\n\n"
    "Pushes frames to a ZeroMQ endpoint, unchanged and at their recorded pace.\n"
    ENDPOINT_HELP
    INPUT_HELP
    "  --fast            send at full speed\n"
    "  --transport NAME  convert to pickle, msgpack or native\n"
    "  --timeout SECONDS how long to wait for the peer to take a frame (10)\n\n"
    "Examples:\n"
    "  tokenwire replay --process scheduler --direction received @ipc://input recordings/\n"
    "  tokenwire replay --fast tcp://127.0.0.1:5555 requests.frames\n";
/* clang-format on */

typedef struct replay {
    sink to;
    tw_format format; /* if it `converts` */
    bool converts, is_fast, has_stalled;
    uint64_t first_time; /* of the first timed frame, in the recording */
    uint64_t started;    /* when that was sent */
} replay;

static void send_bytes(replay *r, tw_span bytes, uint64_t time, tw_error *error)
{
    const bool is_paced = !r->is_fast && r->first_time && time > r->first_time;
    for (uint64_t now; is_paced && (now = tw_now() - r->started) < time - r->first_time;)
        tw_sleep(time - r->first_time - now);
    r->has_stalled = !sink_send(&r->to, &(tw_frame){.bytes = bytes}, false, error);
    /* Only now, or the frames that fell due while the peer was awaited would go in a burst. */
    if (!r->first_time) {
        r->first_time = time;
        r->started = tw_now();
    }
}

static bool send_frame(void *user, const frame *f, tw_error *error)
{
    replay *r = user;
    tw_span bytes = f->entry.data;
    void *converted = NULL;
    if (r->converts && r->format != tw_message_format(f->message))
        bytes.data = converted = tw_encode(f->message, r->format, &bytes.size, error);
    if (error->status == TW_OK)
        send_bytes(r, bytes, f->entry.time, error);
    tw_free(converted);
    return !r->has_stalled;
}

int run_replay(int argc, char **argv)
{
    replay r = {.format = TW_FORMAT_NATIVE};
    input_plan in = {.visit = send_frame, .user = &r};
    const char *transport = NULL, *seconds = NULL;
    const command_option options[] = {INPUT_OPTIONS(in),
                                      {"fast", .flag = &r.is_fast},
                                      {"transport", .value = &transport},
                                      {"timeout", .value = &seconds},
                                      {0}};
    const words operands = parse_options(argc, argv, options, help);
    const unsigned timeout = timeout_argument(seconds);
    r.converts = transport != NULL;
    if (transport)
        r.format = transport_argument(transport);
    if (operands.count == 0)
        exit_with_usage("replay needs an endpoint; see tokenwire replay --help");
    in.wants_bytes = !r.converts;

    tw_error error = {0};
    int status = EXIT_FAILURE;
    void *context = tw_zmq_share_context(&error);
    if (sink_open(&r.to, context, operands.items[0], timeout, &error))
        status = read_input(&in, (words){operands.items + 1, operands.count - 1});
    else
        complain("%s", error.message);
    if (!sink_close(&r.to))
        status = EXIT_FAILURE;
    else if (r.to.sent > 0)
        complain("sent %" PRIu64 " frame%s", r.to.sent, r.to.sent == 1 ? "" : "s");
    if (context)
        tw_zmq_unshare_context();
    return status;
}
