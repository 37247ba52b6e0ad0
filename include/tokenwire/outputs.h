/* The new tokens of a BatchTokenIDOutput or a BatchStrOutput, in whichever fields its release keeps
 * them. They point into the message. A failure leaves an error for tw_message_check. */
#ifndef TOKENWIRE_OUTPUTS_H
#define TOKENWIRE_OUTPUTS_H

#include <tokenwire/message.h>

/* Those of one row. It passes over the rows before it: for all of them, use the call below. */
TW_API tw_tokens tw_row_tokens(tw_value batch, size_t row);

/* Those of each row, stored as tw_read_token_lists does. Returns the number of rows stored. */
TW_API size_t tw_read_row_tokens(tw_value batch, tw_tokens *rows, size_t room);

#endif
