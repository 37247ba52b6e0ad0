#include "base/places.h"

#include <stdlib.h>

static bool grow(tw_places *places)
{
    const size_t size = 2 * places->size + 1;
    void **items = (void **)realloc((void *)places->items, size * sizeof *items);
    if (!items)
        return false;
    for (size_t i = places->size; i < size; i++)
        items[i] = NULL;
    places->items = items;
    places->size = size;
    return true;
}

bool tw_places_add(tw_places *places, void *item, size_t *index)
{
    while (tw_places_get(places, places->first_free))
        places->first_free++;
    if (places->first_free == places->size && !grow(places))
        return false;
    *index = places->first_free;
    places->items[*index] = item;
    places->count++;
    return true;
}

void tw_places_remove(tw_places *places, size_t index)
{
    places->items[index] = NULL;
    places->count--;
    places->first_free = index < places->first_free ? index : places->first_free;
}

void tw_places_reset(tw_places *places)
{
    free((void *)places->items);
    *places = (tw_places){0};
}
