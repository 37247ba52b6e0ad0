#include "sglang/routers/loads.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "wire/reader.h"

enum {
    FILE_VERSION = 2,
    MAX_SNAPSHOT = 16 * 1024,
};

/* After the header comes a slot for each rank, with a 32-bit length and a snapshot. */
typedef struct file_header {
    char magic[4];
    uint16_t version, ranks;
    uint32_t slot_size;
} file_header;

static bool add_count(tw_reader *r, uint64_t *total)
{
    uint64_t count;
    if (!tw_expect_uint(r, INT64_MAX, "a count in a load snapshot", &count))
        return false;
    *total += count;
    return true;
}

static bool read_timestamp(tw_reader *r, double *timestamp)
{
    tw_token token;
    if (!tw_read(r, &token))
        return false;
    if (token.family != TW_FLOAT && token.family != TW_INT)
        return TW_READER_FAIL(r, TW_ERR_MALFORMED, "a timestamp must be a number");
    *timestamp = token.family == TW_FLOAT ? token.real : (double)token.i;
    return true;
}

bool tw_load_parse(tw_span snapshot, size_t *rank, tw_load *load, tw_error *error)
{
    *rank = 0;
    *load = (tw_load){0};
    tw_reader r = tw_reader_of(snapshot, error);
    tw_token map, key;
    bool ok = tw_expect(&r, TW_MAP, "a load snapshot", &map);
    for (size_t i = 0; ok && i < map.count; i++) {
        if (!tw_expect(&r, TW_STR, "a key", &key))
            return false;
        if (tw_span_is(key.bytes, "timestamp"))
            ok = read_timestamp(&r, &load->timestamp);
        else if (tw_span_is(key.bytes, "dp_rank"))
            ok = add_count(&r, rank);
        else if (tw_span_is(key.bytes, "num_running_reqs") ||
                 tw_span_is(key.bytes, "num_waiting_reqs"))
            ok = add_count(&r, &load->requests);
        else if (tw_span_is(key.bytes, "num_total_tokens"))
            ok = add_count(&r, &load->tokens);
        else
            ok = tw_skip(&r, 1);
    }
    return ok && tw_expect_end(&r);
}

static bool read_at(int fd, size_t offset, void *into, size_t size)
{
    return pread(fd, into, size, (off_t)offset) == (ssize_t)size;
}

static void read_slot(int fd, size_t offset, size_t slot_size, tw_balancer *balancer)
{
    uint32_t size;
    uint8_t snapshot[MAX_SNAPSHOT];
    size_t rank;
    tw_load load;
    tw_error ignored = {0};
    if (read_at(fd, offset, &size, sizeof size) && size <= sizeof snapshot &&
        sizeof size + size <= slot_size && read_at(fd, offset + sizeof size, snapshot, size) &&
        tw_load_parse((tw_span){snapshot, size}, &rank, &load, &ignored))
        tw_balancer_report_load(balancer, rank, load);
}

static bool read_slots(int fd, const char *path, tw_balancer *balancer, tw_error *error)
{
    file_header header;
    if (!read_at(fd, 0, &header, sizeof header) || header.magic[0] == '\0')
        return true; /* The first writer has not written the header yet. */
    if (memcmp(header.magic, "SLNS", sizeof header.magic) != 0 || header.version != FILE_VERSION ||
        header.ranks != balancer->settings.launched)
        return TW_FAIL(error, TW_ERR_UNSUPPORTED, 0,
                       "%.100s is not a file of version %d with the loads of %zu ranks", path,
                       FILE_VERSION, balancer->settings.launched);
    for (size_t i = 0; i < header.ranks; i++)
        read_slot(fd, sizeof header + i * header.slot_size, header.slot_size, balancer);
    return true;
}

bool tw_loads_read(const char *path, tw_balancer *balancer, tw_error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return true;
    bool ok = flock(fd, LOCK_SH | LOCK_NB) == 0 && read_slots(fd, path, balancer, error);
    close(fd);
    return ok;
}
