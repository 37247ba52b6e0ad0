/* Gives ZeroMQ a frame in the form in which a link keeps it: with slots, or packed with parts. */
#ifndef TW_TRANSPORT_LINK_PLAIN_SENDING_H
#define TW_TRANSPORT_LINK_PLAIN_SENDING_H

#include "transport/transport.h"

/* It does not wait. After TW_ERR_TIMEOUT, the socket's descriptor tells when to try again. */
tw_status tw_send_to_plain(tw_socket *zmq, const tw_frame *frame, tw_error *error);

#endif
