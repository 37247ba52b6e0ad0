#include "shm/headroom.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* Where a version of cgroups keeps its figures. */
typedef struct version {
    const char *controller; /* as a process's membership names it */
    const char *folder, *limit, *usage;
    const char *soft_limit; /* past which the kernel stalls the process, or NULL */
    const char *cached;     /* the key in memory.stat of the pages that would be dropped first */
} version;

static const version versions[] = {
    {":memory:", "/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", NULL,
     "total_inactive_file "},
    {"0::", "", "memory.max", "memory.current", "memory.high", "inactive_file "},
};

/* The number after `key` on the first line that starts with it. */
static size_t read_number(const char *folder, const char *name, const char *key, size_t fallback)
{
    char path[PATH_MAX + NAME_MAX], line[128];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return fallback;
    bool is_found = false;
    while (!is_found && fgets(line, sizeof line, file))
        is_found = tw_span_starts(tw_span_of(line), key);
    (void)fclose(file);
    char *start = line + strlen(key), *end = start;
    const size_t number = is_found ? strtoull(start, &end, 10) : 0;
    return end > start ? number : fallback;
}

static size_t headroom_of(const char *group, const version *v)
{
    const size_t hard = read_number(group, v->limit, "", SIZE_MAX);
    const size_t soft = v->soft_limit ? read_number(group, v->soft_limit, "", SIZE_MAX) : SIZE_MAX;
    const size_t limit = soft < hard ? soft : hard;
    if (limit > SIZE_MAX / 4) /* version 1 spells "no limit" as a huge number */
        return SIZE_MAX;
    const size_t room = limit + read_number(group, "memory.stat", v->cached, 0);
    const size_t used = read_number(group, v->usage, "", 0);
    return room > used ? room - used : 0;
}

/* In a container the path may name folders that are not there, and the top one is its own. */
static size_t least_headroom(const char *mount, const version *v, const char *path)
{
    char group[PATH_MAX];
    (void)snprintf(group, sizeof group, "%s%s%.*s", mount, v->folder, (int)strcspn(path, "\n"),
                   path);
    const char *top = group + strlen(mount) + strlen(v->folder);
    size_t least = SIZE_MAX;
    for (char *end = group + strlen(group); end && end >= top; end = strrchr(group, '/')) {
        *end = '\0';
        const size_t room = headroom_of(group, v);
        least = room < least ? room : least;
    }
    return least;
}

size_t tw_headroom(const char *membership, const char *mount)
{
    FILE *file = fopen(membership, "re");
    if (!file)
        return SIZE_MAX;
    size_t least = SIZE_MAX;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        for (const version *v = versions; v < versions + TW_COUNT(versions); v++) {
            const char *found = strstr(line, v->controller);
            const size_t room =
                found ? least_headroom(mount, v, found + strlen(v->controller)) : SIZE_MAX;
            least = room < least ? room : least;
        }
    }
    (void)fclose(file);
    return least;
}

bool tw_has_room(size_t held, size_t more)
{
    /* Half of the room stays free, and enough besides to copy the next such bytes another way. */
    return held + 3 * more <= tw_headroom("/proc/self/cgroup", "/sys/fs/cgroup");
}
