/* Writes values as the pickles that Python would have made of them. */
#ifndef TW_CONVERT_TO_PICKLE_H
#define TW_CONVERT_TO_PICKLE_H

#include "message/message.h"
#include "message/path.h"

/* Writes one whole pickle. On an error, which is the writer's, it adds to `path`. */
bool tw_value_to_pickle(tw_value value, tw_writer *w, tw_path *path);

void tw_message_to_pickle(tw_message *message, tw_writer *w);

#endif
