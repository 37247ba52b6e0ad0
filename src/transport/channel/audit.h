/* Says which pickles a message holds, for SGLANG_LOG_PICKLE_IPC_OBJECTS. */
#ifndef TW_TRANSPORT_CHANNEL_AUDIT_H
#define TW_TRANSPORT_CHANNEL_AUDIT_H

#include <tokenwire/channel.h>

/* Calls `log` once for each. `verb` is "sent" or "received". */
void tw_audit(tw_message *message, const char *verb, tw_log_fn *log, void *user);

#endif
