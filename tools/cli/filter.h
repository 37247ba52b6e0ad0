/* The options that choose frames. */
#ifndef TW_CLI_FILTER_H
#define TW_CLI_FILTER_H

#include "cli/command.h"
#include "cli/frame.h"

enum {
    MOST_CHOICES = 64,
};

/* The values of an option that can be repeated. With none, everything is chosen. */
typedef struct choices {
    const char *items[MOST_CHOICES];
    size_t count;
} choices;

/* A zeroed one passes every frame. */
typedef struct filter {
    choices types, rids, processes, directions;
} filter;

/* clang-format off */
#define CONTENT_OPTIONS \
    {"type", required_argument, NULL, 't'}, {"rid", required_argument, NULL, 'r'}
#define ORIGIN_OPTIONS \
    {"process", required_argument, NULL, 'p'}, {"direction", required_argument, NULL, 'd'}

#define CONTENT_HELP \
    "  --type NAME       only messages of this type; can be repeated\n" \
    "  --rid ID          only messages about this request; can be repeated\n"
#define ORIGIN_HELP \
    "  --process NAME    only what this process, by name or pid, recorded; can be repeated\n" \
    "  --direction WAY   only what was sent, or received\n"
/* clang-format on */

/* Takes one of the options above. */
void add_to_filter(filter *chosen, int option, const char *value);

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

bool is_chosen(const choices *among, tw_span name);

/* Calls `visit` with the id of each request that a message is about. */
typedef void rid_fn(void *user, tw_span rid);
void for_each_rid(tw_value message, rid_fn *visit, void *user);

#endif
