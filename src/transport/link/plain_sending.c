#include "transport/link/plain_sending.h"

#include <stdlib.h>

#include "transport/link/parts.h"
#include "transport/zmq/socket.h"

/* A send looks at ZeroMQ's news only now and then, so one that fails may be out of date. */
static tw_status send_now(tw_socket *zmq, const tw_frame *frame, tw_error *error)
{
    tw_status status;
    do {
        status = zmq->transport->send(zmq, frame, TW_NO_WAIT, error);
    } while (status == TW_ERR_INTERRUPTED);
    if (status == TW_ERR_TIMEOUT && tw_zmq_has_room(zmq))
        status = zmq->transport->send(zmq, frame, TW_NO_WAIT, error);
    return status;
}

/* ZeroMQ takes all the parts of a message if it takes the first. */
static TW_COLD tw_status send_parts(tw_socket *zmq, tw_span rest, tw_error *error)
{
    tw_status status = TW_OK;
    while (status == TW_OK && rest.size > 0) {
        tw_frame part = {.bytes = tw_parts_take(&rest)};
        part.more = rest.size > 0;
        status = send_now(zmq, &part, error);
    }
    return status;
}

static TW_COLD tw_status send_inlined(tw_socket *zmq, const tw_frame *frame, tw_error *error)
{
    if (!tw_zmq_has_room(zmq))
        return TW_ERR_TIMEOUT;
    const tw_frame whole = {.bytes = tw_self_contained(frame->bytes, frame->slots)};
    if (!whole.bytes.data && !TW_NO_MEMORY(error))
        return TW_ERR_MEMORY;
    const tw_status status = send_now(zmq, &whole, error);
    free((void *)whole.bytes.data);
    return status;
}

tw_status tw_send_to_plain(tw_socket *zmq, const tw_frame *frame, tw_error *error)
{
    if (frame->more)
        return send_parts(zmq, frame->bytes, error);
    return frame->slots.count > 0 ? send_inlined(zmq, frame, error) : send_now(zmq, frame, error);
}
