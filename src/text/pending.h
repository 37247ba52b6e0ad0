/* Text that has been decoded and not yet given out. Its last bytes may still change.
 *
 * Bytes that make no character become U+FFFD, by the rule of the vocabulary's own decoder. For most
 * that is one for each longest start of a character. With byte fallback, one bad byte spoils its
 * whole run of byte tokens, and every byte of the run becomes one. */
#ifndef TW_TEXT_PENDING_H
#define TW_TEXT_PENDING_H

#include "text/vocabulary.h"
#include "wire/writer.h"

/* With the first two set and the rest zeroed, it is empty and ready. */
typedef struct tw_pending {
    tw_writer bytes;
    bool has_runs; /* the rule is byte fallback's */

    uint8_t partial;  /* the last bytes, which start a character */
    uint8_t borrowed; /* those of them that the prompt had. Their character is then the prompt's */

    bool is_spoilt; /* the run */
    size_t run;     /* the last bytes, which came from byte tokens */
    /* Characters of the run that are gone cannot be replaced. If it is spoilt, their further bytes
     * still count, so that the text has the length that the decoder would give it. Only two chunks
     * count, since a server that decodes by a window of tokens sees no further back. */
    size_t owed_for_last_chunk, owed_for_this_chunk;
} tw_pending;

void tw_pending_add(tw_pending *p, const tw_piece *piece);

/* No more bytes will follow. */
void tw_pending_close(tw_pending *p);

/* Removes the first `size` bytes, which are whole characters. */
void tw_pending_remove(tw_pending *p, size_t size, bool ends_chunk);

/* Removes everything, as the prompt's, but for the start of a character. */
void tw_pending_end_prompt(tw_pending *p);

/* Whether whole characters that came next would be all that there is to give. */
static inline bool tw_pending_is_clear(const tw_pending *p)
{
    return tw_writer_size(&p->bytes) == 0 && !p->is_spoilt &&
           p->owed_for_last_chunk + p->owed_for_this_chunk == 0;
}

static inline bool tw_is_continuation(uint8_t byte)
{
    return (byte & 0xc0) == 0x80;
}

#endif
