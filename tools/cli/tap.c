/* tokenwire tap: forwards frames, and shows or records them. */
#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "cli/endpoint.h"
#include "cli/filter.h"
#include "cli/fit.h"
#include "cli/output.h"
#include "convert/json/builtin.h"
#include "record/recorder.h"
#include "schema/schema.h"
#include "shm/pooled.h"

/* clang-format off */
static const char help[] =
    "usage: tokenwire tap --schema SCHEMA [OPTION...] FROM TO\n\n"
    "Pulls frames from one ZeroMQ endpoint and pushes them, unchanged, to another, until it is\n"
    "interrupted. It prints them as decode does. Filters choose what is shown, never what is\n"
    "forwarded. "
    ENDPOINT_HELP
    "\n"
    "  --schema SCHEMA   an SGLang release or a schema file\n"
    CONTENT_HELP
    "  --meta            add \"$meta\": the frame's number, transport and time\n"
    "  --record FILE     write a new recording instead of printing\n\n"
    "Examples:\n"
    "  tokenwire tap --schema 1.0.1 @ipc://tapped ipc://detokenizer\n"
    "  tokenwire tap --schema 1.0.1 --record hop.twr @tcp://127.0.0.1:5555 ipc://detokenizer\n";
/* clang-format on */

enum {
    PATIENCE_MS = 100, /* how long a signal may go unnoticed */
    LINGER_MS = 2000,
};

typedef struct tap {
    endpoint from, to;
    filter chosen;
    bool with_meta, has_failed;
    fitter fitter;
    tw_recorder *recorder;
    bool has_stopped_recording;
    frame frame; /* the one in hand */
} tap;

static volatile sig_atomic_t is_stopping;

static void stop(int number)
{
    (void)number;
    is_stopping = true;
}

/* A second signal ends the program at once. A closed pipe ends it in good order. */
static void catch_signals(void)
{
    const struct sigaction once = {.sa_handler = stop, .sa_flags = (int)SA_RESETHAND | SA_RESTART};
    (void)sigaction(SIGINT, &once, NULL);
    (void)sigaction(SIGTERM, &once, NULL);
    (void)signal(SIGPIPE, SIG_IGN);
}

/* Observing. Whatever goes wrong here, the traffic goes on. */

static void record(tap *t, tw_error *error)
{
    if (!t->has_stopped_recording)
        t->has_stopped_recording = !tw_recorder_add(t->recorder, &t->frame.entry, error);
}

static void observe(tap *t, tw_error *error)
{
    frame *f = &t->frame;
    if (!t->recorder || filters_content(&t->chosen))
        f->message = decode_if_fitting(&t->fitter, f->schema, f->entry.data, error);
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

static bool is_transient(void)
{
    return zmq_errno() == EAGAIN || zmq_errno() == EINTR;
}

/* Sends a copy, which shares the part's bytes. */
static bool forward(tap *t, zmq_msg_t *part, tw_error *error)
{
    const int flags = zmq_msg_more(part) ? ZMQ_SNDMORE : 0;
    zmq_msg_t copy;
    (void)zmq_msg_init(&copy);
    (void)zmq_msg_copy(&copy, part);
    bool sent, is_last_try;
    do {
        is_last_try = is_stopping;
        sent = zmq_msg_send(&copy, t->to.socket, flags) >= 0;
    } while (!sent && is_transient() && !is_last_try);
    if (!sent)
        endpoint_fail(&t->to, "send to", error);
    (void)zmq_msg_close(&copy);
    return sent;
}

static void pass_on(tap *t, zmq_msg_t *part, tw_error *error)
{
    frame *f = &t->frame;
    const tw_span bytes = {zmq_msg_data(part), zmq_msg_size(part)};
    f->entry.time = tw_recording_time();
    f->entry.data = bytes;

    /* Before the receiver has the frame, and frees its buffers. */
    tw_error flaw = {0};
    tw_writer whole = tw_writer_on_heap(f->schema->limits.max_frame, &flaw);
    if (tw_has_pooled(bytes)) {
        tw_copy_pooled(bytes, &whole);
        f->entry.data = (tw_span){whole.start, tw_writer_size(&whole)};
    }
    (void)forward(t, part, error);
    observe(t, &flaw);
    if (flaw.status != TW_OK) {
        complain_of_frame(f, flaw.message);
        t->has_failed = true;
    }
    free(whole.start);
    f->index++;
    f->offset += bytes.size;
}

/* Once it is told to stop, it still passes on the frames that have arrived. */
static void run(tap *t, tw_error *error)
{
    zmq_msg_t part;
    (void)zmq_msg_init(&part);
    while (error->status == TW_OK) {
        bool is_draining = is_stopping;
        if (zmq_msg_recv(&part, t->from.socket, is_draining ? ZMQ_DONTWAIT : 0) >= 0)
            pass_on(t, &part, error);
        else if (!is_transient())
            endpoint_fail(&t->from, "receive from", error);
        else if (is_draining)
            break;
    }
    (void)zmq_msg_close(&part);
}

/* Starting */

static tw_recorder *create_recording(const char *path, const char *schema, tw_error *error)
{
    const tw_builtin *builtin = tw_builtins;
    while (builtin->name && strcmp(builtin->name, schema) != 0)
        builtin++;
    json_t *json = builtin->name ? NULL : json_load_file(schema, 0, NULL);
    char *text = json_dumps(json, JSON_COMPACT);
    if (!builtin->name && !text)
        tw_error_set(error, TW_ERR_SYSTEM, 0, "cannot copy %s into the recording", schema);
    tw_recorder *recorder = tw_recorder_create(
        path, tw_span_of("tap"), text ? tw_span_of(text) : builtin->text, UINT64_MAX, error);
    free(text);
    json_decref(json);
    return recorder;
}

int run_tap(int argc, char **argv)
{
    static const struct option options[] = {
        {"schema", required_argument, NULL, 's'}, CONTENT_OPTIONS, {"meta", no_argument, NULL, 'm'},
        {"record", required_argument, NULL, 'o'}, LAST_OPTIONS,
    };
    tap t = {0};
    const char *schema_name = "", *path = NULL;
    for (int option; (option = next_option(argc, argv, options, help)) != -1;) {
        if (option == 's')
            schema_name = optarg;
        else if (option == 'm')
            t.with_meta = true;
        else if (option == 'o')
            path = optarg;
        else
            add_to_filter(&t.chosen, option, optarg);
    }
    if (argc - optind != 2)
        exit_with_usage("tap needs two endpoints; see tokenwire tap --help");
    tw_schema *schema = schema_argument(*schema_name ? schema_name : NULL);

    tw_error error = {0};
    catch_signals();
    (void)endpoint_open(&t.to, ZMQ_PUSH, argv[optind + 1], PATIENCE_MS, &error);
    (void)endpoint_open(&t.from, ZMQ_PULL, argv[optind], PATIENCE_MS, &error);
    if (path && error.status == TW_OK)
        t.recorder = create_recording(path, schema_name, &error);
    t.frame = (frame){
        .file = t.from.address,
        .entry = {TW_ENTRY_RECEIVED, .label = tw_span_of(t.from.address)},
        .process = "tap",
        .pid = (uint32_t)getpid(),
        .schema = schema,
    };
    run(&t, &error);
    if (error.status != TW_OK)
        complain("%s", error.message);

    endpoint_close(&t.from, 0);
    endpoint_close(&t.to, LINGER_MS);
    tw_recorder_close(t.recorder);
    fitter_reset(&t.fitter);
    tw_schema_free(schema);
    return error.status != TW_OK || t.has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
