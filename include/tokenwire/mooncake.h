/* Encoder disaggregation: the media of a request as items, and the encoder that gets each. */
#ifndef TOKENWIRE_MOONCAKE_H
#define TOKENWIRE_MOONCAKE_H

#include <tokenwire/message.h>

/* With SGLang's numbers. Arrays by modality start with TW_IMAGE's entry. */
typedef enum tw_modality {
    TW_IMAGE = 1,
    TW_VIDEO,
    TW_AUDIO,
} tw_modality;

enum {
    TW_MODALITIES = 3,
};

/* Lists the media of a request, as the SGLang release of its schema does.
 *
 * `request` holds a dict, such as the body of /generate from tw_from_json with no type. Its
 * image_data, video_data, audio_data and mm_content_hashes are read, and it stays the caller's.
 *
 * Returns a list of [url, modality, options], by modality, for the caller to free; or NULL.
 * `counts` gets the number of items of each modality. */
TW_API tw_message *tw_mooncake_items(tw_message *request, size_t counts[TW_MODALITIES],
                                     tw_error *error);

/* Deals the items out. Each modality is shared equally, and those left over go to the encoders in
 * turn, with the turn carrying on from one modality to the next.
 *
 * `order` is a shuffle of the indexes of the encoders. `shares` has room for TW_MODALITIES numbers
 * for each. Encoder e gets the next `shares[m * encoders + e]` items of the m-th modality. */
TW_API void tw_mooncake_assign(const size_t counts[TW_MODALITIES], const size_t *order,
                               size_t encoders, size_t *shares);

#endif
