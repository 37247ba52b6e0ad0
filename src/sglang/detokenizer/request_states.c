#include "sglang/detokenizer/request_states.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

enum {
    ENDINGS_KEPT = 16 * 1024,
    FIRST_BUCKETS = 64,
    BUCKETS_PER_STATE = 4, /* A second link in a chain costs a missed branch and a cache miss. */
};

TW_INLINE uint64_t fold(uint64_t a, uint64_t b)
{
    const unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

TW_INLINE tw_request_state **bucket_of(const tw_request_states *states, tw_span rid)
{
    uint64_t hash = states->secret[1] + rid.size, words[2] = {0};
    size_t at = 0;
    for (; at + sizeof words <= rid.size; at += sizeof words) {
        memcpy(words, rid.data + at, sizeof words);
        hash = fold(words[0] ^ states->secret[0], words[1] ^ hash);
    }
    if (at < rid.size) {
        memcpy(words, rid.data + at, rid.size - at);
        hash = fold(words[0] ^ states->secret[0], words[1] ^ hash);
    }
    return &states->buckets[fold(hash, states->secret[0]) & (states->bucket_count - 1)];
}

static tw_span rid_of(const tw_request_state *state)
{
    return (tw_span){state->rid, state->rid_size};
}

static void put_in_bucket(tw_request_states *states, tw_request_state *state)
{
    tw_request_state **bucket = bucket_of(states, rid_of(state));
    state->next_in_bucket = *bucket;
    *bucket = state;
}

static bool grow(tw_request_states *states)
{
    const size_t count = states->bucket_count > 0 ? 2 * states->bucket_count : FIRST_BUCKETS;
    tw_request_state **buckets = (tw_request_state **)calloc(count, sizeof *buckets);
    if (!buckets)
        return false;
    free((void *)states->buckets);
    states->buckets = buckets;
    states->bucket_count = count;
    for (tw_request_state *state = states->oldest; state; state = state->newer)
        put_in_bucket(states, state);
    return true;
}

bool tw_states_init(tw_request_states *states, size_t capacity, tw_error *error)
{
    *states = (tw_request_states){.capacity = capacity};
    return getentropy(states->secret, sizeof states->secret) == 0 ||
           TW_FAIL(error, TW_ERR_SYSTEM, 0, "no random numbers: %s", strerror(errno));
}

void tw_states_reset(tw_request_states *states)
{
    while (states->oldest)
        tw_states_remove(states, states->oldest);
    free((void *)states->buckets);
    tw_recent_names_reset(&states->endings);
    *states = (tw_request_states){0};
}

tw_request_state *tw_states_find(const tw_request_states *states, tw_span rid)
{
    tw_request_state *state = states->count > 0 ? *bucket_of(states, rid) : NULL;
    while (state && !tw_span_equal(rid_of(state), rid))
        state = state->next_in_bucket;
    return state;
}

static void evict_oldest(tw_request_states *states)
{
    /* An earlier request with this id may have ended, but this one has not. */
    tw_named *ending = tw_recent_names_find(&states->endings, rid_of(states->oldest));
    if (ending)
        ending->number = TW_NOT_ENDED;
    states->has_evicted = true;
    tw_states_remove(states, states->oldest);
}

tw_request_state *tw_states_add(tw_request_states *states, tw_span rid, tw_span route)
{
    tw_states_remove(states, tw_states_find(states, rid));
    if (states->oldest && states->count >= states->capacity)
        evict_oldest(states);
    if (BUCKETS_PER_STATE * states->count >= states->bucket_count && !grow(states))
        return NULL;
    tw_request_state *state = malloc(sizeof *state + rid.size + route.size);
    if (!state)
        return NULL;
    *state = (tw_request_state){.older = states->newest, .rid_size = rid.size};
    memcpy(state->rid, rid.data, rid.size);
    if (route.data)
        state->route = (tw_span){memcpy(state->rid + rid.size, route.data, route.size), route.size};

    *(states->newest ? &states->newest->newer : &states->oldest) = state;
    states->newest = state;
    states->count++;
    put_in_bucket(states, state);
    return state;
}

void tw_states_remove(tw_request_states *states, tw_request_state *state)
{
    if (!state)
        return;
    tw_request_state **link = bucket_of(states, rid_of(state));
    while (*link != state)
        link = &(*link)->next_in_bucket;
    *link = state->next_in_bucket;
    *(state == states->oldest ? &states->oldest : &state->older->newer) = state->newer;
    *(state == states->newest ? &states->newest : &state->newer->older) = state->older;
    states->count--;
    tw_text_stream_reset(&state->stream);
    free(state);
}

void tw_states_end(tw_request_states *states, tw_span rid, tw_ending ending)
{
    if (!rid.data)
        return;
    /* If the ending is not remembered, a later row only causes a notice that nobody needs. */
    tw_named *entry = tw_recent_names_add(&states->endings, rid, ENDINGS_KEPT);
    if (entry)
        entry->number = ending;
    tw_states_remove(states, tw_states_find(states, rid));
}

tw_ending tw_states_ending(const tw_request_states *states, tw_span rid)
{
    const tw_named *entry = tw_recent_names_find(&states->endings, rid);
    return entry ? (tw_ending)entry->number : TW_NOT_ENDED;
}
