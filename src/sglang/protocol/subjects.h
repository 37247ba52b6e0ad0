/* Salvages what a frame names, so that its requests can be ended when it cannot be delivered.
 *
 * It needs no schema and trusts nothing: the frame may be damaged, over any limit, or of another
 * layout. Every message of SGLang's opens with its name, its rid or rids, and its route or routes.
 */
#ifndef TW_SGLANG_PROTOCOL_SUBJECTS_H
#define TW_SGLANG_PROTOCOL_SUBJECTS_H

#include "base/base.h"

/* Spans point into the frame, and are not checked to be UTF-8. */
typedef struct tw_subject {
    tw_span message; /* the name of the frame's message */
    tw_span rid;     /* empty for a message that has none */
    tw_span route;   /* its data is NULL if there is none, or it cannot be read */
} tw_subject;

typedef void tw_subject_visitor(void *context, const tw_subject *subject);

/* Visits each request that a native, stock or pickle frame names, in linear time. Returns the
 * message's name, whose data is NULL for junk. */
tw_span tw_subjects_of(tw_span frame, tw_subject_visitor *visit, void *context);

#endif
