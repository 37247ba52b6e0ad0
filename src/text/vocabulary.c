#include "text/vocabulary.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/utf8.h"

#define SPACE_MARK "\xe2\x96\x81" /* U+2581 */

enum {
    NO_BYTE = -1,
    FIRST_STAND_IN = 0x100,
};

/* In the byte-level alphabet a printable character of Latin-1 is its own byte. The other 68 bytes,
 * in their order, have the characters from U+0100 on. */
static int byte_of_character(unsigned code)
{
    if (code < FIRST_STAND_IN)
        return (code > ' ' && code < 0x7f) || (code > 0xa0 && code != 0xad) ? (int)code : NO_BYTE;
    const int rank = (int)code - FIRST_STAND_IN, rank_of_delete = ' ' + 1;
    if (rank < rank_of_delete)
        return rank;
    const int byte = 0x7f + rank - rank_of_delete;
    return byte <= 0xa0 ? byte : byte == 0xa1 ? 0xad : NO_BYTE;
}

/* These write at most the token's size, and return how much. */

static size_t spell_as_it_is(tw_span token, uint8_t *out)
{
    memcpy(out, token.data, token.size);
    return token.size;
}

/* A token with a character outside the alphabet is an added one, and means itself. */
static size_t spell_byte_level(tw_span token, uint8_t *out)
{
    size_t size = 0;
    for (size_t i = 0; i < token.size; i++) {
        unsigned code = token.data[i];
        if (code >= 0xe0)
            return spell_as_it_is(token, out);
        if (code >= 0x80)
            code = (code & 0x1f) << 6 | (token.data[++i] & 0x3f);
        const int byte = byte_of_character(code);
        if (byte == NO_BYTE)
            return spell_as_it_is(token, out);
        out[size++] = (uint8_t)byte;
    }
    return size;
}

static size_t spell_marks(tw_span token, bool drops_marks, uint8_t *out)
{
    size_t size = 0;
    for (size_t i = 0; i < token.size;) {
        const bool is_mark = tw_span_starts((tw_span){token.data + i, token.size - i}, SPACE_MARK);
        if (!is_mark || !drops_marks)
            out[size++] = is_mark ? ' ' : token.data[i];
        i += is_mark ? strlen(SPACE_MARK) : 1;
    }
    return size;
}

static int fallback_byte(tw_span token)
{
    if (token.size != strlen("<0x00>") || !tw_span_starts(token, "<0x") ||
        !isxdigit(token.data[3]) || !isxdigit(token.data[4]) || token.data[5] != '>')
        return NO_BYTE;
    return (int)strtol((const char *)token.data + 3, NULL, 16);
}

static tw_piece spell(tw_spelling spelling, tw_opening opening, tw_span token, uint8_t *out)
{
    const int byte = spelling == TW_SPELLING_BYTE_FALLBACK ? fallback_byte(token) : NO_BYTE;
    tw_span bytes = {out, 1};
    bool is_text = byte == NO_BYTE;
    if (byte != NO_BYTE) {
        *out = (uint8_t)byte;
    } else if (spelling == TW_SPELLING_METASPACE || spelling == TW_SPELLING_BYTE_FALLBACK) {
        bytes.size = spell_marks(token, opening == TW_OPENING_LOSES_MARKS, out);
    } else {
        bytes.size =
            (spelling == TW_SPELLING_BYTES ? spell_as_it_is : spell_byte_level)(token, out);
        is_text = bytes.size > 0 && tw_is_utf8(bytes);
    }
    if (opening == TW_OPENING_LOSES_SPACE && tw_span_starts(bytes, " "))
        bytes = (tw_span){bytes.data + 1, bytes.size - 1};
    return (tw_piece){bytes.data, (uint32_t)bytes.size, is_text ? TW_PIECE_TEXT : TW_PIECE_BYTES,
                      false};
}

static tw_piece *spell_all(tw_vocabulary *v, tw_opening opening, const tw_vocabulary_entry *entries,
                           size_t total_size)
{
    tw_piece *pieces = tw_arena_alloc(&v->arena, v->count, sizeof *pieces);
    uint8_t *out = tw_arena_alloc(&v->arena, total_size, 1);
    if (!pieces || !out)
        return NULL;
    for (size_t id = 0; id < v->count; id++) {
        if (entries[id].token.data) {
            pieces[id] = spell(v->decoding.spelling, opening, entries[id].token, out);
            pieces[id].special = entries[id].special;
            out += entries[id].token.size;
        }
    }
    return pieces;
}

static tw_short_piece *list_short_pieces(tw_vocabulary *v)
{
    tw_short_piece *shorts = tw_arena_alloc(&v->arena, v->count, sizeof *shorts);
    for (size_t id = 0; shorts && id < v->count; id++) {
        const tw_piece *piece = &v->pieces[id];
        const tw_span text = {piece->data, piece->size};
        if (piece->kind == TW_PIECE_TEXT && !piece->special && text.size <= sizeof shorts->text &&
            !tw_ends_in_replacement(text))
            shorts[id].size = (uint8_t)spell_as_it_is(text, shorts[id].text);
    }
    return shorts;
}

static bool check(tw_decoding decoding, const tw_vocabulary_entry *entries, size_t count,
                  size_t *total_size, tw_error *error)
{
    if ((unsigned)decoding.spelling > TW_SPELLING_BYTE_FALLBACK ||
        (unsigned)decoding.opening > TW_OPENING_LOSES_MARKS)
        return TW_FAIL(error, TW_ERR_ARGUMENT, 0, "the spelling or the opening is not a known one");
    for (size_t id = 0; id < count; id++) {
        const tw_span token = entries[id].token;
        if (!token.data)
            continue;
        if (token.size > UINT32_MAX)
            return TW_FAIL(error, TW_ERR_LIMIT, 0, "token %zu has 4 GiB or more", id);
        if (decoding.spelling != TW_SPELLING_BYTES && !tw_is_utf8(token))
            return TW_FAIL(error, TW_ERR_ARGUMENT, 0, "token %zu is not UTF-8", id);
        *total_size += token.size;
    }
    return true;
}

tw_vocabulary *tw_vocabulary_create(tw_decoding decoding, const tw_vocabulary_entry *entries,
                                    size_t count, tw_error *error)
{
    size_t total_size = 0;
    if (error->status != TW_OK || !check(decoding, entries, count, &total_size, error))
        return NULL;
    tw_vocabulary *v = malloc(sizeof *v);
    if (v) {
        *v = (tw_vocabulary){.count = count, .decoding = decoding};
        v->opening_pieces = v->pieces = spell_all(v, TW_OPENING_KEPT, entries, total_size);
        if (decoding.opening != TW_OPENING_KEPT)
            v->opening_pieces = spell_all(v, decoding.opening, entries, total_size);
        v->short_pieces = v->pieces && v->opening_pieces ? list_short_pieces(v) : NULL;
        if (v->short_pieces)
            return v;
    }
    (void)TW_NO_MEMORY(error);
    tw_vocabulary_free(v);
    return NULL;
}

void tw_vocabulary_free(tw_vocabulary *vocabulary)
{
    if (vocabulary)
        tw_arena_reset(&vocabulary->arena);
    free(vocabulary);
}
