/* What the files that handle generated structs share. */
#ifndef TW_MESSAGE_STRUCTS_H
#define TW_MESSAGE_STRUCTS_H

#include <tokenwire/structs.h>

/* The index of the slot with this name, looking first at `guess`; or the count if there is none. */
size_t tw_find_slot(const tw_layout *layout, const char *name, size_t guess);

static inline tw_presence tw_presence_of(tw_slot_kind kind, const void *member)
{
    if (kind == TW_SLOT_VALUE)
        return ((const tw_value *)member)->at ? TW_SET : TW_UNSET;
    if (kind == TW_SLOT_STRUCT)
        return *(const void *const *)member ? TW_SET : TW_UNSET;
    return *(const tw_presence *)member;
}

#endif
