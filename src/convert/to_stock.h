/* Writes a message as a stock frame, with pickles where a stock peer expects them. */
#ifndef TW_CONVERT_TO_STOCK_H
#define TW_CONVERT_TO_STOCK_H

#include "message/message.h"

/* The writer's error is the result. It names the path of the value. */
void tw_message_to_stock(tw_message *message, tw_writer *w);

#endif
