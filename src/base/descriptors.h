/* File descriptors, and how many of them the process has left. */
#ifndef TW_BASE_DESCRIPTORS_H
#define TW_BASE_DESCRIPTORS_H

#include "base/base.h"

/* Closes a descriptor unless it is -1, and makes it -1. It leaves errno alone. */
void tw_close(int *fd);

bool tw_is_readable(int fd);

/* The soft limit on this process's descriptors. */
size_t tw_descriptor_limit(void);

/* Whether `count` more can be opened, which is at most 32. If not, errno says why. */
bool tw_has_descriptors(size_t count);

/* Whether the process could afford to keep a new descriptor for long. The kernel gives out the
 * lowest free number, so a high one means that few are left. */
static inline bool tw_can_afford(int fd)
{
    return fd >= 0 && (size_t)fd < tw_descriptor_limit() / 2;
}

#endif
