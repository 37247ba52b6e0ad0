#include "transport/link/end.h"

#include <errno.h>

#include "base/descriptors.h"
#include "transport/zmq/socket.h"

/* Pipes */

tw_pipe *tw_end_add_pipe(tw_link_end *end, int connection, tw_dial *dial)
{
    tw_pipe *pipe = tw_pipe_create(connection);
    size_t index;
    if (!pipe) {
        tw_close(&connection);
        return NULL;
    }
    if (!tw_places_add(&end->pipes, pipe, &index)) {
        tw_pipe_destroy(pipe);
        return NULL;
    }
    pipe->tag = tw_tag(TW_EVENT_PIPE, index);
    pipe->dial = dial;
    if (dial)
        dial->has_pipe = true;
    return pipe;
}

void tw_end_disconnect(tw_link_end *end, tw_pipe *pipe)
{
    if (pipe->dial && pipe->is_greeted) {
        *pipe->dial = (tw_dial){0};
    } else if (pipe->dial) {
        pipe->dial->has_pipe = false;
        pipe->dial->refusals++;
    }
    pipe->dial = NULL;
    tw_watcher_forget(pipe->connection);
    if (end->options.pattern == TW_PUSH)
        tw_events_forget(&end->events, pipe->connection);
    tw_close(&pipe->connection);
}

void tw_end_remove_pipe(tw_link_end *end, tw_pipe *pipe)
{
    tw_end_disconnect(end, pipe);
    tw_end_leave_pipe(end, pipe);
    tw_places_remove(&end->pipes, pipe->tag / TW_EVENT_KINDS);
    tw_pipe_destroy(pipe);
}

void tw_end_wake_pipe(tw_link_end *end, tw_pipe *pipe)
{
    if (!pipe->is_awake) {
        TAILQ_INSERT_TAIL(&end->awake, pipe, in_awake);
        end->awake_count++;
        pipe->is_awake = true;
    }
}

void tw_end_leave_pipe(tw_link_end *end, tw_pipe *pipe)
{
    if (pipe->is_awake) {
        TAILQ_REMOVE(&end->awake, pipe, in_awake);
        end->awake_count--;
        pipe->is_awake = false;
    }
}

void tw_end_wake_owner(tw_link_end *end)
{
    if (end->is_awaited)
        tw_events_ring(&end->events);
    end->is_awaited = false;
}

/* ZeroMQ */

bool tw_end_open_zmq(tw_link_end *end, tw_error *error)
{
    if (end->zmq)
        return true;
    const tw_link_options *options = &end->options;
    const bool sends = options->pattern == TW_PUSH;
    tw_socket *zmq =
        tw_zmq_open(options->context, options->pattern, sends && options->keeps_track, error);
    if (!zmq || !zmq->transport->limit(zmq, end->limit, error) ||
        (sends && !tw_zmq_watch_peers(zmq, error))) {
        tw_socket_close(zmq);
        return false;
    }
    end->zmq = zmq;
    return tw_end_watch_zmq(end, error);
}

bool tw_end_watch_zmq(tw_link_end *end, tw_error *error)
{
    const int monitor = tw_zmq_monitor_descriptor(end->zmq);
    return (tw_events_watch(&end->events, tw_zmq_descriptor(end->zmq), 0,
                            tw_tag(TW_EVENT_ZMQ, 0)) &&
            (monitor < 0 ||
             tw_events_watch(&end->events, monitor, 0, tw_tag(TW_EVENT_MONITOR, 0)))) ||
           TW_FAIL(error, TW_ERR_SYSTEM, 0, "cannot watch a socket: %s", strerror(errno));
}

void tw_end_have_watcher_send(tw_link_end *end)
{
    if (end->options.pattern == TW_PUSH && !end->is_withdrawn)
        (void)tw_watcher_watch(&end->watched, tw_zmq_descriptor(end->zmq), EPOLLET,
                               tw_tag(TW_EVENT_ZMQ, 0));
}
