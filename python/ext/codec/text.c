#include "codec/text.h"

#include "base/huge_pages.h"
#include "base/utf8.h"

#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

enum {
    WORD = sizeof(uint64_t),
};

static size_t place_of(uint64_t key)
{
    return (key ^ key >> 32) * GOLDEN_RATIO >> (64 - TEXT_CACHE_BITS);
}

static PyObject *copy_ascii(tw_span ascii)
{
    PyObject *text = PyUnicode_New((Py_ssize_t)ascii.size, 127);
    if (text) {
        tw_will_fill(PyUnicode_DATA(text), ascii.size);
        copy_bytes(PyUnicode_DATA(text), ascii);
    }
    return text;
}

static PyObject *decode_by_python(tw_span utf8)
{
    return PyUnicode_DecodeUTF8((const char *)utf8.data, (Py_ssize_t)utf8.size, NULL);
}

/* The character at `*at`, which it passes over, or 0 if the bytes are not one of two or more. */
TW_INLINE Py_UCS4 next_wide(const uint8_t **at, const uint8_t *end)
{
    static const Py_UCS4 least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const uint8_t *p = *at;
    const size_t size = *p >= 0xf0 ? 4 : *p >= 0xe0 ? 3 : 2;
    if (*p < 0xc0 || *p > 0xf4 || (size_t)(end - p) < size)
        return 0;
    Py_UCS4 code = *p & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((p[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (p[i] & 0x3fU);
    }
    *at = p + size;
    return code < least[size] || code > 0x10ffff || Py_UNICODE_IS_SURROGATE(code) ? 0 : code;
}

/* For no more than TEXT_CACHE_LONGEST bytes. CPython starts a string as ASCII, and copies it each
 * time that it must widen and at the end, which is most of the cost of a short one. */
static PyObject *decode_anew(tw_span utf8)
{
    if (utf8.size == 0) /* an empty name in a layout has no address */
        return PyUnicode_New(0, 0);
    Py_UCS4 codes[TEXT_CACHE_LONGEST], greatest = 0;
    Py_ssize_t count = 0;
    for (const uint8_t *p = utf8.data, *end = p + utf8.size; p < end; count++) {
        const bool is_ascii = *p < 0x80;
        codes[count] = is_ascii ? *p++ : next_wide(&p, end);
        if (!is_ascii && codes[count] == 0)
            return decode_by_python(utf8); /* for its error */
        greatest = codes[count] > greatest ? codes[count] : greatest;
    }
    PyObject *text = PyUnicode_New(count, greatest);
    if (!text)
        return NULL;
    const int kind = PyUnicode_KIND(text);
    void *data = PyUnicode_DATA(text);
    for (Py_ssize_t i = 0; i < count; i++)
        PyUnicode_WRITE(kind, data, i, codes[i]);
    return text;
}

/* From `width` to twice `width` bytes as one word, by two loads that may overlap. */
TW_INLINE uint64_t load_ends(tw_span bytes, size_t width)
{
    size_t rest = bytes.size - width;
    return load_word(bytes.data, width) | load_word(bytes.data + rest, width) << 8 * rest;
}

static PyObject *decode_piece(text_cache *cache, tw_span utf8)
{
    uint64_t bytes = utf8.size >= 4   ? load_ends(utf8, 4)
                     : utf8.size >= 2 ? load_ends(utf8, 2)
                                      : *utf8.data;
    uint64_t key = bytes | utf8.size << 56;
    text_piece *piece = &cache->pieces[place_of(key)];
    if (piece->key == key)
        return Py_NewRef(piece->text);
    PyObject *text = decode_anew(utf8);
    if (text) {
        piece->key = key;
        Py_XSETREF(piece->text, Py_NewRef(text));
    }
    return text;
}

static TW_NOINLINE PyObject *replace_name(PyObject **place, tw_span utf8)
{
    if (!tw_is_ascii(utf8))
        return decode_anew(utf8);
    PyObject *text = copy_ascii(utf8);
    if (text)
        Py_XSETREF(*place, Py_NewRef(text));
    return text;
}

static PyObject *decode_longer(text_cache *cache, tw_span utf8)
{
    /* Names that differ only between these three words merely evict each other. */
    size_t last = utf8.size - WORD;
    uint64_t key = load_word(utf8.data, WORD) + 3 * load_word(utf8.data + last / 2, WORD) +
                   5 * load_word(utf8.data + last, WORD);
    PyObject **place = &cache->names[place_of(key)];
    if (*place && (size_t)PyUnicode_GET_LENGTH(*place) == utf8.size &&
        same_bytes(ascii_data(*place), utf8))
        return Py_NewRef(*place);
    return replace_name(place, utf8);
}

PyObject *text_decode(text_cache *cache, tw_span utf8)
{
    if (utf8.size > TEXT_CACHE_LONGEST) /* CPython checks and copies a word at a time */
        return tw_is_ascii(utf8) ? copy_ascii(utf8) : decode_by_python(utf8);
    if (utf8.size >= WORD)
        return decode_longer(cache, utf8);
    return utf8.size > 0 ? decode_piece(cache, utf8) : decode_anew(utf8);
}

PyObject *text_decode_surrogates(tw_span utf8)
{
    return PyUnicode_DecodeUTF8((const char *)utf8.data, (Py_ssize_t)utf8.size, "surrogatepass");
}

void text_cache_clear(text_cache *cache)
{
    for (size_t i = 0; i < TW_COUNT(cache->names); i++) {
        Py_XDECREF(cache->pieces[i].text);
        Py_XDECREF(cache->names[i]);
    }
}
