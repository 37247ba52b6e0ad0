/* A table of pointers in which each keeps its index.
 *
 * An index can be given to the kernel, or be kept for longer than its item lives, where a pointer
 * could not: it then finds nothing, or the item that has the place now. */
#ifndef TW_BASE_PLACES_H
#define TW_BASE_PLACES_H

#include "base/base.h"

/* A zeroed one is empty and ready. */
typedef struct tw_places {
    void **items;
    size_t size;       /* every index is below it */
    size_t count;      /* of items */
    size_t first_free; /* no place before it is free */
} tw_places;

/* False if out of memory. */
bool tw_places_add(tw_places *places, void *item, size_t *index);
void tw_places_remove(tw_places *places, size_t index);
void tw_places_reset(tw_places *places);

/* NULL if the place is free, or there is no such place. */
static inline void *tw_places_get(const tw_places *places, size_t index)
{
    return index < places->size ? places->items[index] : NULL;
}

#endif
