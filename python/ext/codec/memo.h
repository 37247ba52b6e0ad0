/* The objects that an encoder has written and might meet again, by identity. */
#ifndef TW_EXT_CODEC_MEMO_H
#define TW_EXT_CODEC_MEMO_H

#include "codec/walk.h"

typedef struct memo_entry {
    PyObject *object; /* kept alive, so that its address is not reused */
    size_t offset;    /* of its value in the frame */
    extent extent;
    bool finished; /* an object met again before this is set contains itself */
    uint32_t id;   /* from 1, given at the first reference */
    tw_form form;  /* of a buffer that was written as its declared type */
} memo_entry;

/* Most messages have only a few entries, which need neither the heap nor a hash table. */
enum {
    MEMO_FEW = 8,
};

typedef struct memo {
    memo_entry *entries; /* in the order added */
    uint32_t *places;    /* once they are more than a few, a hash table of indexes, from 1 */
    size_t count, capacity;
    uint32_t last_id;
} memo;

/* An empty memo, which borrows the room for its first entries. */
static inline memo memo_in(memo_entry few[MEMO_FEW])
{
    return (memo){.entries = few, .capacity = MEMO_FEW};
}

/* NULL if `object` is not there. The entry moves when another is added. */
memo_entry *memo_find(const memo *m, const PyObject *object);

/* Makes room for `more` entries, or raises MemoryError. */
bool memo_reserve(memo *m, size_t more);

/* Appends an unfinished entry for an object that is not there, or raises MemoryError. */
bool memo_add(memo *m, PyObject *object, size_t offset);

/* Forgets all entries but the first `count`. Their ids are not given again. */
void memo_truncate(memo *m, size_t count);

/* Marks in the frame each value that was given an id. */
bool memo_mark_shared(const memo *m, tw_writer *frame);

void memo_free(memo *m);

#endif
