/* tokenwire tap: forwards frames, and shows or records them. */
#include <unistd.h>

#include "base/clock.h"
#include "cli/endpoint.h"
#include "cli/filter.h"
#include "cli/fit.h"
#include "cli/interpreter.h"
#include "cli/output.h"
#include "convert/json/builtin.h"
#include "record/recorder.h"
#include "schema/schema.h"
#include "transport/zmq/socket.h"

/* clang-format off */
static const char help[] =
    "usage: tokenwire tap [OPTION...] FROM TO\n\n"
    "Pulls frames from one ZeroMQ endpoint and pushes them, unchanged, to another, until it is\n"
    "interrupted. It prints them as decode does. Filters choose what is shown, never what is\n"
    "forwarded. "
    ENDPOINT_HELP
    "\n"
    "  --schema SCHEMA   an SGLang release or a schema file; by default the installed SGLang\n"
    CONTENT_HELP
    "  --meta            add \"$meta\": the frame's number, transport and time\n"
    "  --record FILE     write a new recording instead of printing\n"
    "  --timeout SECONDS how long to wait at the end for a peer that does not read (10)\n\n"
    "Examples:\n"
    "  tokenwire tap --schema 1.0.1 @ipc://tapped ipc://detokenizer\n"
    "  tokenwire tap --schema 1.0.1 --record hop.twr @tcp://127.0.0.1:5555 ipc://detokenizer\n";
/* clang-format on */

typedef struct tap {
    tw_socket *from;
    sink to;
    filter chosen;
    bool with_meta;
    tw_recorder *recorder;
    bool has_stopped_recording;
    frame frame; /* the one in hand */
} tap;

/* Observing. Whatever goes wrong here, the traffic goes on. */

static void record(tap *t, tw_error *error)
{
    if (!t->has_stopped_recording)
        t->has_stopped_recording = !tw_recorder_add(t->recorder, &t->frame.entry, error);
}

static void observe(tap *t, tw_error *error)
{
    frame *f = &t->frame;
    if (f->entry.data.size > f->schema->limits.max_frame)
        tw_error_set(error, TW_ERR_LIMIT, 0, "it is over the limit of %zu bytes",
                     f->schema->limits.max_frame);
    else if (!t->recorder || filters_content(&t->chosen))
        f->message = decode_if_fitting(f->schema, f->entry.data, error);
    if (error->status == TW_OK && passes_content(&t->chosen, f->message)) {
        if (t->recorder)
            record(t, error);
        else if (print_frame(f, t->with_meta, error) && !flush_output())
            is_stopping = true;
    }
    tw_message_free(f->message);
    f->message = NULL;
}

/* Forwarding */

static void pass_on(tap *t, const tw_frame *part, tw_error *error)
{
    frame *f = &t->frame;
    const tw_span bytes = part->bytes;
    f->entry.time = tw_recording_time();
    f->entry.data = bytes;

    if (error->status == TW_OK)
        (void)sink_send(&t->to, part, true, error);
    else
        t->to.lost++;
    tw_error flaw = {0};
    observe(t, &flaw);
    if (flaw.status != TW_OK)
        complain_of_frame(f, flaw.message);
    f->index++;
    f->offset += bytes.size;
}

/* Once it is told to stop, it still passes on the frames that have arrived, or counts them as lost.
 * Steady traffic is never quiet, so in the end an empty queue is enough. */
static void run(tap *t, tw_error *error)
{
    tw_error input_error = {0};
    for (uint64_t stopped = 0; input_error.status == TW_OK;) {
        if (!stopped && (is_stopping || error->status != TW_OK))
            stopped = tw_now();
        /* Time in which the reader held the traffic up does not count. */
        const uint64_t since = t->to.waited > stopped ? t->to.waited : stopped;
        const bool is_late = stopped && tw_now() > since + t->to.patience;
        tw_frame part = {0};
        const tw_status status = t->from->transport->receive(
            t->from, &part, is_late ? TW_NO_WAIT : SLICE_MS, &input_error);
        if (status == TW_OK)
            pass_on(t, &part, error);
        tw_frame_release(&part);
        if (status == TW_ERR_TIMEOUT && stopped)
            return;
    }
    *error = input_error;
}

/* Starting */

static tw_recorder *create_recording(const char *path, const char *schema, tw_error *error)
{
    tw_writer w = tw_writer_on_heap(TW_LARGEST_SCHEMA, error);
    tw_recorder *recorder =
        tw_recorder_create(path, tw_span_of("tap"), tw_schema_text(schema, &w), UINT64_MAX, error);
    free(w.start);
    return recorder;
}

int run_tap(int argc, char **argv)
{
    tap t = {0};
    const char *schema_name = NULL, *path = NULL, *seconds = NULL;
    const command_option options[] = {{"schema", .value = &schema_name}, CONTENT_OPTIONS(t.chosen),
                                      {"meta", .flag = &t.with_meta},    {"record", .value = &path},
                                      {"timeout", .value = &seconds},    {0}};
    const words endpoints = parse_options(argc, argv, options, help);
    const unsigned timeout = timeout_argument(seconds);
    if (endpoints.count != 2)
        exit_with_usage("tap needs two endpoints; see tokenwire tap --help");
    schema_name = schema_or_installed(schema_name);
    const tw_schema *schema = schema_argument(schema_name);

    tw_error error = {0};
    catch_signals();
    void *context = tw_zmq_share_context(&error);
    const bool binds = endpoints.items[0][0] == '@';
    const char *from = endpoints.items[0] + binds;
    (void)sink_open(&t.to, context, endpoints.items[1], timeout, &error);
    t.from = open_endpoint(context, TW_PULL, binds, from, &error);
    if (path && error.status == TW_OK)
        t.recorder = create_recording(path, schema_name, &error);
    t.frame = (frame){
        .file = from,
        .entry = {TW_ENTRY_RECEIVED, .label = tw_span_of(from)},
        .process = "tap",
        .pid = (uint32_t)getpid(),
        .schema = schema,
    };
    if (error.status == TW_OK)
        run(&t, &error);
    if (error.status != TW_OK)
        complain("%s", error.message);

    tw_socket_close(t.from);
    const bool is_complete = sink_close(&t.to);
    if (context)
        tw_zmq_unshare_context();
    tw_recorder_close(t.recorder);
    return error.status == TW_OK && is_complete ? EXIT_SUCCESS : EXIT_FAILURE;
}
