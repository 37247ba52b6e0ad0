/* Failure notices: the aborts by which a message that is lost still ends the requests that it
 * names. They go towards the tokenizer side, never to a scheduler. docs/routers.md gives their
 * fields. */
#ifndef TW_SGLANG_PROTOCOL_NOTICE_H
#define TW_SGLANG_PROTOCOL_NOTICE_H

#include "sglang/protocol/protocol.h"
#include "sglang/protocol/subjects.h"

/* Writes the notice for one request into an empty writer. `abort` is the release's AbortReq. */
bool tw_notice_write(const tw_message_info *abort, const tw_subject *subject, const char *reason,
                     tw_writer *w);

bool tw_is_notice(const tw_protocol *protocol, tw_span message_name, tw_span frame);

#endif
