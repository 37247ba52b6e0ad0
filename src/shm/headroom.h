/* Shared memory counts against its maker's cgroup for as long as anyone holds it, and the kernel
 * enforces a cgroup's limit by killing. So it is taken only while there is room to spare. */
#ifndef TW_SHM_HEADROOM_H
#define TW_SHM_HEADROOM_H

#include "base/base.h"

/* The bytes that a process can take before it meets the limit of its cgroup or of one above it, or
 * SIZE_MAX. `membership` is its /proc/PID/cgroup, and `mount` is /sys/fs/cgroup. */
size_t tw_headroom(const char *membership, const char *mount);

/* Whether this process, which has `held` bytes for some purpose, should take `more` for it. */
bool tw_has_room(size_t held, size_t more);

#endif
