/* The options that choose frames. */
#ifndef TW_CLI_FILTER_H
#define TW_CLI_FILTER_H

#include "cli/command.h"
#include "cli/frame.h"

/* Each has the values that pass. With none, everything does. */
typedef struct filter {
    words types, rids, processes, directions;
} filter;

/* clang-format off */
#define CONTENT_OPTIONS(chosen) \
    {"type", .values = &(chosen).types}, {"rid", .values = &(chosen).rids}
#define CONTENT_HELP \
    "  --type NAME       only messages of this type; can be repeated\n" \
    "  --rid ID          only messages about this request; can be repeated\n"
/* clang-format on */

static inline bool filters_content(const filter *chosen)
{
    return chosen->types.count > 0 || chosen->rids.count > 0;
}

static inline bool filters_origin(const filter *chosen)
{
    return chosen->processes.count > 0 || chosen->directions.count > 0;
}

bool passes_origin(const filter *chosen, const frame *f);
bool passes_content(const filter *chosen, tw_message *message);

bool is_chosen(const words *among, tw_span name);

/* Calls `visit` with the id of each request that a message is about, until that is true. */
typedef bool rid_fn(void *user, tw_span rid);
bool find_rid(tw_value message, rid_fn *visit, void *user);

#endif
