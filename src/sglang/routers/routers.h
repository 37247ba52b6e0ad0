/* Makes one of SGLang's routers. Run it with the functions of router/router.h, on its
 * `stage.router`, whose inputs are numbered by tw_flow. */
#ifndef TW_SGLANG_ROUTERS_ROUTERS_H
#define TW_SGLANG_ROUTERS_ROUTERS_H

#include "sglang/routers/routing.h"

/* Returns NULL with an error if the messages lack a field that routing needs, or if a flow other
 * than TW_FLOW_OUTPUTS has an input and no target. */
tw_routing *tw_routing_create(const tw_routing_options *options, tw_error *error);

/* Does nothing for NULL. The sockets stay open. */
void tw_routing_destroy(tw_routing *routing);

#endif
