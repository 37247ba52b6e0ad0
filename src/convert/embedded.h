/* Opens the pickles and extensions that a message holds. */
#ifndef TW_CONVERT_EMBEDDED_H
#define TW_CONVERT_EMBEDDED_H

#include "message/message.h"

/* A schema's `open_embedded`. It may open others that share a memo with it. */
void tw_open_embedded(tw_message *message, tw_embedded *embedded, tw_error *error);

#endif
