#include "shm/attachment.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/segment.h"

enum {
    PATH_SIZE = 64,
};

struct tw_attachment {
    int fd;
    uint32_t holder;
    uint64_t token;
    tw_segment *segment;
    size_t size;
};

static bool links_to_pool(const char *path, uint64_t token)
{
    char expected[PATH_SIZE], found[PATH_SIZE];
    tw_segment_name name = tw_segment_name_of(token);
    int length = snprintf(expected, sizeof expected, "/memfd:%s (deleted)", name.text);
    if (readlink(path, found, sizeof found) == length && !memcmp(found, expected, (size_t)length))
        return true;
    errno = ENOENT;
    return false;
}

/* Opening a device or a pipe has effects of its own. So the sender's file is first pinned without
 * being opened, and is checked through the pin, where it can no longer be swapped. */
static int open_pool(const tw_slot_ref *ref)
{
    char path[PATH_SIZE];
    (void)snprintf(path, sizeof path, "/proc/%" PRIu32 "/fd/%" PRIu32, ref->pid, ref->fd);
    int pin = open(path, O_PATH | O_CLOEXEC);
    if (pin < 0)
        return -1;
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", pin);
    int fd = links_to_pool(path, ref->token) ? open(path, O_RDWR | O_CLOEXEC) : -1;
    close(pin);
    return fd;
}

static bool map_pool(tw_attachment *a)
{
    struct stat status;
    int seals = fcntl(a->fd, F_GET_SEALS);
    if (seals < 0 || fstat(a->fd, &status) != 0)
        return false;
    errno = EPROTO;
    if (!(seals & F_SEAL_SHRINK) || status.st_size < TW_SEGMENT_DATA)
        return false;

    a->size = (size_t)status.st_size;
    void *memory = mmap(NULL, a->size, PROT_READ | PROT_WRITE, MAP_SHARED, a->fd, 0);
    if (memory == MAP_FAILED)
        return false;
    a->segment = memory;
    if (a->segment->version != TW_SEGMENT_VERSION)
        return false;
    a->holder = TW_HOLDER_FIRST_RECEIVER + atomic_fetch_add(&a->segment->receivers, 1);
    return tw_segment_hold(a->fd, a->holder);
}

tw_attachment *tw_attach(const tw_slot_ref *ref, tw_error *error)
{
    tw_attachment *a = calloc(1, sizeof *a);
    if (!a) {
        tw_error_set(error, TW_ERR_MEMORY, 0, "no memory to attach to a pool");
        return NULL;
    }
    a->token = ref->token;
    a->fd = open_pool(ref);
    if (a->fd < 0 || !map_pool(a)) {
        tw_error_set(error, TW_ERR_SYSTEM, 0,
                     "cannot open the shared memory of process %" PRIu32
                     " (%s): a pool's sender must be running, as the same user on the same host",
                     ref->pid, strerror(errno));
        tw_detach(a);
        return NULL;
    }
    return a;
}

void tw_detach(tw_attachment *attachment)
{
    if (!attachment)
        return;
    if (attachment->segment)
        munmap(attachment->segment, attachment->size);
    if (attachment->fd >= 0)
        close(attachment->fd);
    free(attachment);
}

bool tw_sender_is_alive(const tw_attachment *attachment)
{
    return tw_segment_is_alive(attachment->fd, TW_HOLDER_SENDER);
}

/* Changes the state of the slot of `ref`, if `from` holds it in the generation of `ref`. */
static bool hand_over(tw_attachment *a, const tw_slot_ref *ref, uint32_t from, uint64_t state)
{
    uint64_t expected = tw_slot_state(ref->generation, from);
    return ref->token == a->token && ref->slot < TW_SEGMENT_SLOTS &&
           atomic_compare_exchange_strong(&a->segment->slots[ref->slot].state, &expected, state);
}

/* Makes `holder` the holder of a slot that is on offer, and returns its bytes. */
static void *take_slot(tw_attachment *attachment, const tw_slot_ref *ref, uint32_t holder,
                       tw_error *error)
{
    if (!hand_over(attachment, ref, TW_HOLDER_SENDER, tw_slot_state(ref->generation, holder))) {
        tw_error_set(error, TW_ERR_MALFORMED, 0,
                     "shared-memory slot %" PRIu32 " is not on offer: a frame with a pooled "
                     "buffer can be decoded only once",
                     ref->slot);
        return NULL;
    }
    const tw_segment_slot *slot = &attachment->segment->slots[ref->slot];
    uint64_t offset = atomic_load(&slot->offset), size = atomic_load(&slot->size);
    if (size != ref->size || offset < TW_SEGMENT_DATA || offset > attachment->size ||
        size > attachment->size - offset) {
        tw_slot_release(attachment, ref);
        tw_error_set(error, TW_ERR_MALFORMED, 0,
                     "shared-memory slot %" PRIu32 " does not hold %" PRIu64 " bytes", ref->slot,
                     ref->size);
        return NULL;
    }
    return (uint8_t *)attachment->segment + offset;
}

void *tw_slot_claim(tw_attachment *attachment, const tw_slot_ref *ref, tw_error *error)
{
    return take_slot(attachment, ref, attachment->holder, error);
}

const void *tw_slot_peek(tw_attachment *attachment, const tw_slot_ref *ref, tw_error *error)
{
    return take_slot(attachment, ref, TW_HOLDER_SENDER, error);
}

void tw_slot_release(tw_attachment *attachment, const tw_slot_ref *ref)
{
    hand_over(attachment, ref, attachment->holder,
              tw_slot_state(ref->generation, TW_HOLDER_NOBODY));
}
