/* Failure notices. When a message is lost, a notice goes towards the tokenizer manager for each
 * request that the message names, and ends that request with the cause. A notice is SGLang's own
 * AbortReq, with a `finished_reason` that marks it as ours. docs/errors.md gives the fields.
 *
 * The routers write whole notices here. The Python plugin takes the `finished_reason` from here. */
#ifndef TW_SGLANG_PROTOCOL_NOTICE_H
#define TW_SGLANG_PROTOCOL_NOTICE_H

#include "sglang/protocol/lost_requests.h"
#include "sglang/protocol/protocol.h"

#define TW_NOTICE_ERROR_TYPE "TransportError" /* the `err_type` in every notice's reason */
#define TW_NOTICE_PREFIX "tokenwire: "        /* how every notice's text starts */

/* Writes the `finished_reason` of a notice, which is a plain msgpack map. `lost` is the name of the
 * message that was lost. The text in the map is `cause`, made printable and cut to 1,000 bytes. If
 * the cause is a limit, the text also names the setting that raises it. Errors go to the writer. */
void tw_notice_write_reason(tw_span lost, const char *cause, tw_writer *w);

/* Writes the notice for one request into an empty writer, as a native frame. `abort` is the
 * release's AbortReq. Errors go to the writer. */
bool tw_notice_write(const tw_message_info *abort, const tw_lost_request *request,
                     const char *cause, tw_writer *w);

/* Whether a native, stock or pickle frame holds a notice. */
bool tw_is_notice(tw_span frame);

#endif
