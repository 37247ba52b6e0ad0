/* SGLang's routers, as a stage of the router's loop. */
#ifndef TW_SGLANG_ROUTERS_ROUTERS_H
#define TW_SGLANG_ROUTERS_ROUTERS_H

#include "sglang/routers/routing.h"

/* Run its `router`, whose inputs are the flows. Every flow except TW_FLOW_OUTPUTS needs a target,
 * unless it is detokenizing. NULL if the messages are not ones that these rules can route. */
tw_routing *tw_routing_create(const tw_routing_options *options, tw_error *error);

/* NULL is fine. */
void tw_routing_destroy(tw_routing *routing);

#endif
