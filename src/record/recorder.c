#include "record/recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"

struct tw_recorder {
    int fd;
    uint64_t size, cap;
};

uint64_t tw_recording_time(void)
{
    struct timespec now;
    (void)clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static bool refused(tw_error *error, const char *action)
{
    char reason[64];
    return TW_FAIL(error, TW_ERR_SYSTEM, 0, "cannot %s the recording: %s", action,
                   strerror_r(errno, reason, sizeof reason));
}

static bool write_parts(tw_recorder *r, struct iovec *parts, int count, tw_error *error)
{
    while (count > 0) {
        ssize_t result = writev(r->fd, parts, count);
        if (result < 0 && errno != EINTR)
            return refused(error, "write");
        size_t written = result < 0 ? 0 : (size_t)result;
        r->size += written;
        for (; count > 0 && written >= parts->iov_len; parts++, count--)
            written -= parts->iov_len;
        if (count > 0)
            *parts = (struct iovec){(char *)parts->iov_base + written, parts->iov_len - written};
    }
    return true;
}

static bool write_entry(tw_recorder *r, const tw_entry *entry, tw_error *error)
{
    if (entry->label.size > UINT16_MAX || entry->data.size > UINT32_MAX)
        return TW_FAIL(error, TW_ERR_ARGUMENT, 0, "an entry is too long for a recording");
    tw_entry_head head = {(uint32_t)entry->data.size, (uint16_t)entry->label.size,
                          (uint16_t)entry->kind, entry->time};
    struct iovec parts[] = {
        {&head, sizeof head},
        {(void *)entry->label.data, entry->label.size},
        {(void *)entry->data.data, entry->data.size},
    };
    return write_parts(r, parts, TW_COUNT(parts), error);
}

/* The size of the file with this entry, and with the one that may have to close it. */
static uint64_t size_with(uint64_t size, const tw_entry *entry)
{
    return size + 2 * sizeof(tw_entry_head) + entry->label.size + entry->data.size;
}

tw_recorder *tw_recorder_create(const char *path, tw_span process, tw_span schema, uint64_t cap,
                                tw_error *error)
{
    tw_recording_head head = {.version = TW_RECORDING_VERSION, .pid = (uint32_t)getpid()};
    memcpy(head.magic, TW_RECORDING_MAGIC, sizeof head.magic);
    const tw_entry source = {TW_ENTRY_SOURCE, tw_recording_time(), process, schema};
    if (size_with(sizeof head, &source) > cap)
        tw_error_set(error, TW_ERR_LIMIT, 0, "a cap of %" PRIu64 " bytes cannot hold the schema",
                     cap);
    if (error->status != TW_OK)
        return NULL;

    tw_recorder *r = malloc(sizeof *r);
    if (!r) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    *r = (tw_recorder){open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR),
                       .cap = cap};
    if ((r->fd >= 0 || refused(error, "create")) &&
        write_parts(r, &(struct iovec){&head, sizeof head}, 1, error) &&
        write_entry(r, &source, error))
        return r;
    if (r->fd >= 0)
        (void)unlink(path); /* without its schema, it could not be read */
    tw_recorder_close(r);
    return NULL;
}

bool tw_recorder_add(tw_recorder *recorder, const tw_entry *entry, tw_error *error)
{
    if (error->status != TW_OK)
        return false;
    if (size_with(recorder->size, entry) <= recorder->cap)
        return write_entry(recorder, entry, error);
    return write_entry(recorder, &(tw_entry){TW_ENTRY_FULL, .time = entry->time}, error) &&
           TW_FAIL(error, TW_ERR_LIMIT, 0, "the recording has reached its cap of %" PRIu64 " bytes",
                   recorder->cap);
}

void tw_recorder_close(tw_recorder *recorder)
{
    if (recorder && recorder->fd >= 0)
        (void)close(recorder->fd);
    free(recorder);
}
