#include "record/player.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"

#define FAIL(p, error, status, ...) TW_FAIL(error, status, (p)->offset, __VA_ARGS__)

enum {
    FIRST_CAPACITY = 64 << 10,
};

static bool read_exactly(tw_player *p, void *into, size_t size, tw_error *error)
{
    size_t got = fread(into, 1, size, p->file);
    p->position += got;
    if (got == size)
        return true;
    char reason[64];
    if (ferror(p->file))
        return FAIL(p, error, TW_ERR_SYSTEM, "%s", strerror_r(errno, reason, sizeof reason));
    return FAIL(p, error, TW_ERR_TRUNCATED, "the file is cut short at byte %" PRIu64, p->position);
}

/* The buffer grows as bytes arrive, so a length that lies costs no memory. */
static bool fill_buffer(tw_player *p, size_t size, tw_error *error)
{
    size_t filled = 0;
    do {
        if (filled == p->capacity) {
            size_t capacity = filled ? 2 * filled : FIRST_CAPACITY;
            uint8_t *buffer = realloc(p->buffer, capacity);
            if (!buffer)
                return TW_NO_MEMORY(error);
            p->buffer = buffer;
            p->capacity = capacity;
        }
        size_t end = size < p->capacity ? size : p->capacity;
        if (!read_exactly(p, p->buffer + filled, end - filled, error))
            return false;
        filled = end;
    } while (filled < size);
    return true;
}

static bool opens_recording(const uint32_t *length)
{
    return memcmp(length, TW_RECORDING_MAGIC, sizeof *length) == 0;
}

static bool skip_frame(tw_player *p, size_t size, tw_error *error)
{
    tw_error cause = {0};
    for (size_t left = size, part; left > 0; left -= part) {
        part = left < FIRST_CAPACITY ? left : FIRST_CAPACITY;
        if (!fill_buffer(p, part, &cause))
            return FAIL(p, error, TW_ERR_LIMIT,
                        "a frame of %zu bytes is over the limit of %zu, and %s", size, p->max_frame,
                        cause.message);
    }
    return true;
}

static bool read_body(tw_player *p, const tw_entry_head *head, tw_entry *entry, tw_error *error)
{
    const size_t size = (size_t)head->label_size + head->data_size;
    *entry = (tw_entry){(tw_entry_kind)head->kind, head->time, .data.size = head->data_size};
    if (head->kind != TW_ENTRY_SOURCE && head->data_size > p->max_frame)
        return skip_frame(p, size, error);
    if (!fill_buffer(p, size, error))
        return false;
    entry->label = (tw_span){p->buffer, head->label_size};
    entry->data.data = p->buffer + head->label_size;
    return true;
}

static bool read_entry(tw_player *p, tw_entry *entry, tw_error *error)
{
    bool is_first = p->position == sizeof(tw_recording_head);
    tw_entry_head head;
    if (!read_exactly(p, &head, sizeof head, error))
        return false;
    /* A machine that lost power can leave zeros in place of the last writes. */
    if (memcmp(&head, &(tw_entry_head){0}, sizeof head) == 0)
        return FAIL(p, error, TW_ERR_TRUNCATED, "the file is cut short by zeros");
    if (opens_recording(&head.data_size))
        return FAIL(p, error, TW_ERR_MALFORMED,
                    "another recording starts here; name the files instead of joining them");
    bool fits = is_first ? head.kind == TW_ENTRY_SOURCE
                         : head.kind >= TW_ENTRY_SENT && head.kind <= TW_ENTRY_FULL;
    if (!fits)
        return FAIL(p, error, TW_ERR_MALFORMED, "the recording is damaged: an entry of kind %u",
                    head.kind);
    return read_body(p, &head, entry, error);
}

/* Reads what follows the first `known` bytes of the magic number. */
static bool read_recording_head(tw_player *p, size_t known, tw_error *error)
{
    tw_recording_head head;
    memcpy(head.magic, TW_RECORDING_MAGIC, known);
    p->is_recording = true;
    if (!read_exactly(p, (uint8_t *)&head + known, sizeof head - known, error))
        return false;
    if (memcmp(head.magic, TW_RECORDING_MAGIC, sizeof head.magic) != 0)
        return FAIL(p, error, TW_ERR_MALFORMED, "the recording is damaged: was it copied as text?");
    if (head.version != TW_RECORDING_VERSION)
        return FAIL(p, error, TW_ERR_UNSUPPORTED,
                    "the recording has format version %" PRIu32 ", and this tokenwire reads %d",
                    head.version, TW_RECORDING_VERSION);
    p->pid = head.pid;
    p->offset = p->position;
    return true;
}

static bool is_at_end(FILE *file)
{
    int next = getc(file);
    return next == EOF ? !ferror(file) : ungetc(next, file) == EOF;
}

bool tw_player_next(tw_player *player, tw_entry *entry, tw_error *error)
{
    player->offset = player->position;
    if (error->status != TW_OK || is_at_end(player->file))
        return false;
    if (player->is_recording)
        return read_entry(player, entry, error);

    tw_entry_head head = {.kind = TW_ENTRY_SENT};
    if (!read_exactly(player, &head.data_size, sizeof head.data_size, error))
        return false;
    if (player->offset > 0 || !opens_recording(&head.data_size))
        return read_body(player, &head, entry, error);
    return read_recording_head(player, sizeof head.data_size, error) &&
           read_entry(player, entry, error);
}

void tw_player_reset(tw_player *player)
{
    free(player->buffer);
    player->buffer = NULL;
    player->capacity = 0;
    player->position = player->offset;
}
