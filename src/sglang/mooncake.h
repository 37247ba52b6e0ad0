/* Encoder disaggregation: the media of a request as items, and the encoder that gets each. */
#ifndef TW_SGLANG_MOONCAKE_H
#define TW_SGLANG_MOONCAKE_H

#include "sglang/release.h"
#include "wire/writer.h"

enum {
    TW_MODALITIES = 3, /* image, video and audio, which SGLang numbers from 1 */
};

/* `media` is a native frame of a plain list: the request's image_data, video_data, audio_data and
 * mm_content_hashes. Writes, into an empty writer, a frame of a list of [url, modality, options],
 * and counts the items of each modality. */
bool tw_mooncake_items(tw_span media, tw_release release, tw_limits limits, tw_writer *w,
                       size_t counts[TW_MODALITIES]);

/* Deals the items out. Each modality is shared equally, and those left over go to the encoders in
 * turn, with the turn carrying on from one modality to the next.
 *
 * `order` is a shuffle of the indexes of the encoders, of which there is at least one. Encoder e
 * gets the next `shares[m * encoders + e]` items of modality m. */
void tw_mooncake_assign(const size_t counts[TW_MODALITIES], const size_t *order, size_t encoders,
                        size_t *shares);

#endif
