#include "message/embedded.h"

#include <stdlib.h>

bool tw_embedded_add(tw_embedded_list *list, tw_embedded embedded, tw_error *error)
{
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 4;
        tw_embedded *grown = realloc(list->items, capacity * sizeof *grown);
        if (!grown)
            return TW_NO_MEMORY(error);
        list->items = grown;
        list->capacity = capacity;
    }
    list->items[list->count++] = embedded;
    return true;
}

static int by_place(const void *place, const void *embedded)
{
    uintptr_t wanted = (uintptr_t)place, at = (uintptr_t)((const tw_embedded *)embedded)->at;
    return (wanted > at) - (wanted < at);
}

tw_embedded *tw_embedded_find(const tw_embedded_list *list, const uint8_t *at)
{
    return bsearch(at, list->items, list->count, sizeof *list->items, by_place);
}

void tw_embedded_keep(tw_embedded *embedded, tw_writer *w)
{
    /* A frame may have thousands of small ones, and a writer takes room to spare. */
    const size_t size = tw_writer_size(w);
    bool is_wanted = tw_writer_finish(w) && !embedded->opened.data;
    uint8_t *kept = is_wanted ? realloc(w->start, size) : NULL;
    if (kept) {
        embedded->opened = (tw_span){kept, size};
        return;
    }
    if (is_wanted)
        (void)TW_NO_MEMORY(w->error);
    free(w->start);
}

void tw_embedded_reset(tw_embedded_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free((void *)list->items[i].opened.data);
    free(list->items);
}
