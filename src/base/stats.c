#include "base/stats.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Whether a descriptor is a plain file with a record's name. Nothing else is opened, since opening
 * a device or a pipe has effects. */
static bool may_be_record(int folder, const char *descriptor)
{
    char target[PATH_MAX] = "";
    struct stat file;
    return readlinkat(folder, descriptor, target, sizeof target - 1) > 0 &&
           strstr(target, TW_STATS_SUFFIX) && fstatat(folder, descriptor, &file, 0) == 0 &&
           S_ISREG(file.st_mode) && (unsigned long)file.st_size == sizeof(tw_stats);
}

static bool read_record(int folder, const char *descriptor, tw_stats *stats)
{
    const int file = openat(folder, descriptor, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return false;
    const bool is_whole = read(file, stats, sizeof *stats) == sizeof *stats;
    (void)close(file);
    stats->mode[sizeof stats->mode - 1] = stats->name[sizeof stats->name - 1] = '\0';
    for (tw_part *part = stats->parts; part < stats->parts + TW_MAX_PARTS; part++)
        part->state[sizeof part->state - 1] = part->name[sizeof part->name - 1] = '\0';
    return is_whole && memcmp(stats->magic, TW_STATS_MAGIC, sizeof stats->magic) == 0;
}

bool tw_stats_of_process(pid_t pid, tw_stats *stats)
{
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *descriptors = opendir(path);
    if (!descriptors)
        return false;
    const int folder = dirfd(descriptors);
    bool found = false;
    while (folder >= 0 && !found) {
        const struct dirent *entry = readdir(descriptors);
        if (!entry)
            break;
        found = may_be_record(folder, entry->d_name) && read_record(folder, entry->d_name, stats);
    }
    (void)closedir(descriptors);
    return found;
}
