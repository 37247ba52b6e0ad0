/* The one pass over a frame after which it can be read without checks.
 *
 * In a stock frame every value must fit its declared type, as SGLang's own decoder demands. In a
 * native frame a value may describe itself instead, so a misfit shows when it is read. */
#ifndef TW_MESSAGE_VALIDATE_H
#define TW_MESSAGE_VALIDATE_H

#include "message/message.h"

typedef enum tw_verdict {
    TW_INVALID,
    TW_VALID,
    TW_NOT_FLAT,      /* it needs tw_expand_frame first */
    TW_OTHER_LAYOUT,  /* it needs tw_remap_frame first */
    TW_WRAPPED_WHOLE, /* the frame is one wrapper, and the message's `pickle` is its content */
} tw_verdict;

/* The two must always agree, which a test holds them to. */
typedef enum tw_pace {
    TW_VALIDATE_QUICKLY,
    TW_VALIDATE_PLAINLY, /* token by token */
} tw_pace;

/* Validates the message's body, and sets its root, type, field index and embedded values. */
tw_verdict tw_validate(tw_message *message, tw_pace pace, tw_error *error);

/* Validates a stock or native frame, after expanding or remapping it if it must be. False with no
 * error if the frame is one wrapper. */
bool tw_validate_frame(tw_message *message, tw_error *error);

/* Gives the message what `w` has written on the heap as its body, in any case, and validates that.
 */
bool tw_validate_written(tw_message *message, tw_writer *w);

/* tw_message_of_written for a native frame, which it validates. */
tw_message *tw_message_adopt(const tw_schema *schema, tw_writer *w);

#endif
