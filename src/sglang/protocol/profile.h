/* The release profile: the ways in which SGLang's releases behave differently, each as a named
 * fact.
 *
 * Code asks for a fact, and never compares release numbers. Most facts are behaviour that no
 * message type shows. Those are listed for each release in
 * python/tokenwire/sglang/_attach/releases.json, from which the build makes `tw_releases`. */
#ifndef TW_SGLANG_PROTOCOL_PROFILE_H
#define TW_SGLANG_PROTOCOL_PROFILE_H

#include "base/error.h"
#include "schema/type.h"

typedef struct tw_profile {
    /* The data-parallel controller. */

    /* Under follow_bootstrap_room, a request with no room goes by round robin and is not aborted.
     */
    bool request_without_room_takes_a_turn;
    /* Health checks have a round robin of their own, and add nothing to a rank's load. */
    bool health_checks_take_their_own_turns;
    /* A rank that is reported down stops being active, even on a server that is not elastic. */
    bool rank_status_always_updates_active_ranks;
    /* An abort goes to every rank that is up, and not only to those that get control messages. */
    bool aborts_go_to_every_rank;

    /* The router in front of several detokenizers. */

    /* The request's id picks its detokenizer, and not the address of its tokenizer worker. */
    bool detokenizer_is_chosen_by_request_id;
    /* A ConfigureLoggingReq goes to all detokenizers, and not to one. */
    bool logging_goes_to_every_detokenizer;

    /* Mooncake items. */

    /* An image, video or audio input whose URL is None makes no item. */
    bool media_without_url_is_skipped;
    /* The item of a VideoData has the object's `url`, and not the whole object. */
    bool video_object_gives_its_url;

    /* This one is read off the message types, so releases.json does not list it. */

    /* During a scale-down, the ranks that will leave get control messages but no requests. */
    bool retiring_ranks_drain;
} tw_profile;

typedef struct tw_release {
    const char *name;
    /* A field, as "Message.field", that this release was the first to have. It is empty for the
     * oldest release, and for one whose facts are those of the release before it. */
    const char *new_field;
    tw_profile facts;
} tw_release;

/* The oldest release comes first. */
extern const tw_release tw_releases[];
extern const size_t tw_release_count;

/* Fills in the profile of an SGLang that has these record types. A caller that knows the release
 * names it, and an unknown name is the only error. With a NULL name, the facts are those of the
 * newest release whose new field is among the records. */
bool tw_profile_init(tw_profile *profile, const char *release, const tw_type *const *records,
                     size_t count, tw_error *error);

#endif
