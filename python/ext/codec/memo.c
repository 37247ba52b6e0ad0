#include "codec/memo.h"

enum {
    PLACES_PER_ENTRY = 2,
};

/* The place that has `object`, or the empty one where it belongs. */
static uint32_t *place_of(const memo *m, const PyObject *object)
{
    size_t mask = PLACES_PER_ENTRY * m->capacity - 1;
    size_t i = (uintptr_t)object * UINT64_C(0x9e3779b97f4a7c15) >> 32 & mask;
    while (m->places[i] && m->entries[m->places[i] - 1].object != object)
        i = (i + 1) & mask;
    return &m->places[i];
}

memo_entry *memo_find(const memo *m, const PyObject *object)
{
    if (m->places) {
        uint32_t place = *place_of(m, object);
        return place ? &m->entries[place - 1] : NULL;
    }
    for (size_t i = 0; i < m->count; i++) {
        if (m->entries[i].object == object)
            return &m->entries[i];
    }
    return NULL;
}

bool memo_reserve(memo *m, size_t more)
{
    if (m->count + more <= m->capacity)
        return true;
    size_t capacity = m->capacity;
    while (capacity < m->count + more)
        capacity *= 2;

    /* One block: the entries, and then the places. */
    size_t places_size = PLACES_PER_ENTRY * capacity * sizeof *m->places;
    memo_entry *entries =
        capacity <= INT32_MAX ? PyMem_Malloc(capacity * sizeof *entries + places_size) : NULL;
    if (!entries)
        return PyErr_NoMemory();
    memcpy(entries, m->entries, m->count * sizeof *entries);
    if (m->places)
        PyMem_Free(m->entries);
    m->entries = entries;
    m->places = memset(entries + capacity, 0, places_size);
    m->capacity = capacity;
    for (uint32_t i = 0; i < m->count; i++)
        *place_of(m, entries[i].object) = i + 1;
    return true;
}

bool memo_add(memo *m, PyObject *object, size_t offset)
{
    if (!memo_reserve(m, 1))
        return false;
    m->entries[m->count++] = (memo_entry){.object = Py_NewRef(object), .offset = offset};
    if (m->places)
        *place_of(m, object) = (uint32_t)m->count;
    return true;
}

/* From the last, which leaves the hash table as it was before each was added. */
void memo_truncate(memo *m, size_t count)
{
    while (m->count > count) {
        PyObject *object = m->entries[--m->count].object;
        if (m->places)
            *place_of(m, object) = 0;
        Py_DECREF(object);
    }
}

bool memo_mark_shared(const memo *m, tw_writer *frame)
{
    if (m->last_id == 0)
        return true;
    tw_share *shares = PyMem_New(tw_share, m->last_id);
    if (!shares)
        return PyErr_NoMemory();
    size_t count = 0;
    for (const memo_entry *entry = m->entries; entry < m->entries + m->count; entry++) {
        if (entry->id)
            shares[count++] = (tw_share){entry->offset, entry->id, entry->form};
    }
    tw_insert_shares(frame, shares, count);
    PyMem_Free(shares);
    return true;
}

void memo_free(memo *m)
{
    for (size_t i = 0; i < m->count; i++)
        Py_DECREF(m->entries[i].object);
    if (m->places)
        PyMem_Free(m->entries);
}
