#include "text.h"

#define HIGH_BITS UINT64_C(0x8080808080808080)
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

static uint64_t load(const uint8_t *bytes, size_t size)
{
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

/* Up to eight bytes as one word, by loads of fixed size that may overlap. */
static uint64_t load_short(const uint8_t *p, size_t size)
{
    if (size >= 4)
        return load(p, 4) | load(p + size - 4, 4) << 32;
    return load(p, 2) | load(p + size - 2, 2) << 16;
}

static uint64_t mix(uint64_t hash, uint64_t word)
{
    return (hash ^ hash >> 32 ^ word) * GOLDEN_RATIO;
}

/* Hashes two bytes or more, and tells whether they are all ASCII. */
static bool hash_ascii(tw_span text, uint64_t *hash)
{
    uint64_t seen =
        text.size >= 8 ? load(text.data + text.size - 8, 8) : load_short(text.data, text.size);
    *hash = mix(text.size, seen);
    for (size_t i = 0; i + 8 < text.size; i += 8) {
        uint64_t word = load(text.data + i, 8);
        seen |= word;
        *hash = mix(*hash, word);
    }
    return !(seen & HIGH_BITS);
}

PyObject *text_decode(text_cache *cache, tw_span utf8)
{
    uint64_t hash;
    if (utf8.size < 2 || utf8.size > TEXT_CACHE_LONGEST || !hash_ascii(utf8, &hash))
        return PyUnicode_DecodeUTF8((const char *)utf8.data, (Py_ssize_t)utf8.size, NULL);

    PyObject **place = &cache->strings[hash >> (64 - TEXT_CACHE_BITS)];
    if (*place && (size_t)PyUnicode_GET_LENGTH(*place) == utf8.size &&
        memcmp(PyUnicode_DATA(*place), utf8.data, utf8.size) == 0)
        return Py_NewRef(*place);

    PyObject *text = PyUnicode_New((Py_ssize_t)utf8.size, 127);
    if (text) {
        memcpy(PyUnicode_DATA(text), utf8.data, utf8.size);
        Py_XSETREF(*place, Py_NewRef(text));
    }
    return text;
}

PyObject *text_decode_surrogates(tw_span utf8)
{
    return PyUnicode_DecodeUTF8((const char *)utf8.data, (Py_ssize_t)utf8.size, "surrogatepass");
}

void text_cache_clear(text_cache *cache)
{
    for (size_t i = 0; i < TW_COUNT(cache->strings); i++)
        Py_CLEAR(cache->strings[i]);
}
