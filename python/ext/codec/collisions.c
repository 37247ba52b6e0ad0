/* Plays through the probes that CPython's table will make, at each size that it will grow to. Equal
 * hashes are not the only way to collide: distinct ones can fill the path that others must walk. */
#include "codec/collisions.h"

enum {
    /* For each key, on average. Multiples of a large power of two need about a hundred in a set. */
    MOST_PROBES = 256,
    COMPARISON_COST = 4, /* in probes */
    /* As in CPython's dictobject.c and setobject.c. */
    PERTURB_SHIFT = 5,
    SET_LINEAR_PROBES = 9,
};

typedef struct trial {
    PyObject *const *keys;
    size_t stride, count;
    size_t linear_probes;
    Py_hash_t *hashes;
    uint32_t *slots; /* each has the number of a key, from 1 */
    size_t mask;
    int64_t probes_left;
} trial;

static bool is_repeat(trial *t, size_t key, size_t other)
{
    if (t->hashes[key] != t->hashes[other])
        return false;
    t->probes_left -= COMPARISON_COST;
    int equal =
        PyObject_RichCompareBool(t->keys[key * t->stride], t->keys[other * t->stride], Py_EQ);
    if (equal < 0)
        PyErr_Clear(); /* the real table will meet it too */
    return equal > 0;
}

static void insert(trial *t, size_t key)
{
    size_t perturb = (size_t)t->hashes[key], i = perturb & t->mask;
    while (t->probes_left > 0) {
        const size_t last = i + t->linear_probes <= t->mask ? i + t->linear_probes : i;
        for (uint32_t *slot = &t->slots[i]; slot <= &t->slots[last]; slot++, t->probes_left--) {
            if (!*slot)
                *slot = (uint32_t)key + 1;
            if (*slot == key + 1 || is_repeat(t, key, *slot - 1))
                return;
        }
        perturb >>= PERTURB_SHIFT;
        i = (i * 5 + 1 + perturb) & t->mask;
    }
}

/* A table grows before it is two thirds full. */
static size_t room_in(size_t slots)
{
    return slots * 2 / 3;
}

static bool stays_within_limit(trial *t, size_t largest)
{
    for (size_t size = 2 * (size_t)FEW_KEYS; size <= largest; size *= 2) {
        const size_t count = room_in(size) < t->count ? room_in(size) : t->count;
        memset(t->slots, 0, size * sizeof *t->slots);
        t->mask = size - 1;
        t->probes_left = (int64_t)count * MOST_PROBES;
        for (size_t key = 0; key < count; key++)
            insert(t, key);
        if (t->probes_left <= 0)
            return false;
    }
    return true;
}

/* Those of text are keyed. */
static bool has_foreseeable_hashes(const trial *t)
{
    for (size_t i = 0; i < t->count; i++) {
        PyObject *key = t->keys[i * t->stride];
        if (!PyUnicode_CheckExact(key) && !PyBytes_CheckExact(key))
            return true;
    }
    return false;
}

/* A real table is filled up to the first key that cannot be hashed, so the trial ends there too. */
static bool find_hashes(trial *t)
{
    for (size_t i = 0; i < t->count; i++) {
        t->hashes[i] = PyObject_Hash(t->keys[i * t->stride]);
        if (t->hashes[i] != -1)
            continue;
        if (!PyErr_ExceptionMatches(PyExc_TypeError))
            return false;
        PyErr_Clear();
        t->count = i;
    }
    return true;
}

/* Returns 1, 0, or -1 with an exception. */
static int collide(PyObject *items, size_t stride, size_t linear_probes)
{
    trial t = {PySequence_Fast_ITEMS(items), stride, (size_t)Py_SIZE(items) / stride,
               .linear_probes = linear_probes};
    if (t.count <= FEW_KEYS || !has_foreseeable_hashes(&t))
        return 0;
    size_t largest = 2 * (size_t)FEW_KEYS;
    while (room_in(largest) < t.count)
        largest *= 2;
    t.hashes = PyMem_New(Py_hash_t, t.count);
    t.slots = PyMem_New(uint32_t, largest);
    int result = -1;
    if (!t.hashes || !t.slots)
        PyErr_NoMemory();
    else if (find_hashes(&t))
        result = t.count > FEW_KEYS && !stays_within_limit(&t, largest);
    PyMem_Free(t.hashes);
    PyMem_Free(t.slots);
    return result;
}

#define REFUSAL                                                                                    \
    "the hashes of these %zu keys collide so much that storing them would take time as the "       \
    "square of their number"

static bool check(const walk *w, PyObject *items, size_t stride, size_t linear_probes)
{
    const int result = collide(items, stride, linear_probes);
    if (result < 0)
        return walk_fail_from_callback(w);
    return result == 0 || walk_fail(w, REFUSAL, (size_t)Py_SIZE(items) / stride);
}

bool check_set_items(const walk *w, PyObject *items)
{
    return check(w, items, 1, SET_LINEAR_PROBES);
}

bool check_dict_keys(const walk *w, PyObject *items, size_t stride)
{
    return check(w, items, stride, 0);
}

/* For Python, which hands keys to msgspec and to constructors. */
PyObject *check_keys(PyObject *module, PyObject *args)
{
    PyObject *keys;
    int of_dict;
    if (!PyArg_ParseTuple(args, "O!p", &PyTuple_Type, &keys, &of_dict))
        return NULL;
    const module_state *state = PyModule_GetState(module);
    const int result = collide(keys, 1, of_dict ? 0 : SET_LINEAR_PROBES);
    if (result > 0)
        PyErr_Format(state->decode_error, REFUSAL, (size_t)PyTuple_GET_SIZE(keys));
    return result == 0 ? Py_NewRef(Py_None) : NULL;
}
