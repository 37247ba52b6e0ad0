/* A sender's classes, matched with ours by name. Whoever reads a frame of another layout, or judges
 * whether that can be done, goes by this.
 *
 * A value is read as the sender's type says that it was written. Each record, enum and named tuple
 * in it becomes ours of the same name, and the result must then fit our type. */
#ifndef TW_SCHEMA_MAPPING_H
#define TW_SCHEMA_MAPPING_H

#include "schema/type.h"

#define TW_UNMATCHED SIZE_MAX

/* Where one of the sender's fields or members goes. */
typedef struct tw_counterpart {
    size_t index;           /* of ours with its name, or TW_UNMATCHED */
    const tw_type *read_as; /* our field's type if that reads it rightly, or else the sender's */
    const tw_choice *choice;
} tw_counterpart;

typedef struct tw_match {
    const tw_type *theirs, *ours; /* `ours` is NULL if we have no such class */
    bool same;                    /* so its values can be read as ours */
    tw_counterpart *counterparts; /* for each of their fields; or their members, sorted by value */
    size_t *sources;              /* for each of ours, the index of theirs or TW_UNMATCHED */
    /* Why no value can be read: we require a field that they lack, or forbid one that they have. */
    const tw_member *missing, *forbidden;
} tw_match;

/* Matches the fields or the members of two types of one kind, whatever they hold. False if out of
 * memory. */
bool tw_match_names(tw_match *match, const tw_type *theirs, const tw_type *ours, tw_arena *arena);

/* Whether two members of enums have one value. */
bool tw_is_same_choice(const tw_choice *a, const tw_choice *b);

/* The option of `ours` that stands for the sender's record or enum, or NULL. */
const tw_type *tw_find_namesake(const tw_type *theirs, const tw_type *ours);

/* Fails, with the reason, if no value of the sender's type can become one of ours. */
bool tw_check_match(const tw_match *match, tw_error *error);

/* The same for a record whose state has no names. That can be handed to our class only if the
 * fields of one side are the first fields of the other, in their order. */
bool tw_check_positions(const tw_match *match, tw_error *error);

/* Our member for a value of the sender's enum. A combination of flags has no name. */
bool tw_map_member(const tw_match *match, const tw_token *value, tw_choice *ours, tw_error *error);

/* The types of a sender's description, each with its `match`. It never changes once it is made. */
typedef struct tw_mapping {
    tw_span description; /* a copy */
    const tw_type *theirs, *ours;
    const tw_type *read_as; /* `ours` if that reads every value rightly, or else `theirs` */
    tw_types table;
} tw_mapping;

/* `ours` is one of `types`, which must outlive the mapping. NULL on an error. */
tw_mapping *tw_mapping_new(tw_span description, const tw_types *types, const tw_type *ours,
                           tw_error *error);

/* NULL is fine. */
void tw_mapping_free(tw_mapping *mapping);

static inline bool tw_mapping_is_of(const tw_mapping *m, tw_span description, const tw_type *ours)
{
    return m && m->ours == ours && tw_span_equal(m->description, description);
}

#endif
