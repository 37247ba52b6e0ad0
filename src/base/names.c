#include "base/names.h"

#include <stdlib.h>

#include "base/clock.h"

enum {
    FIRST_CAPACITY = 32,
};

#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

/* The two halves of a product, in which no change of `word` has an effect that can be foreseen. */
static uint64_t mix(uint64_t hash, uint64_t word, uint64_t key)
{
    const __uint128_t product = (__uint128_t)(hash ^ word) * key;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* A word at a time, since a route is looked up for every row. */
static uint64_t hash_of(tw_span name, uint64_t key)
{
    uint64_t hash = key * (name.size + 1), word = 0;
    if (name.size < sizeof word) {
        for (size_t i = 0; i < name.size; i++)
            word = word << 8 | name.data[i];
        return mix(mix(hash, word, key), 0, GOLDEN_RATIO);
    }
    size_t last = name.size - sizeof word;
    for (size_t i = 0; i < last; i += sizeof word) {
        memcpy(&word, name.data + i, sizeof word);
        hash = mix(hash, word, key);
    }
    memcpy(&word, name.data + last, sizeof word);
    return mix(mix(hash, word, key), 0, GOLDEN_RATIO);
}

/* The entry of `name`, or the empty slot where it belongs. */
static tw_named *slot_for(const tw_names *names, tw_span name)
{
    for (uint64_t i = hash_of(name, names->key);; i++) {
        tw_named *slot = &names->slots[i & (names->capacity - 1)];
        if (!slot->name.data || tw_span_equal(slot->name, name))
            return slot;
    }
}

tw_named *tw_names_find(const tw_names *names, tw_span name)
{
    tw_named *slot = names->count > 0 ? slot_for(names, name) : NULL;
    return slot && slot->name.data ? slot : NULL;
}

static bool grow(tw_names *names)
{
    tw_names larger = *names;
    larger.capacity = names->capacity ? 2 * names->capacity : FIRST_CAPACITY;
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots)
        return false;
    larger.key = mix(tw_now(), (uintptr_t)larger.slots, GOLDEN_RATIO) | 1;
    for (size_t i = 0; i < names->capacity; i++) {
        if (names->slots[i].name.data)
            *slot_for(&larger, names->slots[i].name) = names->slots[i];
    }
    free(names->slots);
    *names = larger;
    return true;
}

tw_named *tw_names_add(tw_names *names, tw_span name)
{
    if (4 * names->count >= names->capacity && !grow(names))
        return NULL;
    tw_named *slot = slot_for(names, name);
    if (slot->name.data)
        return slot;
    const char *copy = tw_arena_copy(&names->texts, name);
    if (!copy)
        return NULL;
    slot->name = (tw_span){(const uint8_t *)copy, name.size};
    names->count++;
    return slot;
}

void tw_names_reset(tw_names *names)
{
    free(names->slots);
    tw_arena_reset(&names->texts);
    *names = (tw_names){0};
}
