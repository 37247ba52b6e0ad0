/* Reads the file in shared memory where each of SGLang's schedulers publishes a snapshot of its
 * load: how many requests and tokens it has. */
#ifndef TW_SGLANG_ROUTERS_LOADS_H
#define TW_SGLANG_ROUTERS_LOADS_H

#include "sglang/routers/balancer.h"

/* Reads one rank's snapshot, a msgpack map that leaves out its zeros. */
bool tw_load_parse(tw_span snapshot, size_t *rank, tw_load *load, tw_error *error);

/* Reports each readable snapshot of the file to the balancer. A file that is not there yet, or a
 * slot that is empty or torn, says nothing. It never waits: false means that a writer has the
 * lock, or, with an error, that the file is not one for these ranks. */
bool tw_loads_read(const char *path, tw_balancer *balancer, tw_error *error);

#endif
